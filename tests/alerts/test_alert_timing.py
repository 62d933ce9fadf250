"""The live service on a given clock: how soon alerts come, and what hooks are told."""

import json
import random
from contextlib import closing

import pytest

from antimode import Config
from antimode.guard.spec import RolloutSpec
from antimode.runtime.service import Service
from tests.stage import Stage

HOOK = {"type": "webhook", "url": "http://127.0.0.1:9/", "events": ["alert", "regressed"]}
CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}, "hooks": [HOOK]})


class Scene:
    def __init__(self, folder):
        self.now, self.messages, self._random = 1_800_000_017.0, [], random.Random(0)
        self.service = Service.embedded(CONFIG, folder, clock=lambda: self.now)
        # Nothing is delivered: the outbox has tests of its own.
        self.service.outbox.enqueue = lambda _, message: self.messages.append(message)

    def play(self, seconds, errors, variant="v1", every=10):
        """One request a second."""
        for _ in range(seconds // every):
            self.now += every
            events = [
                {"time": self.now - ago, "variant": variant}
                | ({"error": "500"} if self._random.random() < errors else {"good": 1})
                for ago in range(every)
            ]
            self.service.ingest.accept(json.dumps(event).encode() for event in events)
            self.service.run_once()

    def sent(self, event):
        return [message for message in self.messages if message.event == event]


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    with closing(scene.service):
        scene.play(3 * 3600, 0.005, every=900)
        yield scene


def test_an_outage_is_sent_once_within_two_minutes(scene):
    scene.play(120, 1)
    [message] = scene.sent("alert")
    assert (message.data["variant"], message.data["metric"]) == ("v1", "errors")
    scene.play(1200, 1, every=60)
    assert scene.sent("alert") == [message]
    assert not scene.sent("regressed")


def test_an_alert_is_sent_again_when_much_worse_and_can_be_accepted(scene):
    scene.play(7200, 0.06, every=300)
    scene.play(150, 0.9)
    first, again = scene.sent("alert")
    assert (first.subject, first.labels) == (again.subject, again.labels)
    assert first.id != again.id
    assert [message.data["worsened"] for message in (first, again)] == [False, True]
    accepted = scene.service.alerts.accept(first.data["id"], "known", "ann")
    assert (accepted.status, scene.sent("resolved")[0].text) == ("accepted", accepted.resolution)


@pytest.mark.parametrize(("hours", "regressed"), [(1, True), (25, False)])
def test_an_alert_soon_after_a_promotion_names_the_rollout(scene, hours, regressed):
    scene.service.starts.start(RolloutSpec(name="new-prompt", baseline="v1", canary="v2"))
    scene.service.rollouts.override("new-prompt", "promote", "looks fine", "ann")
    scene.play(900, 0.005, "v2", every=900)
    scene.now += (hours - 1) * 3600
    scene.play(2700, 0.005, "v2", every=900)
    scene.play(120, 1, "v2")
    [message] = [m for m in scene.sent("alert") if m.data["metric"] == "errors"]
    assert ("new-prompt" in message.text and "in place of v1" in message.text) == regressed
    assert [
        (json.loads(m.payload())["type"], m.data["rollout"], m.data["previous_variant"])
        for m in scene.sent("regressed")
        if m.data["metric"] == "errors"
    ] == [("alert.regressed", "new-prompt", "v1")] * regressed


def test_scores_on_their_way_are_not_missing_until_they_are_overdue():
    stage, sent = Stage(Config.parse({"rubric": {"good": {"type": "provided"}}})), []

    def play(steps, scoring):
        for _ in range(steps):
            stage.now += 900
            sent.append([stage.now - 9 * n for n in range(100)])
            stage.send({"id": time, "time": time} for time in sent[-1])
            if scoring and len(sent) > 2:
                stage.send({"kind": "late_score", "id": t, "scores": {"good": 1}} for t in sent[-3])
            stage.wait(0)
            stage.wait(0)
        return [alert.metric for alert in stage.service.alerts.all()]

    assert play(16, scoring=True) == []
    assert play(6, scoring=False) == ["good.missing"]


@pytest.mark.parametrize("limits", [{}, {"good.missing": {"max": "5%"}}])
@pytest.mark.parametrize("minutes", [25, 60, 150])
@pytest.mark.parametrize("is_scored", [True, False])
def test_the_scores_of_a_backfill_are_awaited_for_a_step(limits, minutes, is_scored):
    config = {"rubric": {"good": {"type": "provided"}}, "alerts": {"limits": limits}}
    stage = Stage(Config.parse(config))

    def play(steps, **score):
        for _ in range(steps):
            stage.now += 300
            times = [stage.now - 6 * n for n in range(50)]
            stage.send({"id": time, "time": time, **score} for time in times)
            stage.wait(0)
            stage.wait(0)
        return {alert.metric for alert in stage.service.alerts.all() if alert.metric}

    play(36, good=1)
    for _ in range(minutes // 5):
        stage.wait(300)
    past = [stage.now - 6 * n for n in range(10 * minutes)]
    stage.send({"id": time, "time": time} for time in past)
    stage.wait(0)
    assert not play(2, good=1)
    stage.send({"kind": "late_score", "id": t, "scores": {"good": 1}} for t in past if is_scored)
    assert play(4, good=1) == (set() if is_scored else {"good.missing"})
