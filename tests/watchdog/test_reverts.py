import pytest

from antimode.config import Config
from antimode.runtime.alerts import accept_alert
from tests.stage import Stage

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})


class Scene(Stage):
    def serve(self, minutes, variant, ago=0):
        for _ in range(minutes):
            self.send([{"variant": variant, "time": self.now - ago, "good": 1}])
            self.wait(60)

    def alerts(self):
        return [a for a in self.service.alerts.all() if a.kind == "still_serving"]


@pytest.fixture
def scene():
    return Scene(CONFIG)


def revert(scene, **spec):
    scene.start(**spec)
    scene.service.rollouts.override("r", "revert", "a test", "ann")


def test_a_reverted_canary_that_still_gets_traffic_is_one_alert_until_it_ends(scene):
    revert(scene)
    scene.serve(11, "new")
    assert scene.alerts() == []
    scene.serve(5, "new")
    (alert,) = scene.alerts()
    assert (alert.state, alert.title) == ("firing", "Reverted new still gets traffic")
    scene.serve(30, "old")
    assert [alert.state for alert in scene.alerts()] == ["resolved"]


def test_it_can_be_accepted(scene):
    revert(scene)
    scene.serve(14, "new")
    accept_alert(scene.service, scene.alerts()[0].id, "it is mended", "ann")
    scene.serve(14, "new")
    assert [alert.accepted for alert in scene.alerts()] == [True]


@pytest.mark.parametrize("why", ["late events", "observed", "another attempt"])
def test_other_events_of_that_variant_are_no_alert(scene, why):
    revert(scene, observe_only=why == "observed")
    if why == "another attempt":
        scene.start()
    scene.serve(16, "new", ago=900 * (why == "late events"))
    assert scene.alerts() == []
