from contextlib import closing

import pytest

from antimode.config import Config
from antimode.guard.rollout import RolloutSpec
from antimode.runtime.service import Service

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})


class Scene:
    def __init__(self, folder):
        self.now = 1_800_000_000.0
        self.service = Service.embedded(CONFIG, folder, clock=lambda: self.now)

    def start(self, **spec):
        self.service.rollouts.start(RolloutSpec(name="r", baseline="v1", canary="v2", **spec))

    def serve(self, minutes, variant, ago=0):
        for _ in range(minutes):
            event = f'{{"variant": "{variant}", "time": {self.now - ago}, "good": 1}}'
            self.service.ingest.accept([event.encode()])
            self.now += 60
            self.service.run_once()

    def alerts(self):
        return [a for a in self.service.alerts.all() if a.kind == "still_serving"]


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    with closing(scene.service):
        yield scene


def revert(scene, **spec):
    scene.start(**spec)
    scene.service.rollouts.override("r", "revert", "a test", "ann")


def test_a_reverted_canary_that_still_gets_traffic_is_one_alert_until_it_ends(scene):
    revert(scene)
    scene.serve(11, "v2")
    assert scene.alerts() == []
    scene.serve(5, "v2")
    (alert,) = scene.alerts()
    assert (alert.state, alert.title) == ("firing", "Reverted v2 still gets traffic")
    scene.serve(30, "v1")
    assert [alert.state for alert in scene.alerts()] == ["resolved"]


def test_it_can_be_accepted(scene):
    revert(scene)
    scene.serve(14, "v2")
    scene.service.accept_alert(scene.alerts()[0].id, "it is mended", "ann")
    scene.serve(14, "v2")
    assert [alert.accepted for alert in scene.alerts()] == [True]


@pytest.mark.parametrize("why", ["late events", "observed", "another attempt"])
def test_other_events_of_that_variant_are_no_alert(scene, why):
    revert(scene, observe_only=why == "observed")
    if why == "another attempt":
        scene.start()
    scene.serve(16, "v2", ago=900 * (why == "late events"))
    assert scene.alerts() == []
