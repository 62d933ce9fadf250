"""Fixed limits, which need no history."""

import numpy as np
import pytest

import antimode
from antimode import Config
from antimode.errors import InputError
from benchmarks import deploys
from benchmarks.drift_traffic import Source, Stream, passes

START = 1_700_000_000
PROMISED = {"faithful": {"min": 0.8}, "errors": {"max": "2%"}, "latency_p95": {"max": "8s"}}


def configured(limits):
    settings = {"rubric": {"faithful": {"type": "provided"}}, "slices": ["language", "tenant"]}
    return Config.parse(settings | {"alerts": {"limits": limits}})


def replayed(fields, count=1200, limits=PROMISED):
    """An event every six seconds. `fields` takes a random number and the language."""
    rng, events = np.random.default_rng(0), []
    for n in range(count):
        where = {"language": rng.choice(["en", "en", "fr", "de"]), "tenant": "ab"[n % 2]}
        event = {"id": f"{where['language']}/{n}", "time": START + 6 * n, "latency_ms": 900}
        events.append(event | where | {"faithful": 0.9} | fields(rng.random(), where["language"]))
    return antimode.replay(events, configured(limits)).alerts


@pytest.mark.parametrize(
    ("fields", "name", "words"),
    [
        (lambda r, _: {"faithful": float(r < 0.6)}, "faithful", "The limit is 0.8."),
        (lambda r, _: {"faithful": 0.7 + r / 10}, "faithful", "The limit is 0.8."),
        (lambda r, _: {"error": r < 0.1}, "errors", "The limit is 2%."),
        (lambda r, _: {"latency_ms": 9000 if r < 0.2 else 900}, "latency_p95", "is 8,000 ms."),
    ],
)
def test_what_was_bad_from_the_first_day_is_one_alert(fields, name, words):
    [alert] = replayed(fields)
    assert (alert.kind, alert.limit, alert.slice, alert.state) == ("limit", name, "all", "firing")
    assert alert.summary.endswith(words)
    assert len(alert.examples) == 10


@pytest.mark.parametrize(
    "fields",
    [
        lambda r, _: {"faithful": 0.8, "latency_ms": 8000},
        lambda r, _: {"faithful": float(r < 0.8), "error": r > 0.98},
        lambda r, _: {"latency_ms": 60_000 if r < 0.05 else 900},
    ],
)
def test_a_metric_at_its_limit_is_not_past_it(fields):
    assert not replayed(fields)


def test_a_limit_between_two_cells_of_the_grid_is_exact():
    assert not replayed(lambda *_: {"faithful": 0.83}, limits={"faithful": {"min": 0.83}})


def test_three_requests_at_night_page_nobody():
    limits = PROMISED | {"errors": {"max": "0.01%"}}
    assert not replayed(lambda *_: {"error": True, "faithful": 0}, 3, limits)


@pytest.mark.slow
def test_errors_at_the_limit_raise_no_alert_in_weeks():
    assert not [alert for seed in range(4) for alert in deploys.limited(seed, 0.02, 600, 96)]


def weak_german(r, language):
    return {"faithful": float(r < (0.4 if language == "de" else 0.95))}


@pytest.mark.parametrize(
    ("limit", "slices"),
    [
        ({"min": 0.8}, ["language=de"]),
        ({"min": "80%", "slice": "language=de"}, ["language=de"]),
        ({"min": 0.8, "slice": "all"}, []),
        ([{"min": 0.8}, {"min": 0.3, "slice": "language=de"}], []),
    ],
)
def test_a_limit_holds_for_each_slice_unless_it_names_one(limit, slices):
    alerts = replayed(weak_german, limits={"faithful": limit})
    assert [alert.slice for alert in alerts] == slices
    assert all(name.startswith("de/") for alert in alerts for name in alert.examples)


def languages(**shares):
    shares = {"en": 0.95, "de": 0.95, "es": 0.95} | shares
    return {("v", f"language={name}"): Source(passes(s), 300) for name, s in shares.items()}


def story(stream):
    return [(alert.slice, alert.status) for alert in stream.changes if alert.kind == "limit"]


def test_each_slice_fires_worsens_and_ends_once():
    stream = Stream(0, limits=configured({"faithful": {"min": 0.8}}).alert_limits)
    stream.run(languages(de=0.65), 3).run(languages(de=0.05), 2)
    stream.run(languages(de=0.05, es=0.5), 2).run(languages(es=0.5), 30)
    steps = ("de", "firing"), ("de", "worsened"), ("es", "firing"), ("de", "resolved")
    assert story(stream) == [(f"language={name}", status) for name, status in steps]


def test_the_healthy_hour_before_a_fall_does_not_end_its_alert():
    stream = Stream(0, limits=configured({"faithful": {"min": 0.8}}).alert_limits)
    stream.run(languages(), 2).run_minutes(languages(en=0.3, de=0.3, es=0.3), 90)
    assert story(stream) == [("all", "firing")]


def test_an_accepted_limit_is_quiet_and_a_removed_one_ends():
    stream = Stream(0, limits=configured({"faithful": {"min": 0.8}}).alert_limits)
    stream.alerting.accept(stream.run(languages(de=0.6), 1).changes[0].id, stream.now, "ann", "ok")
    stream.run(languages(de=0.6), 30).run(languages(de=0.6, es=0.5), 2).alerting.limits = []
    assert story(stream.run(languages(de=0.6, es=0.5), 1))[1:] == [
        ("language=es", "firing"),
        ("language=es", "resolved"),
    ]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"faithfull": {"min": 0.8}}, "alerts.limits: unknown metric 'faithfull'; did you mean"),
        *[
            ({name: {"max": "8s"}}, "did you mean 'latency_p95'?")
            for name in ("p95", "p95_latency", "latency_p59")
        ],
        ({"errors": {"max": 0.1, "slice": "lang=de"}}, "did you mean 'language=de'?"),
        ({"faithful": {"max": 0.8}}, "alerts.limits.faithful: higher is better"),
        ({"faithful": {}}, "give `min`"),
        ({"faithful": 0.8}, "alerts.limits.faithful"),
        ({"faithful": {"min": 80}}, "alerts.limits.faithful.min"),
        ({"faithful": {"min": True}}, "alerts.limits.faithful"),
        ({"errors": {"max": 2}}, "alerts.limits.errors.max"),
        ({"latency_p95": {"max": 8}}, "with its unit"),
        ({"latency_p95": {"max": "soon"}}, "not a duration"),
        ({"cost": {"max": "5%"}}, "alerts.limits.cost.max: expected a number"),
        ({"errors": {"max": 0.1, "slice": "region=eu"}}, "does not declare 'region=eu'"),
        ({"errors": [{"max": 0.1}, {"max": 0.2}]}, "a `slice` of its own"),
    ],
)
def test_a_limit_that_cannot_be_meant_is_refused_with_its_place(limits, words):
    with pytest.raises(InputError) as refusal:
        configured(limits)
    assert words in str(refusal.value)


@pytest.mark.parametrize("name", ["language=*", "language=de,fr", "language=de & tenant=acme"])
def test_a_slice_that_could_never_match_is_refused(name):
    given = {"rubric": {"good": {"type": "provided"}}, "slices": ["language", "tenant"]}
    with pytest.raises(InputError, match="name one value"):
        Config.parse(given | {"alerts": {"limits": {"good": {"min": 0.8, "slice": name}}}})


def test_a_limits_slice_may_be_in_another_case():
    given = {"rubric": {"good": {"type": "provided"}}, "slices": ["language"]}
    limits = {"limits": {"good": {"min": 0.8, "slice": "language=DE"}}}
    events = [{"time": 1.7e9 + 10 * n, "language": "de", "good": n % 2} for n in range(700)]
    [alert] = antimode.replay(events, Config.parse(given | {"alerts": limits})).alerts
    assert (alert.kind, alert.slice) == ("limit", "language=de")


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"faithful": {"min": 0.8, "slice": "language=dee"}}, "did you mean 'language=de'?"),
        (
            {"faithful": {"min": 0.8, "slice": "language=german"}},
            "choose from: language=de, language=en, language=fr",
        ),
        ({"cost": {"max": 0.02}}, "has had a value for cost."),
    ],
)
def test_a_limit_that_no_event_falls_under_says_so(limits, words):
    [alert] = replayed(lambda *_: {}, limits=limits)
    assert (alert.kind, alert.limit) == ("no_data", *limits)
    assert alert.summary.endswith(words)


def test_a_limit_on_a_slice_that_comes_late_or_pauses_is_told_of_once():
    limits = configured({"faithful": {"min": 0.8, "slice": "language=it"}}).alert_limits
    stream = Stream(0, limits=limits).run(languages(), 3).run(languages(it=0.95), 1)
    told = [(alert.slice, alert.state) for alert in stream.run(languages(), 30).changes]
    assert told == [("language=it", "firing"), ("language=it", "resolved")]


@pytest.mark.parametrize("errors", [0.05, 0.1, 1])
@pytest.mark.slow
def test_a_limit_is_not_dated_before_the_first_event(errors):
    [alert] = replayed(lambda r, _: {"error": r < errors}, 3000)
    assert alert.since.timestamp() >= START // 60 * 60


def test_a_criterion_named_like_a_percentile_keeps_its_name():
    limits = {"latency_p90": {"min": 0.8}}
    config = Config.parse(
        {"rubric": {"latency_p90": {"type": "provided"}}, "alerts": {"limits": limits}}
    )
    events = [{"time": START + 6 * n, "latency_p90": 0.2} for n in range(600)]
    assert [alert.metric for alert in antimode.replay(events, config).alerts] == ["latency_p90"]
