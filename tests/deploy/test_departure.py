"""Argo's canary loses its traffic, under the default settings and a given clock."""

import json
from contextlib import closing

import pytest

from antimode.config import Config
from antimode.runtime.service import Service
from antimode.web.controllers.argo import Measurement, measure

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})
DEPLOY = {"namespace": "shop", "name": "app", "revision": "2", "baseline": "old", "canary": "new"}


class Scene:
    def __init__(self, folder):
        self.now = 1_800_000_000.0
        self.service = Service.embedded(CONFIG, folder, clock=lambda: self.now)

    def run(self, minutes, canary, asking):
        for _ in range(2 * minutes):
            if asking:
                measure(self.service, Measurement(stage="step", step=2, weight=50, **DEPLOY))
            self.now += 30
            variants = ["old", "new" if canary else "old"] * 20
            self.service.ingest.accept(
                json.dumps({"variant": v, "good": 1}).encode() for v in variants
            )
            self.service.run_once()
        status = self.service.rollouts.get("shop.app")
        return [entry.action for entry in status.transitions], status.abandoned


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    with closing(scene.service):
        scene.run(2, canary=True, asking=True)
        yield scene


def test_going_back_to_stable_ends_the_attempt_without_a_stop(scene):
    assert scene.run(10, canary=False, asking=False) == (["start", "revert"], True)


def test_a_silent_canary_stops_while_argo_asks_and_is_abandoned_when_it_leaves(scene):
    assert scene.run(10, canary=False, asking=True) == (["start", "stop"], False)
    assert scene.run(3, canary=False, asking=False) == (["start", "stop", "revert"], True)


def test_a_canary_with_traffic_outlasts_a_controller_that_is_away(scene):
    assert scene.run(10, canary=True, asking=False) == (["start"], False)
