import numpy as np
import pytest

import antimode
from antimode import Config
from antimode.monitor.drift.history import History
from benchmarks.drift import mixed

START = 1_700_000_000
CONFIG = Config.parse({"rubric": {"faithful": {"type": "provided"}}, "slices": ["language"]})


def traffic(first, last, broken=lambda tenant, language: False, variant="v1", rate=900):
    """Events from one hour to another."""
    rng = np.random.default_rng([int(first * 10), ord(variant[-1])])
    times = np.sort(rng.uniform(first, last, round((last - first) * rate))) * 3600 + START
    tenants, languages = (rng.choice(v, len(times)) for v in (list("abcd"), ["en", "de", "fr"]))
    low = np.array([broken(*pair) for pair in zip(tenants, languages, strict=True)])
    return [
        {"id": f"{t}/{g}/{time}", "time": time, "variant": variant, "faithful": score}
        | {"tenant": t, "language": g}
        for time, t, g, score in zip(times, tenants, languages, mixed(rng, low), strict=True)
    ]


def acme_in_german(tenant, language):
    return (tenant, language) == ("a", "de")


def test_a_hidden_slice_breaks_and_recovers():
    events = traffic(0, 5) + traffic(5, 8, acme_in_german) + traffic(8, 11)
    [alert] = antimode.replay(events, CONFIG).alerts
    assert (alert.kind, alert.slice, alert.state) == ("bimodal_drift", "language=de", "resolved")
    assert 5 < (alert.time.timestamp() - START) / 3600 < 6
    assert set(alert.discovery.slices[0].rule.split(" & ")) == {"tenant=a", "language=de"}
    assert [example[:5] for example in alert.examples] == ["a/de/"] * 10


def test_a_drift_in_the_last_minutes_of_a_file_is_seen():
    events = traffic(0, 3) + traffic(3, 3.1, lambda tenant, _: tenant == "a")
    assert [alert.kind for alert in antimode.replay(events, CONFIG).alerts] == ["bimodal_drift"]


def test_a_gap_is_one_alert_however_long_and_the_end_of_the_file_is_none():
    [alert] = antimode.replay(traffic(0, 4) + traffic(90_000, 90_002), CONFIG).alerts
    assert (alert.kind, alert.slice, alert.state) == ("no_data", "all", "resolved")


@pytest.mark.slow
def test_a_promoted_variant_inherits_its_baselines_reference():
    events = traffic(0, 6) + traffic(3, 6, variant="v2") + traffic(6, 9, acme_in_german, "v2")
    result = antimode.replay(events, CONFIG, "v1", "v2")
    assert result.verdict == "promote"
    assert [(a.variant, a.reference_source) for a in result.alerts] == [("v2", "inherited from v1")]


@pytest.mark.slow
def test_a_reverted_canary_may_fall_silent():
    events = traffic(0, 8) + traffic(0, 4, lambda tenant, _: tenant == "a", "v2", rate=300)
    assert [alert.kind for alert in antimode.replay(events, CONFIG).alerts] == ["no_data"]
    result = antimode.replay(events, CONFIG, "v1", "v2")
    assert (result.verdict, result.alerts) == ("revert", [])


def test_one_long_bad_conversation_is_no_alert():
    def turns(unit, count, hour, escalated):
        where = {"unit": unit, "language": "ja", "escalated": escalated}
        return [where | {"time": START + hour * 3600 + turn} for turn in range(count)]

    usual = [event for n in range(200) for event in turns(f"u{n}", 2, n / 25, n % 20 == 0)]
    assert not antimode.replay(usual + turns("long", 100, 6.5, True), CONFIG).alerts


def two_tenants(tenant, language):
    return tenant in "ab"


@pytest.mark.parametrize("rate", [8, 240])
@pytest.mark.slow
def test_a_collapse_after_a_long_silence_is_seen(rate):
    events = traffic(0, 26, rate=rate) + traffic(78, 81, two_tenants, rate=240)
    drifts = [a for a in antimode.replay(events, CONFIG).alerts if a.kind != "no_data"]
    assert [(a.kind, a.reference_source) for a in drifts] == [
        ("bimodal_drift", "before the silence")
    ]


@pytest.mark.parametrize("bad", [False, True])
@pytest.mark.slow
def test_a_plain_deploy_alerts_only_if_it_is_worse(bad):
    old, new = traffic(0, 27, rate=240), traffic(27, 30, lambda t, _: bad and t < "c", "v2", 240)
    new[0]["variant"] = "v1"  # alone in v1's last window
    alerts = antimode.replay(old + new, CONFIG).alerts
    assert [(a.variant, a.reference_source) for a in alerts] == [("v2", "inherited from v1")] * bad


@pytest.mark.slow
def test_a_nightly_lull_is_no_outage():
    events, fine = [], {"faithful": 0.9, "language": "en"}
    for midnight in (0, 24, 48):
        hours = [0.3, 1.9, 3.6, 4, 5.8, 6.5]
        events += [{"time": START + (midnight + h) * 3600, "variant": "v1"} | fine for h in hours]
        events += traffic(midnight + 7, midnight + 24, rate=240)
    assert not antimode.replay(events, CONFIG).alerts


def test_discovery_does_not_blame_the_hour_of_onset():
    events = traffic(0, 4) + traffic(4, 4.6, lambda *_: True)
    for event in events[::2]:
        event["faithful"] = 0.95
    [alert] = antimode.replay(events, CONFIG).alerts
    assert (alert.kind, alert.discovery.found) == ("bimodal_drift", False)


@pytest.mark.parametrize("scorer_fails", [False, True])
def test_failed_requests_without_scores_are_one_alert(scorer_fails):
    late = traffic(4, 7)
    for index, event in enumerate(late):
        if index % 10 < 3:
            event |= {"faithful": None, "error": "500"}
        elif index % 10 < 6 and scorer_fails:
            event["faithful"] = None
    metrics = sorted(a.metric for a in antimode.replay(traffic(0, 4) + late, CONFIG).alerts)
    assert metrics == ["errors"] + ["faithful.missing"] * scorer_fails


def passes(first, last, rate, share, variant="v1", german=lambda hour: 0.3):
    """Pass/fail scores at random times. `share` takes the hour and the language."""
    rng = np.random.default_rng([int(first * 10), rate])
    hours = np.sort(rng.uniform(first, last, round((last - first) * rate)))
    languages = ["de" if rng.random() < german(hour) else "en" for hour in hours]
    return [
        {"id": f"{variant}/{hour}", "time": START + hour * 3600, "variant": variant}
        | {"language": language, "faithful": float(rng.random() < share(hour, language))}
        for hour, language in zip(hours, languages, strict=True)
    ]


def minutes_after(alert, hour):
    return (alert.time.timestamp() - START) / 60 - hour * 60


def test_a_collapse_is_seen_within_minutes_and_dated():
    events = traffic(0, 0.61, rate=3600) + traffic(0.61, 0.9, lambda *_: True, rate=3600)
    [alert] = antimode.replay(events, CONFIG).alerts
    assert 0 < minutes_after(alert, 0.61) <= 3
    assert abs(alert.since.timestamp() - START - 0.61 * 3600) <= 60


@pytest.mark.slow
def test_a_fall_in_thin_traffic_is_seen_within_twelve_hours():
    events = passes(0, 70, 20, lambda hour, _: 0.85 if hour < 55 else 0.6)
    [alert] = antimode.replay(events, CONFIG).alerts
    assert 0 < minutes_after(alert, 55) <= 12 * 60


@pytest.mark.slow
def test_weak_nights_are_learnt_and_a_collapse_in_one_is_named():
    def share(hour, language):
        return 0.92 if language == "en" else 0.6 if hour < 91 else 0.05

    events = passes(0, 93, 100, share, german=lambda hour: 0.7 if hour % 24 >= 16 else 0.1)
    [alert] = [a for a in antimode.replay(events, CONFIG).alerts if minutes_after(a, 48) > 0]
    assert (alert.slice, alert.cause) == ("language=de", "slice_worse")
    assert minutes_after(alert, 91) > 0
    assert alert.reference.bad_share == pytest.approx(0.4, abs=0.1)


def test_an_alert_that_gets_much_worse_is_listed_again():
    events = passes(0, 6, 600, lambda hour, _: 0.99 if hour < 2 else 0.9 if hour < 5 else 0.1)
    first, again = antimode.replay(events, CONFIG).alerts
    assert (first.id, first.worsened, again.worsened) == (again.id, False, True)
    assert 0 < minutes_after(again, 5) <= 3
    assert first.now.bad_share < 0.2 < 0.8 < again.now.bad_share


GATED = Config.parse({"rubric": {"faithful": {"type": "provided", "gate_at": 0.501}}})


@pytest.mark.parametrize(("score", "kinds"), [(0.502, []), (0.5005, ["gate"]), (0, ["gate"])])
def test_a_broken_gate_is_one_alert(score, kinds):
    events = passes(0, 4, 300, lambda *_: 1)
    for event in events[700::100]:
        event["faithful"] = score
    alerts = antimode.replay(events, GATED).alerts
    assert [alert.kind for alert in alerts] == kinds
    for alert in alerts:
        assert set() < set(alert.examples) <= {event["id"] for event in events[700::100]}
        assert 0 < alert.time.timestamp() - events[700]["time"] <= 180


def test_a_canarys_broken_gate_is_left_to_its_rollout(monkeypatch):
    # Each call reads all variants, which is too much to do for each of many reverted canaries.
    monkeypatch.delattr(History, "by_variant")
    events = passes(0, 1, 600, lambda *_: 1) + passes(0.5, 1, 300, lambda *_: 0.9, "v2")
    result = antimode.replay(events, GATED, "v1", "v2")
    assert (result.verdict, result.alerts) == ("revert", [])


@pytest.mark.parametrize(("pause", "kinds"), [(3.5, []), (20, ["no_data"])])
def test_a_longer_pause_between_the_first_bursts_is_no_outage(pause, kinds):
    starts = [0, 0.7, 1.5, 2.2, 3, 3.7, 3.7 + pause]
    events = [event for start in starts for event in traffic(start, start + 0.1)]
    assert [alert.kind for alert in antimode.replay(events, CONFIG).alerts] == kinds


def test_two_languages_that_fall_together_are_both_named():
    events = traffic(0, 3) + traffic(3, 4.5, lambda _, language: language != "en")
    [alert] = antimode.replay(events, CONFIG).alerts
    assert alert.slice == "all"
    assert alert.summary.endswith("hit hardest: language=de, language=fr.")
