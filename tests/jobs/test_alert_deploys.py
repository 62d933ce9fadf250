"""Deploys in the real service, on a clock of the test's own."""

import random

import pytest

import antimode
from antimode import Config
from antimode.monitor import labels
from antimode.runtime.reports import profile_of
from antimode.schema import moment
from antimode.web.metrics import registry_of
from tests.engine.support import START, Stage

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})


def traffic(variant, start, minutes, fails=0.03):
    draw = random.Random(start)
    return [
        {"id": time, "time": time, "variant": variant, "good": int(draw.random() >= fails)}
        for time in range(int(start), int(start) + 60 * minutes, 6)
    ]


def serve(stage, variant, minutes, fails=0.03, every=15):
    for _ in range(minutes // every):
        stage.now += 60 * every
        stage.send(traffic(variant, stage.now - 60 * every, every, fails))
        stage.wait(0)
    return [alert for alert in stage.service.alerts.all() if alert.kind != "service"]


def three_deploys(minutes=30):
    good = traffic("v1", START, 600) + traffic("v2", START + 36_000, 127)
    return good + traffic("v3", START + 43_620, minutes, 0.4)


def test_a_replay_names_the_bad_deploy():
    [alert] = antimode.replay(three_deploys(), CONFIG).alerts
    assert alert.time.timestamp() - START - 43_620 <= 900
    assert "v3's answers" in alert.summary
    assert "the deploy of v3 in place of v2, at 10:07 UTC" in alert.explanation
    assert all(int(name) >= START + 43_620 for name in alert.examples)


@pytest.mark.parametrize("minutes", [10, 30, 70])
def test_deploys_are_found_in_events_that_are_sent_all_at_once(minutes):
    stage = Stage(CONFIG)
    stage.now += 43_620 + 60 * minutes
    stage.send(three_deploys(minutes))
    stage.wait(0)
    [alert] = stage.service.alerts.all()
    assert (alert.variant, alert.previous_variant) == ("v3", "v2")
    assert [deploy.variant for deploy in stage.service.alerts.deploys()] == ["v2", "v3"]


def test_the_history_follows_traffic_that_goes_back_after_a_promotion():
    stage = Stage(CONFIG)
    serve(stage, "old", 180)
    stage.start()
    stage.service.rollouts.override("r", "promote", "looks fine", "ann")
    [alert] = serve(stage, "new", 30, 0.4, every=5)
    assert (alert.variant, alert.rollout, alert.previous_variant) == ("new", "r", "old")
    stage.service.rollbacks.roll_back("r", "it is worse", "ann")
    stage.restart(CONFIG)
    [ended] = serve(stage, "old", 120)
    assert (ended.state, ended.later_variants) == ("resolved", ["old"])
    again, _ = serve(stage, "old", 15, 0.4, every=5)
    assert (again.variant, again.state, again.rollout) == ("old", "firing", None)


def test_a_pinned_period_may_be_that_of_an_earlier_variant():
    stage = Stage(CONFIG)
    serve(stage, "v1", 120)
    serve(stage, "v2", 30)
    stage.service.alerts.pin_period("v2", "v2", moment(START), moment(START + 3600))
    serve(stage, "v3", 30)
    assert {(r.variant, r.n) for r in stage.service.alerts.references()} == {("v3", 600)}
    stage.service.alerts.unpin("v3")
    assert not stage.service.alerts.references()


def test_retired_variants_give_up_their_places(monkeypatch):
    monkeypatch.setattr(labels, "MAX_VARIANTS", 3)
    stage = Stage(CONFIG)
    for number in range(8):
        assert not serve(stage, f"v{number}", 90, every=30)
    assert {row.variant for row in profile_of(stage.service, 600).rows} == {"v7"}
    samples = [
        sample for family in registry_of(stage.service).collect() for sample in family.samples
    ]
    assert {sample.labels.get("variant") for sample in samples} <= {None, "v6", "v7"}
