"""Cycles beside incidents, acceptances and deploys."""

import pytest

from antimode.monitor.drift.history import DAY, HOUR
from benchmarks.drift_days import GATE, one
from benchmarks.drift_traffic import (
    ERRORS,
    LATENCY,
    Source,
    Stream,
    failures,
    latencies,
    passes,
    swing,
)


def latency(factor=1.0, variant="v"):
    def chances(time):
        return latencies(round(90 * factor * (1 + 0.3 * swing(time))) * 10)

    return {(variant, "all"): Source(chances, 900, LATENCY)}


def languages(**shares):
    shares = {"en": 0.9, "de": 0.9, "es": 0.9} | shares
    return {
        ("v", f"language={name}"): Source(passes(s), 900 if name == "en" else 300)
        for name, s in shares.items()
    }


def firing(stream):
    return [alert.slice for alert in stream.alerting.state.firing]


def accept(stream, alert):
    stream.alerting.accept(alert.id, stream.now, "ann", "intended")


@pytest.mark.parametrize("days_before", [1, 7])
def test_an_earlier_outage_at_the_same_hour_is_no_excuse(days_before):
    fine, down = (one(failures(share), 900, ERRORS) for share in (0.01, 0.6))
    stream = Stream(0).fill(fine, 50).fill(down, 2).fill(fine, 24 * days_before - 3).run(fine, 1)
    earlier = len(stream.started)
    assert len(stream.run_minutes(down, 3).started) == earlier + 1


def test_a_fault_that_returns_days_after_its_repair_is_news():
    weak, mended = (one(passes(share), 900) for share in (0.8, 0.92))
    stream = Stream(0).fill(weak, 24 * 6).fill(mended, 24 * 4).run(mended, 1)
    assert len(stream.run(weak, 2).started) == 1


def test_a_slowdown_in_the_quickest_hours_is_seen_and_lasts_through_them():
    stream = Stream(0).fill(latency(), 24 * 3 + 16).run(latency(), 1).run(latency(1.5), 1.5)
    assert len(stream.changes) == 1
    assert len(stream.run(latency(1.5), 30).changes) == 1
    assert [alert.state for alert in stream.run(latency(), 3).changes] == ["firing", "resolved"]


def test_a_level_accepted_in_the_quickest_hours_keeps_its_cycle():
    stream = Stream(0).fill(latency(), 24 * 3 + 16).run(latency(), 1).run(latency(2), 2)
    accept(stream, *stream.started)
    assert len(stream.run(latency(2), 24 * 4).changes) == 1
    assert len(stream.run(latency(3.5), 2).started) == 2


def test_a_deploy_does_not_unlearn_the_day():
    stream = Stream(0).fill(latency(), 24 * 3).run(latency(), 6).run(latency(variant="next"), 50)
    assert not stream.changes


@pytest.mark.parametrize("hours_apart", [0, 3])
def test_accepting_one_language_leaves_the_other(hours_apart):
    both = languages(de=0.1, es=0.2)
    stream = Stream(0).fill(languages(), 24).run(languages(), 2)
    stream.run(languages(de=0.1), hours_apart).run(both, 3)
    first, *_ = stream.started
    accept(stream, first)
    assert [first.slice, *firing(stream.run(both, 30))] == ["language=de", "language=es"]
    assert len(stream.started) == 2
    assert not firing(stream.run(languages(de=0.1), 4))


def test_a_general_outage_is_not_hidden_by_one_languages_alert():
    stream = Stream(0).fill(languages(), 24).run(languages(), 2).run(languages(de=0.5), 3)
    stream.run_minutes(languages(en=0.1, de=0.1, es=0.1), 5)
    assert firing(stream) == ["language=de", "all"]


def test_a_creep_is_dated_from_its_anchor_and_stays_one_alert():
    sources = one(lambda time: passes(0.92 - 0.01 * time / DAY), 900)
    [alert] = Stream(0).run(sources, 24 * 6).changes
    assert alert.reference_source == "an earlier day"
    assert alert.since.timestamp() <= DAY + HOUR


def test_an_accepted_gate_is_quiet_until_it_gets_much_worse():
    stream = Stream(0).fill(one(passes(1), 900, GATE), 24).run(one(passes(0.995), 900, GATE), 2)
    accept(stream, *stream.started)
    assert len(stream.run(one(passes(0.995), 900, GATE), 5).changes) == 1
    _, again = stream.run(one(passes(0.5), 900, GATE), 3).changes
    assert (again.kind, again.worsened) == ("gate", True)


def test_a_nightly_blip_is_learnt_but_not_a_longer_one():
    fine, down = (one(failures(share), 900, ERRORS) for share in (0.005, 1))
    stream = Stream(0).fill(fine, 3)
    for _ in range(4):
        stream.run_minutes(fine, 20).run_minutes(down, 2).run_minutes(fine, 38).run(fine, 23)
    assert all(alert.time.timestamp() < 2 * DAY for alert in stream.started)
    earlier = len(stream.started)
    assert len(stream.run_minutes(fine, 20).run_minutes(down, 8).started) == earlier + 1
