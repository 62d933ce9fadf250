"""A restart, a burst or a late deploy needs nobody."""

import random

import pytest

from antimode import Config
from tests.stage import Stage

CONFIG = Config.parse({"rubric": {"good": {"type": "provided", "gate": True}}})


class Traffic(Stage):
    """Conversations of two turns, half of them on the canary, with no word of who chose."""

    def __init__(self):
        super().__init__(CONFIG)
        self.draw, self.units, self.open = random.Random(0).random, 0, []
        self.start(weight=0.5, tolerances={"good": 0.0})

    def flow(self, seconds, has_canary=True, runs=True, stuck=()):
        for _ in range(seconds // 5):
            self.now += 5
            new = [(self.units + n, self.draw() < 0.5) for n in range(40)]
            turns, self.open, self.units = self.open + new, new, self.units + 40
            self.send(
                {"unit": unit, "variant": "new" if drawn and has_canary else "old", "good": 1}
                | {"time": self.now - 1}
                for unit, drawn in turns
            )
            self.service._patient = False
            for loop in self.service.loops * runs:
                while loop.name not in stuck and loop.work():
                    pass

    @property
    def trail(self):
        return [(entry.action, entry.by) for entry in self.rollout.transitions[1:]]


@pytest.fixture
def traffic():
    return Traffic()


def test_an_outage_in_which_the_flag_gave_its_default_is_not_blamed_on_the_router(traffic):
    traffic.flow(30)
    traffic.flow(35, has_canary=False, runs=False)
    traffic.restart(CONFIG)
    traffic.flow(450)
    assert (traffic.trail, traffic.rollout.holds) == ([], [])
    assert traffic.rollout.canary_units > 400


def test_a_router_that_drops_the_canary_is_still_caught_after_a_restart(traffic):
    traffic.flow(30)
    traffic.restart(CONFIG)
    traffic.flow(60)
    traffic.flow(60, has_canary=False)
    traffic.flow(400)
    assert traffic.trail == [("stop", "guard")]


@pytest.mark.slow
def test_a_rollout_waits_a_day_for_its_canarys_first_event(traffic):
    traffic.flow(900, has_canary=False)
    waiting = traffic.rollout
    assert (traffic.trail, waiting.verdict, waiting.canary_events.received) == ([], "wait", 0)
    traffic.wait(86400)
    traffic.flow(15, has_canary=False)
    assert ("stop", "guard") in traffic.trail


@pytest.mark.slow
def test_a_deploy_that_comes_late_is_judged_from_then_on(traffic):
    traffic.flow(400, has_canary=False)
    traffic.flow(500)
    assert (traffic.trail, traffic.rollout.holds) == ([], [])


def backlog(traffic):
    traffic.flow(20)
    traffic.flow(120, stuck=["the worker"])
    assert (traffic.rollout.verdict, traffic.rollout.interrupted) == ("stop", True)


def test_a_stop_for_a_backlog_lifts_once_it_has_drained(traffic):
    backlog(traffic)
    traffic.flow(30)
    assert traffic.trail == [("stop", "guard"), ("resume", "guard")]
    assert (traffic.rollout.verdict, traffic.rollout.interrupted) == ("wait", False)


def test_a_backlog_that_held_a_broken_gate_never_resumes(traffic):
    backlog(traffic)
    traffic.send([{"variant": "new", "good": 0}])
    traffic.flow(30)
    assert traffic.trail == [("stop", "guard"), ("revert", "guard")]


def test_a_person_can_make_such_a_stop_their_own(traffic):
    backlog(traffic)
    traffic.service.rollouts.override("r", "stop", "Let me look", "ann")
    traffic.flow(30)
    assert traffic.trail == [("stop", "guard"), ("stop", "ann")]


def test_a_stop_stays_if_the_trouble_lost_events(traffic):
    backlog(traffic)
    traffic.service._worker._shards[0].record_loss("the broker dropped them")
    traffic.flow(30)
    assert traffic.trail == [("stop", "guard"), ("stop", "guard")]
    assert (traffic.rollout.interrupted, traffic.rollout.needs_new_attempt) == (False, True)
