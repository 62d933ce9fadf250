"""Argo's canary loses its traffic, under the default settings and a given clock."""

import pytest

from antimode.config import Config
from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.control import confirmed
from antimode.guard.health.gates import Breach, GateRecord
from antimode.guard.rollout import Control, Rollout
from antimode.guard.spec import RolloutSpec
from antimode.guard.verdict import Grounds
from antimode.web.controllers.argo import Measurement, measure
from tests.stage import Stage

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})
DEPLOY = {"namespace": "shop", "name": "app", "revision": "2", "baseline": "old", "canary": "new"}


class Scene(Stage):
    def run(self, minutes, canary, asking):
        for _ in range(2 * minutes):
            if asking:
                measure(self.service, Measurement(stage="step", step=2, weight=50, **DEPLOY))
            variants = ["old", "new" if canary else "old"] * 20
            self.send({"variant": variant, "good": 1} for variant in variants)
            self.wait(30)
        status = self.service.rollouts.get("shop.app")
        return [entry.action for entry in status.transitions], status.abandoned


@pytest.fixture
def scene():
    scene = Scene(CONFIG)
    scene.run(2, canary=True, asking=True)
    return scene


def test_going_back_to_stable_ends_the_attempt_without_a_stop(scene):
    assert scene.run(10, canary=False, asking=False) == (["start", "revert"], True)


def test_a_silent_canary_stops_while_argo_asks_and_is_abandoned_when_it_leaves(scene):
    assert scene.run(10, canary=False, asking=True) == (["start", "stop"], False)
    assert scene.run(3, canary=False, asking=False) == (["start", "stop", "revert"], True)


def test_a_broken_gate_that_may_not_revert_stops_though_the_canary_has_gone_silent():
    spec = RolloutSpec(name="r", baseline="old", canary="new", auto_revert=False)
    rollout = Rollout.begin("r", spec, CONFIG.plan, 0)
    rollout.control = Control(controller="Argo Rollouts", revision="2")
    silent = Objection(Cause(Kind.SILENT), "")
    for gates, verdict in (
        ({}, "wait"),
        ({"safe": GateRecord(breach=Breach("safe", "", ""))}, "stop"),
    ):
        grounds = Grounds.of([], gates, [silent], passed=False)
        assert confirmed(rollout, grounds.verdict(may_revert=False), grounds, 10) == verdict


def test_a_canary_with_traffic_outlasts_a_controller_that_is_away(scene):
    assert scene.run(10, canary=True, asking=False) == (["start"], False)
