import time

import pytest

from antimode.backends.log import Cursor
from antimode.backends.memory import MemoryStore
from antimode.config import Config
from antimode.guard.spec import RolloutSpec
from antimode.guard.trial import Trial
from antimode.hooks.outbox import Outbox
from antimode.ingest.scoring import Scorer
from antimode.rollouts import guard_loop
from antimode.rollouts.guard_loop import Guard
from antimode.rollouts.starts import Starts
from antimode.rollouts.store import Rollouts
from antimode.state.tables import BREACHES
from antimode.worker.shard import Intake, Shard

PAIRS = 2000
CONFIG = Config.parse(
    {
        "rubric": {"good": {"type": "provided"}, "safe": {"type": "provided", "gate": True}},
        "guard": {"lateness": 0, "min_duration": 0, "warmup": 0},
    }
)


class Scene:
    """Two rollouts. The first has enough settled evidence to be promoted by one look."""

    def __init__(self):
        self.store, self.transitions = MemoryStore(), []
        self.rollouts = Rollouts(self.store, CONFIG, Outbox(self.store, ()), lambda: None)
        self.starts = Starts(
            self.store, CONFIG, self.rollouts, Outbox(self.store, ()), lambda *_: []
        )
        self.guard = Guard(self.store, self.rollouts, self._note_verdicts)
        self._shard, self._scorer = Shard(self.store, CONFIG, 0, 1), Scorer(CONFIG)
        for name in ("busy", "quiet"):
            self.starts.start(RolloutSpec(name=name, baseline="old", canary=name))
        self.send([(arm, pair, 1) for pair in range(PAIRS) for arm in ("old", "busy")])

    def send(self, answers, rollouts=None):
        now = time.time()
        events = [
            {"variant": arm, "pair": pair, "time": now, "scores": {"good": 1, "safe": safe}}
            for arm, pair, safe in answers
        ]
        records = [self._scorer.score(self._scorer.parse(event)) for event in events]
        intake = Intake(records, cursors={"log": Cursor(0, now + 1)}, latest=now)
        assert self._shard.commit(intake, rollouts or self.rollouts.running()[:1])

    def _note_verdicts(self):
        self.transitions.append({r.spec.name: r.verdict for r in self.rollouts.attempts()})


def run_with_a_gate_broken_during_the_look(name, monkeypatch):
    scene, gather = Scene(), Trial.gather

    def interrupted(trial, view):
        for portion, _ in enumerate(gather(trial, view)):
            if portion == 3:
                scene.send([(name, "unsafe", 0)], scene.rollouts.running())
            yield

    monkeypatch.setattr(Trial, "gather", interrupted)
    scene.guard.run_once()
    return scene


def test_a_gate_broken_during_a_look_ends_it_with_a_revert(monkeypatch):
    scene = run_with_a_gate_broken_during_the_look("busy", monkeypatch)
    status = scene.rollouts.get("busy")
    assert scene.transitions == [{"busy": "revert", "quiet": "wait"}]
    assert status.gates[0].canary_violations == 1
    assert 0 < status.canary_units < PAIRS / 10


def test_another_rollouts_gate_goes_first_and_the_look_loses_nothing(monkeypatch):
    undisturbed = Scene()
    undisturbed.guard.run_once()
    scene = run_with_a_gate_broken_during_the_look("quiet", monkeypatch)
    assert scene.transitions == [
        {"busy": "wait", "quiet": "revert"},
        {"busy": "promote", "quiet": "revert"},
    ]
    status, expected = scene.rollouts.get("busy"), undisturbed.rollouts.get("busy")
    assert (status.canary_units, status.checks) == (PAIRS, expected.checks)


def test_the_feed_is_read_between_looks_and_counted_once(monkeypatch):
    scene, admit, admitted = Scene(), Trial.admit, []
    monkeypatch.setattr(guard_loop, "_READ_AHEAD_SECONDS", 0)
    scene.guard.run_once()
    monkeypatch.setattr(Trial, "admit", lambda *given: admitted.append(admit(*given)))
    scene.send([("quiet", "fine", 1)])
    scene.guard.run_once()
    assert len(admitted) == 1
    scene.send([("quiet", "unsafe", 0)])
    scene.guard.run_once()
    [gate] = scene.rollouts.get("quiet").gates
    assert (len(admitted), gate.canary_violations, gate.n_canary) == (2, 1, 2)


@pytest.mark.parametrize("action", ["revert", "promote"])
def test_a_gate_broken_after_the_end_leaves_no_mark(action):
    scene = Scene()
    running = scene.rollouts.running()
    scene.rollouts.override("quiet", action, "done", "someone")
    scene.send([("quiet", "unsafe", 0)], running)
    assert scene.store.keys(BREACHES)
    scene.guard.run_once()
    assert scene.store.keys(BREACHES) == []
    assert scene.rollouts.get("quiet").verdict == action
