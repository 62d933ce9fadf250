"""Alerts through deploys, on counts."""

import math

import pytest

from antimode.config import Config
from antimode.monitor.drift.history import DAY
from benchmarks import deploys
from benchmarks.deploys import BESIDE, BROKEN, LANGUAGES, deploy, play, serving, sharing
from benchmarks.drift_days import GATE
from benchmarks.drift_traffic import LATENCY, Source, Stream, latencies, passes


@pytest.mark.parametrize("name", deploys.FALLS)
@pytest.mark.slow
def test_a_bad_deploy_is_named_within_a_quarter_of_an_hour(name):
    assert [deploys.FALLS[name](seed)[0] for seed in range(5)] == [True] * 5


def test_a_bad_variant_with_half_of_the_traffic_is_named():
    stream = play(Stream(0), serving("v1"), 600)
    [alert] = play(stream, serving("v1", events=300) | serving("v2", BROKEN, 300), 45).changes
    assert (alert.variant, alert.previous_variant) == ("v2", "v1")


@pytest.mark.slow
def test_deploys_hide_no_creep():
    assert deploys.creep(0, deploys=True) <= deploys.creep(0, deploys=False) < 7 * DAY


@pytest.mark.parametrize(("events", "beside"), [(600, BESIDE), (20, None)])
@pytest.mark.slow
def test_harmless_deploys_are_quiet(events, beside):
    assert not deploys.harmless(0, 2, events, beside)


def test_an_alert_lasts_through_deploys_that_do_not_mend_it():
    stream = deploy(play(Stream(0), serving("v1"), 300), "v1", "v2", 72, BROKEN)
    [alert] = deploy(stream, "v2", "v3", 120, BROKEN).alerting.state.firing
    assert (alert.variant, alert.later_variants, len(stream.changes)) == ("v2", ["v3"], 1)
    _, ended = deploy(stream, "v3", "v1", 120).changes
    assert (ended.id, ended.resolution) == (alert.id, "It ended with the deploy of v1.")
    assert ended.later_variants == ["v3", "v1"]


@pytest.mark.parametrize("events", [600, 30])
def test_a_gate_that_every_deploy_breaks_is_one_alert(events):
    stream = Stream(0)
    for number in range(6):
        stream.run_minutes({(f"v{number}", "all"): Source(passes(0.6), events, GATE)}, 72)
    assert [(alert.kind, alert.variant) for alert in stream.changes] == [("gate", "v0")]


def test_alerts_on_two_lines_become_one_when_the_lines_do():
    both = {(variant, "all"): Source(passes(0.9), 600, GATE) for variant in ("v1", "v2")}
    stream = Stream(0).run(both, 1).run(both, 1, promoted=[("v2", "v1")])
    first, _, ended = stream.changes
    assert ended.resolution == f"It is the same as alert {first.id}."


def test_a_fall_long_after_a_deploy_is_not_put_down_to_it():
    stream = deploy(play(Stream(0), serving("v1"), 300), "v1", "v2", 180)
    [alert] = stream.run_minutes(serving("v2", BROKEN), 15).changes
    assert (alert.variant, alert.deploy, alert.previous_variant) == ("v2", None, None)


@pytest.mark.parametrize("events", [600, 100])
def test_two_lines_that_are_deployed_together_raise_nothing(events):
    stream = Stream(0)
    for number in range(8):
        both = serving(f"a{number}") | serving(f"b{number}", 0.3, events)
        play(stream.run_minutes(both, 20), both, 160)
    assert not stream.changes


def test_a_variant_that_serves_beside_another_for_a_day_is_watched_by_itself():
    halves = serving("v1", events=300) | serving("v2", events=300)
    stream = play(play(Stream(0), serving("v1"), 300), halves, 120)
    assert stream.alerting.state.lines.of("v2") == "v1"
    [alert] = stream.run(halves, 30).run(serving("v1", events=300), 3).changes
    assert (alert.kind, alert.variant) == ("no_data", "v2")


def test_a_pin_and_an_outage_follow_the_line():
    stream = play(Stream(0), serving("v1"), 300)
    stream.alerting.state.references.pin("v1", stream.read(0, stream.now, "faithful"), "launch")
    play(deploy(deploy(stream, "v1", "v2", 72), "v2", "v3", 30, BROKEN), {}, 120)
    told = [(alert.kind, alert.variant, alert.reference_source) for alert in stream.changes]
    assert told == [("bimodal_drift", "v3", "launch"), ("no_data", "v3", None)]


@pytest.mark.slow
def test_variants_are_forgotten_with_their_counts():
    stream = Stream(0)
    for number in range(4 * 12):
        stream.run(serving(f"v{number}"), 6)
    lines = stream.alerting.state.lines
    assert 4 * 8 <= len(lines.members) <= 4 * 8 + 2
    assert (lines.head("v0"), len(stream.alerting.state.traffic.flows)) == ("v47", 1)


@pytest.mark.parametrize(
    ("share", "fails", "hours", "traffic"),
    [
        (0.2, BROKEN, 1.5, {}),
        (0.2, 0.15, 4, {}),
        (0.05, BROKEN, 4, {"events": 6000}),
        (0.1, BROKEN, 4, {"events": 20_000, "traffic": "swings"}),
        (0.05, 0.9, 1, deploys.SLICED),
    ],
)
@pytest.mark.parametrize("is_bad", [True, False])
def test_a_variant_with_a_small_random_share_is_compared(share, fails, hours, traffic, is_bad):
    for seed in (0, 7, 14):
        wait = deploys.small_share(seed, share, fails if is_bad else 0.03, hours=hours, **traffic)
        assert math.isfinite(wait) if is_bad else wait == math.inf


@pytest.mark.parametrize(
    ("events", "slices"),
    [
        (30, ("language=ja", "language=ko")),
        (30, ("language=en", "language=ko")),
        (30, ("queue=night",)),
        (30, ("all",)),
        (900, LANGUAGES),
    ],
)
@pytest.mark.slow
def test_another_service_with_worse_scores_is_not_compared(events, slices):
    chat = sharing("chat", 600, slices=LANGUAGES)
    stream = Stream(0).fill(chat, 24).run(chat, 2)
    assert not stream.run(chat | sharing("batch", events, 0.6, slices), 30).changes


def test_a_variant_for_a_slice_that_was_always_weak_is_held_to_that_slices_level():
    def tenants(variant):
        return sharing("v1", 500, 0.03, ["tenant=a"]) | sharing(variant, 100, 0.5, ["tenant=b"])

    assert not Stream(0).fill(tenants("v1"), 24).run(tenants("v1"), 2).run(tenants("v2"), 6).changes


def test_a_newcomer_is_not_blamed_for_a_fault_that_it_shares_with_its_elder():
    def both(fails):
        return sharing("v1", 500, fails, LANGUAGES) | sharing("v2", 100, fails, LANGUAGES)

    alone = sharing("v1", 600, slices=LANGUAGES)
    stream = Stream(0).fill(alone, 24).run(alone, 2).run(both(0.03), 6).run(both(BROKEN), 2)
    assert {alert.reference_source for alert in stream.changes} == {"trailing"}


@pytest.mark.parametrize(("minutes", "blamed"), [(20, ("v1", None)), (0, ("v2", "v1"))])
def test_a_deploy_is_blamed_only_for_a_fault_that_came_with_it(minutes, blamed):
    assert [deploys.early_fault(seed, minutes) for seed in range(20)].count([blamed]) >= 17


@pytest.mark.parametrize("minutes", [10, 30, 50, 90, 200, 400])
def test_a_bad_deploy_after_a_gap_in_traffic_is_named_at_once(minutes):
    assert deploys.after_a_gap(7, minutes)[0]


@pytest.mark.parametrize("traffic", deploys.SHAPES)
@pytest.mark.parametrize(("share", "events"), deploys.OTHERS)
@pytest.mark.slow
def test_another_service_is_not_taken_for_a_deploy(traffic, share, events):
    # These begin as the day's traffic peaks, and as it falls fastest.
    assert not any(deploys.other_service_alerts(seed, traffic, share, events) for seed in (5, 10))


@pytest.mark.parametrize(("seed", "share", "events"), [(63, 0.7, 600), (87, 0.5, 60)])
def test_a_steep_evening_is_no_handover_to_a_service_that_began_in_it(seed, share, events):
    assert not deploys.other_service_alerts(seed, "two peaks", share, events)


@pytest.mark.parametrize(("share", "line"), [(0.5, "v2"), (0.8, "v1")])
def test_a_rollouts_canary_joins_the_line_only_with_most_of_the_traffic(share, line):
    both = serving("v1", events=600 * (1 - share)) | serving("v2", events=600 * share)
    stream = play(Stream(0), serving("v1"), 600).run(both, 2, guarded=["v2"])
    assert stream.alerting.state.lines.of("v2") == line


def test_a_deploy_in_thin_traffic_is_no_overlap_for_sharing_a_period():
    assert not deploys.harmless(1, 1, events=20)


def told(stream, kind):
    return [(a.variant, a.previous_variant, a.status) for a in stream.changes if a.kind == kind]


@pytest.mark.parametrize("kind", ["bimodal_drift", "limit", "gate"])
@pytest.mark.parametrize("is_bad", [True, False])
@pytest.mark.parametrize("minutes", [20, 45])
def test_a_bad_deploy_soon_after_a_rollback_has_its_own_alert(kind, is_bad, minutes):
    def variant(name, fails):
        gate = {(name, "all"): Source(passes(1 - fails * (fails == BROKEN)), 600, GATE)}
        return gate if kind == "gate" else serving(name, fails)

    config = {"rubric": {"faithful": {"type": "provided"}}}
    limits = Config.parse(config | {"alerts": {"limits": {"faithful": {"min": 0.9}}}}).alert_limits
    stream = play(Stream(0, limits=limits * (kind == "limit")), variant("v1", 0.03), 300)
    stream.run_minutes(variant("v2", BROKEN), 18).run_minutes(variant("v1", 0.03), minutes)
    stream.run_minutes(variant("v3", BROKEN if is_bad else 0.03), 15)
    first, ended, *others = told(stream, kind)
    assert (first[0], ended) == ("v2", ("v2", "v1", "resolved"))
    assert [(name, status) for name, _, status in others] == [("v3", "firing")] * is_bad
    assert {alert.previous_variant for alert in stream.alerting.state.firing} <= {"v1"}


def two_services(seed, fails=0.03):
    """Both roll out over nine minutes, every two hours. The last chat may be worse."""

    def version(number, share):
        is_last, sources = number == 3, {}
        chat = "chat", 400, fails if is_last else 0.03, 800
        for name, events, failing, latency in (chat, ("summary", 200, 0.2, 2500)):
            # Each metric needs a source of its own, so each takes half of the requests.
            variant, half = f"{name}{number}", share * events / 2
            sources[variant, "all"] = Source(passes(1 - failing), half)
            sources[variant, "kind=timed"] = Source(latencies(latency), half, LATENCY)
        return sources

    stream = play(Stream(seed), version(0, 1), 120)
    for number in (1, 2, 3):
        for share in ((minute + 0.5) / 9 for minute in range(9)):
            stream.run_minutes(version(number - 1, 1 - share) | version(number, share), 1)
        play(stream.run_minutes(version(number, 1), 21), version(number, 1), 90)
    return stream


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fails", [0.03, BROKEN])
def test_services_that_deploy_together_are_told_apart_by_their_metrics(seed, fails):
    stream = two_services(seed, fails)
    lines = stream.alerting.state.lines
    assert (lines.of("chat3"), lines.of("summary3")) == ("chat0", "summary0")
    assert told(stream, "bimodal_drift") == [("chat3", "chat2", "firing")] * (fails == BROKEN)
    assert not told(stream, "shift")


def test_a_deploy_that_reaches_tenants_in_turn_is_one_alert():
    def tenants(reached):
        sources = {}
        for number, (events, fails) in enumerate([(120, 0.25), (180, 0.03), (300, 0.03)]):
            variant, fails = ("v2", BROKEN) if number < reached else ("v1", fails)
            sources |= sharing(variant, events, fails, [f"tenant={number}"])
        return sources

    def is_one(seed):
        stream = play(Stream(seed), tenants(0), 480).run_minutes(tenants(1), 42)
        play(stream.run_minutes(tenants(2), 42).run_minutes(tenants(3), 36), tenants(3), 120)
        firing = [(alert.variant, alert.slice) for alert in stream.alerting.state.firing]
        # It may be sent again, under the same id, for each further tenant.
        return firing == [("v2", "all")] and len(stream.started) == 1 and len(stream.changes) <= 3

    # A tenant's first answers may be good by chance, and its fall then looks like a later one.
    assert sum(map(is_one, range(10))) >= 9


def test_a_later_fall_in_another_slice_of_a_bad_deploy_is_another_alert():
    def tenants(variant, broken):
        rates = [BROKEN if number < broken else 0.03 for number in range(4)]
        return {(variant, f"tenant={n}"): Source(passes(1 - rates[n]), 200) for n in range(4)}

    stream = play(Stream(0), tenants("v1", 0), 480).run_minutes(tenants("v2", 1), 30)
    play(stream, tenants("v2", 1), 90).run(tenants("v2", 2), 1.5)
    firing = [(alert.slice, alert.previous_variant) for alert in stream.alerting.state.firing]
    assert firing == [("tenant=0", "v1"), ("tenant=1", None)]
