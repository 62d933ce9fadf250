import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from antimode.errors import ConflictError
from antimode.monitor.alerting import Alerting, AlertState
from antimode.monitor.drift.detector import with_unscored_shares
from antimode.monitor.drift.history import History
from benchmarks import deploys
from benchmarks.drift_traffic import (
    COLLAPSED,
    CONFIG,
    COST,
    ERRORS,
    FIVE_POINT,
    HEALTHY,
    LATENCY,
    SCORE,
    Source,
    Stream,
    cells_of,
    hump,
    latencies,
    mix,
    passes,
    points,
)

H = HEALTHY


def one(chances, variant="v", **options):
    return {(variant, "all"): Source(chances, **options)}


def sliced(*chances, events=(450, 270, 135, 45)):
    names = ("language=en", "language=de", "language=fr", "language=ja")
    return {("v", n): Source(c, e) for n, c, e in zip(names, chances, events, strict=False)}


def latency(median):
    return one(cells_of(stats.lognorm(0.6, scale=median), LATENCY), metric=LATENCY)


def prices(dear_share):
    cells = COST.grid.cells(np.array([0.001, 0.02]))
    return one(np.bincount(cells, [1 - dear_share, dear_share], COST.grid.size), metric=COST)


def errors(share):
    return one(np.array([1 - share, share]), metric=ERRORS)


def watched(sources, seed=0):
    return Stream(seed).fill(sources, 22).run(sources, 3)


def story(stream):
    return [(alert.kind, alert.slice, alert.state) for alert in stream.changes]


COST_SCORE = replace(SCORE, lower_is_better=True)
CHANGES = {
    "broad hump": (one(hump(0.7, 0.16)), one(mix(0.06, hump(0.7, 0.16))), "bimodal_drift"),
    "five points": (one(FIVE_POINT), one(mix(0.08, FIVE_POINT, points([1, 0]))), "bimodal_drift"),
    "pass or fail": (one(points([0.1, 0.9])), one(points([0.2, 0.8])), "bimodal_drift"),
    "clustered": (one(H, unit_size=4), one(mix(0.1), unit_size=4), "bimodal_drift"),
    "lower is better": (
        one(COLLAPSED, metric=COST_SCORE),
        one(mix(0.95), metric=COST_SCORE),
        "bimodal_drift",
    ),
    "everything slides": (one(H), one(cells_of(stats.beta(8, 3))), "shift"),
    "everything jumps": (one(hump(0.85, 0.04)), one(hump(0.6, 0.04)), "shift"),
    "latency": (latency(800), latency(1200), "shift"),
    "dearer mix": (prices(0.2), prices(0.35), "shift"),
    "errors": (errors(0.005), errors(0.05), "shift"),
    "silence": (sliced(H, H, H, H), {}, "no_data"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_fires_once_and_resolves_once(name):
    before, after, kind = CHANGES[name]
    stream = watched(before).run(after, 6)
    assert story(stream) == [(kind, "all", "firing")]
    assert story(stream.run(before, 3))[1:] == [(kind, "all", "resolved")]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (one(mix(0.25)), one(H)),
        (latency(800), latency(400)),
        (latency(800), latency(850)),
        (one(mix(0.25), events=1e8), one(mix(0.26), events=1e8)),
        (one(hump(0.8, 0.05), events=1e8), one(hump(0.79, 0.05), events=1e8)),
    ],
)
def test_a_gain_or_a_trifle_is_no_alert(before, after):
    assert not watched(before).run(after, 4).changes


@pytest.mark.parametrize(
    ("after", "name", "cause"),
    [
        (sliced(H, mix(0.3), mix(0.7), H), "language=de", "slice_worse"),
        (sliced(H, H, mix(0.7), COLLAPSED), "language=ja", "slice_worse"),
        (sliced(H, H, mix(0.7), H, events=(300, 200, 360, 40)), "language=fr", "traffic_moved"),
        (sliced(mix(0.1), mix(0.1), mix(0.73), mix(0.1)), "all", "unlocated"),
    ],
)
def test_one_cause_is_one_alert_that_names_it(after, name, cause):
    [alert] = watched(sliced(H, H, mix(0.7), H)).run(after, 8).changes
    assert (alert.kind, alert.slice, alert.cause) == ("bimodal_drift", name, cause)
    assert alert.now.bad_share > alert.reference.bad_share
    assert alert.now.histogram.edges == alert.reference.histogram.edges
    assert sum(alert.now.histogram.counts) == alert.now.n


def test_a_second_cause_is_not_hidden_by_the_first():
    stream = watched(sliced(H, H, H, H)).run(sliced(H, mix(0.3), H, H), 3)
    stream.run(sliced(H, mix(0.6), H, H), 3).run(sliced(H, mix(0.6), mix(0.5), H), 3)
    assert [alert.slice for alert in stream.started] == ["language=de", "language=fr"]


def test_the_reference_does_not_absorb_a_drift_even_across_restarts():
    stream = watched(one(mix(0.25)))
    for _ in range(30):
        stored = stream.run(one(mix(0.4)), 2).alerting.state.model_dump_json()
        stream.alerting = Alerting(CONFIG, AlertState.model_validate_json(stored))
    assert story(stream) == [("bimodal_drift", "all", "firing")]
    stream.run(one(mix(0.25)), 3).run(one(mix(0.4)), 2)
    assert [alert.state for alert in stream.changes] == ["firing", "resolved", "firing"]


def test_thin_traffic_is_not_a_recovery():
    stream = watched(one(mix(0.25))).run(one(mix(0.4)), 3).run(one(mix(0.4), events=30), 6)
    assert story(stream) == [("bimodal_drift", "all", "firing")]


def test_an_accepted_level_becomes_the_reference():
    stream = watched(one(H)).run(one(mix(0.3)), 0.5)
    accepted = stream.alerting.accept(stream.started[0].id, stream.now, "ann", "harder")
    assert (accepted.accepted, accepted.resolution) == (True, "Accepted by ann: harder")
    with pytest.raises(ConflictError):
        stream.alerting.accept(accepted.id, stream.now, "ann", "again")
    assert len(stream.run(one(mix(0.3)), 60).changes) == 1
    assert not stream.alerting.state.references.holds
    assert len(stream.run(one(mix(0.5)), 2).started) == 2


@pytest.mark.parametrize("pinned", [False, True])
def test_only_a_pinned_reference_catches_a_creep_that_is_slight_over_a_week(pinned):
    stream = watched(one(mix(0.2), events=1e6))
    if pinned:
        stream.alerting.state.references.pin(
            "v", stream.read(0, stream.now, "faithful"), "launch week"
        )
    for day in range(20):
        stream.fill(one(mix(0.2 + day / 500), events=1e6), 22).run(
            one(mix(0.2 + day / 500), events=1e6), 2
        )
    assert [alert.reference_source for alert in stream.changes] == ["launch week"] * pinned


@pytest.mark.parametrize("inherits", [False, True])
def test_a_promoted_variant_is_judged_against_its_baseline(inherits):
    stream = watched(one(H, "v1"))
    stream.run(one(H, "v1") | one(mix(0.1), "v2"), 4, promoted=[("v2", "v1")] * inherits)
    assert [(a.variant, a.kind) for a in stream.changes] == [("v2", "bimodal_drift")] * inherits


@pytest.mark.parametrize(("retired", "expected"), [((), ["v2"]), (("v2",), [])])
def test_a_retired_variant_may_fall_silent(retired, expected):
    stream = watched(one(H, "v1") | one(H, "v2", events=200))
    stream.run(one(H, "v1"), 4, halted=retired)
    assert [alert.variant for alert in stream.changes] == expected


def test_a_small_canary_does_not_excuse_a_silent_baseline():
    canary = one(H, "v2", events=45)
    stream = watched(one(H, "v1")).run(one(H, "v1") | canary, 2).run(canary, 2)
    assert [(alert.variant, alert.kind) for alert in stream.changes] == [("v1", "no_data")]


def test_a_slice_may_sleep_every_night_but_not_vanish():
    both, english = sliced(H, H), sliced(H)
    stream = Stream(0)
    for _ in range(3):
        stream.run(both, 14).run(english, 10)
    assert not stream.changes
    assert story(stream.run(english, 14)) == [("no_data", "language=de", "firing")]


def test_an_accepted_silence_is_usual_from_then_on():
    stream = watched(one(H)).run({}, 3)
    stream.alerting.accept(stream.started[0].id, stream.now, "ann", "usual")
    assert len(stream.run({}, 5).run(one(H), 16).run({}, 8).run(one(H), 1).changes) == 1


def test_a_rising_unscored_share_is_a_shift():
    stream = watched(one(H))
    since, whole = stream.now, stream.read

    def read(start, end, metric, lines):
        seen = {s: replace(d, missing=200 * (end > since)) for s, d in whole(start, end).items()}
        return with_unscored_shares(seen)

    stream.read, stream.history = read, History(stream, CONFIG)
    [alert] = stream.run(one(H), 1).changes
    assert (alert.kind, alert.metric) == ("shift", "faithful.missing")


def test_a_changed_criterion_is_not_compared_with_the_old_one():
    stream = watched(one(H)).run(one(mix(0.3)), 2)
    stream.history = History(stream, CONFIG)
    _, alert = stream.run(one(mix(0.3), metric=replace(SCORE, fingerprint="new")), 1).changes
    assert alert.resolution == "The criterion was changed."


def test_an_alert_on_a_removed_criterion_does_not_fire_for_ever():
    stream = watched(one(H)).run(one(mix(0.3)), 2).run(errors(0), 26)
    assert [alert.resolution for alert in stream.changes] == [None, "It is no longer measured."]


def restarted(stream):
    stored = stream.alerting.state.model_dump_json()
    stream.alerting = Alerting(CONFIG, AlertState.model_validate_json(stored))
    return stream


def established(sources):
    return watched(sources).run(sources, 2)


def drifts(stream):
    return [(a.variant, a.reference_source) for a in stream.started if a.kind != "no_data"]


@pytest.mark.parametrize("meanwhile", [{}, one(H, events=0.5)])
@pytest.mark.parametrize(("after", "alerts"), [(H, 0), (mix(0.4), 1)])
def test_the_reference_outlasts_a_silence(meanwhile, after, alerts):
    stream = restarted(watched(one(H)).run(meanwhile, 48)).run(one(after), 2)
    assert drifts(stream) == [("v", "before the silence")] * alerts
    assert not stream.run(one(H), 30).alerting.state.references.holds


@pytest.mark.parametrize(
    "stages",
    [
        [one(mix(0.4), "v2")],
        [one(H, "v1", events=20) | one(mix(0.4), "v2")],
        [one(H, "v1", events=900 - n) | one(mix(0.4), "v2", events=n) for n in (50, 400, 900)],
        [{}] * 16 + [one(mix(0.4), "v2")],
    ],
    ids=["at once", "with stragglers", "in steps", "after a silence"],
)
def test_a_plain_deploy_is_judged_against_the_variant_it_replaced(stages):
    other = one(mix(0.6), "other", events=300)
    stream = established(one(H, "v1") | other)
    for sources in stages:
        restarted(stream).run(sources | other, 3)
    assert drifts(stream) == [("v2", "inherited from v1")]


@pytest.mark.parametrize("events", [100, 900, 9000])
def test_a_new_variant_beside_the_others_inherits_nothing_even_at_night(events):
    beside = one(mix(0.4), "other", events=events)
    stream = established(one(H, "v1")).run(one(H, "v1") | beside, 4)
    assert not stream.run(one(H, "v1", events=20) | beside, 6).changes


def test_a_firing_alert_shows_the_present_and_a_resolved_one_its_worst():
    stream = watched(one(H))
    for share in (0.15, 1, 0.3):
        [alert] = stream.run(one(mix(share)), 2).alerting.state.firing
        assert alert.now.bad_share == pytest.approx(share, abs=0.06)
        told = float(re.search(r"([\d.]+)% of", alert.summary)[1])
        assert told == pytest.approx(100 * alert.now.bad_share, abs=0.5)
    _, worsened, resolved = stream.run(one(H), 3).changes
    assert worsened.worsened
    assert resolved.now.bad_share > 0.94


def test_an_outage_by_day_is_seen_in_traffic_that_thins_at_night():
    stream = Stream(0)
    for _ in range(3):
        stream.run(sliced(H, H, events=(3, 2)), 7).run(sliced(H, H, events=(160, 80)), 17)
    assert not stream.run(sliced(H, H, events=(3, 2)), 7).run(sliced(H, H), 5).changes
    assert story(stream.run({}, 5)) == [("no_data", "all", "firing")]


def test_a_new_variant_that_comes_in_bursts_takes_over_from_no_one():
    burst = one(mix(0.4), "batch")
    stream = established(one(H, "v1")).run(one(H, "v1") | burst, 1).run(one(H, "v1"), 2)
    assert not drifts(stream.run(one(H, "v1", events=20) | burst, 3))


UNEVEN = {
    "latency doubles": lambda is_weak, bad: (latencies((500 + 3500 * is_weak) * 2**bad), LATENCY),
    "scores slide": lambda is_weak, bad: (hump(0.85 - 0.25 * is_weak - 0.12 * bad, 0.05), SCORE),
    "failures grow": lambda is_weak, bad: (
        passes(1 / (1 + (0.03 + 0.2 * is_weak) * 4**bad)),
        SCORE,
    ),
}


@pytest.mark.parametrize("name", UNEVEN)
def test_a_fall_in_all_slices_is_not_filed_under_the_weakest(name):
    def sources(bad):
        laws = [UNEVEN[name](number == 1, bad) for number in range(4)]
        return {
            ("v", f"tenant={number}"): Source(chances, 300 - 80 * number, metric)
            for number, (chances, metric) in enumerate(laws)
        }

    for seed in range(5):
        stream = Stream(seed).fill(sources(0), 10).run(sources(0), 1).run_minutes(sources(1), 90)
        assert [alert.slice for alert in stream.alerting.state.firing] == ["all"]


@pytest.mark.parametrize("weakest", [0.15, 0.25, 0.32])
def test_failures_that_triple_everywhere_are_not_filed_under_the_weakest(weakest):
    assert [deploys.filed_under(seed, weakest) for seed in range(3)] == [["all"]] * 3


def test_failures_that_triple_in_the_weakest_slice_alone_are_filed_under_it():
    filed = [deploys.filed_under(seed, 0.3, is_general=False) for seed in range(3)]
    assert filed == [["tenant=1"]] * 3
