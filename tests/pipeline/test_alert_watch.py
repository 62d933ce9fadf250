import numpy as np

import antimode
from antimode import Config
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


def test_a_promoted_variant_inherits_its_baselines_reference():
    events = traffic(0, 6) + traffic(3, 6, variant="v2") + traffic(6, 9, acme_in_german, "v2")
    result = antimode.replay(events, CONFIG, "v1", "v2")
    assert result.verdict == "promote"
    assert [(a.variant, a.reference_source) for a in result.alerts] == [("v2", "inherited from v1")]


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
