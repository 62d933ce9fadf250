"""A trial driven by hand, for what a replay cannot do: overrides, steps, restarts, late logs."""

from contextlib import nullcontext

import numpy as np
import pytest

from antimode.errors import ConflictError
from antimode.guard.cause import Kind
from antimode.guard.forecast import Pace
from antimode.guard.intake import pending
from antimode.guard.intake.arms import Arms
from antimode.guard.intake.arrivals import OtherRubric, select_arrivals
from antimode.guard.report.outlook import outlook_of
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.guard.trial import Trial
from antimode.guard.trial_state import TrialState, View
from antimode.ingest.scoring import Scorer
from antimode.packing import pack, unpack
from antimode.rubric.batch import columns_of
from tests.guard.support import check, config, pairs, split
from tests.guard.test_uneven import WIDE

START = 1.7e9
CONFIG = config()


def begin(**spec):
    spec = RolloutSpec(name="r", baseline="old", canary="new", **spec)
    return Trial(Rollout.begin("r", spec, CONFIG.plan, START))


def arrivals(events):
    scorer = Scorer(CONFIG)
    batch = columns_of([scorer.score(scorer.parse(e)) for e in events], str(events[0]["time"]))
    return select_arrivals(Arms.of(batch, batch.of_variant("new")), CONFIG.plan)


def play(trial, events, **view):
    trial.admit(arrivals(events))
    clock = max(event["time"] for event in events) + 200
    trial.look(View(clock, clock, **view))
    return trial.rollout.verdict


def later(events, seconds):
    return [e | {"time": e["time"] + seconds, "pair": f"{seconds}/{e['pair']}"} for e in events]


def test_nothing_is_evidence_until_lateness_and_the_latencies_seen_have_passed():
    trial = begin()
    trial.admit(arrivals(pairs(1, new=lambda _: {"latency_s": 100})))
    for seconds, units in ((159, 0), (180, 1)):
        trial.look(view := View(START + seconds, START + 10_000))
        assert trial.decision(view).canary_units == units


def test_a_stop_holds_until_resumed_and_then_only_a_new_cause_or_a_failure_halts():
    trial = begin(deadline=100)
    assert play(trial, pairs(100)) == "stop"
    assert play(trial, later(pairs(100), 1000)) == "stop"
    trial.rollout.override("resume", "more time", "ana", START + 1400)
    assert play(trial, later(pairs(100), 2000)) == "wait"
    assert play(trial, later(pairs(900, new=lambda n: {} if n % 3 else None), 3000)) == "stop"
    assert play(trial, later(pairs(300, new=lambda _: {"good": 0}), 5000)) == "revert"
    actions = [entry.action for entry in trial.rollout.trail]
    assert actions == ["start", "stop", "resume", "stop", "revert"]


def test_a_stopped_rollout_is_not_promoted_and_a_final_one_never_reopens():
    trial = begin()
    trial.rollout.override("stop", "looking into it", "ana", START)
    assert play(trial, pairs(900)) == "stop"
    trial.rollout.override("resume", "it was nothing", "ana", START)
    assert play(trial, later(pairs(1), 2000)) == "promote"
    assert play(trial, later(pairs(900, new=lambda _: {"good": 0}), 3000)) == "promote"
    with pytest.raises(ConflictError, match="final"):
        trial.rollout.override("revert", "too late", "ana", START)


def test_an_observed_revert_moves_no_weight():
    trial = begin(steps=[0.3, 0.5], observe_only=True)
    assert play(trial, pairs(100, new=lambda _: {"good": 0})) == "revert"
    assert trial.rollout.weight == 0.3


def test_it_never_promotes_on_a_stale_view():
    trial = begin()
    assert play(trial, pairs(900), stale=True) == "wait"
    assert play(trial, later(pairs(1), 2000)) == "promote"


@pytest.mark.parametrize("cause", ["loss", "rubric"])
def test_after_lost_events_or_a_changed_rubric_even_a_resume_cannot_promote(cause):
    trial, view = begin(), {"loss": "the log was cut"} if cause == "loss" else {}
    if cause == "rubric":
        trial.admit(OtherRubric("another"))
    assert play(trial, pairs(900), **view) == "stop"
    with pytest.raises(ConflictError, match="restart") if cause == "rubric" else nullcontext():
        trial.rollout.override("resume", "go on", "ana", START)
    verdict = play(trial, later(pairs(900), 2000), **view)
    assert verdict == {"loss": "wait", "rubric": "stop"}[cause]


def test_evidence_adds_up_but_each_step_needs_units_and_must_not_contradict_it():
    for new, verdicts in ((None, ["wait", "promote"]), (lambda n: {"good": n % 2}, ["stop"] * 2)):
        trial = begin(steps=[0.1, 0.5, 1], auto_revert=False)
        assert play(trial, pairs(3000)) == "wait"
        assert (trial.rollout.step, trial.rollout.weight) == (1, 0.5)
        assert [play(trial, later(pairs(150, new=new), at)) for at in (4000, 5000)] == verdicts


def test_a_hold_that_outlasts_its_step_stops_it_and_a_resume_accepts_it():
    def heavy(start):
        events = split(1500, 0.5)
        for event in [e for e in events[::4] if e["variant"] == "new"]:
            event |= {"unit": "anonymous", "good": 0}
        return [event | {"time": event["time"] + start} for event in events]

    trial = Trial(Rollout.begin("r", begin().rollout.spec, config(tolerances=WIDE).plan, START))
    assert play(trial, heavy(0)) == "wait"
    for seconds, verdict in ((2400, "wait"), (4700, "wait"), (4900, "stop")):
        trial.look(View(START + seconds, START + seconds))
        assert trial.rollout.verdict == verdict
    assert trial.rollout.is_halted_for(Kind.HEAVY_UNITS)
    trial.rollout.override("resume", "that is our crawler", "ana", START + 5000)
    trial.look(View(START + 5010, START + 5010))
    assert trial.rollout.verdict == "promote"


def test_a_canary_whose_events_come_too_late_is_stopped_on_split_traffic():
    trial, events = begin(), split(3000, 0.3)
    slow = [e for n, e in enumerate(events) if e["variant"] == "new" and n % 10 == 0]
    assert play(trial, [e for e in events if e not in slow], stale=True) == "wait"
    assert play(trial, slow) == "stop"
    assert trial.rollout.is_halted_for(Kind.LATE)


@pytest.mark.parametrize("events", [pairs(400), split(400, 0.3)])
def test_a_restart_at_every_look_changes_nothing(events):
    steady, restarted, fed = begin(), begin(), []
    for start in range(0, len(events), 50):
        fed.append(pack(arrivals(part := events[start : start + 50])))
        view = View(part[-1]["time"], part[-1]["time"])
        for trial in (steady, restarted):
            trial.admit(arrivals(part))
            trial.look(view)
        restarted = Trial(restarted.rollout, unpack(pack(restarted.state), TrialState))
        restarted.restore(unpack(entry, type(arrivals(part))) for entry in fed)
        assert restarted.decision(view) == steady.decision(view)
    assert steady.decision(view).canary_units > 50


def test_a_backlog_taken_in_parts_loses_no_unit(monkeypatch):
    monkeypatch.setattr(pending, "_ROWS_AT_ONCE", 70)
    trial = begin()
    trial.admit(arrivals(pairs(400, both=lambda n: {"unit": n // 4})))
    trial.look(view := View(START + 1000, START + 1000))
    assert check(trial.decision(view), "good").n_canary == 100


def test_heavy_traffic_is_sampled_by_whole_pairs(monkeypatch):
    monkeypatch.setattr(pending, "MAX_PENDING", 2500)
    trial = begin()
    assert play(trial, pairs(4000)) == "promote"
    decision = trial.decision(View(START, START))
    assert decision.sample == 0.25
    assert decision.canary_units == pytest.approx(1000, rel=0.1)
    assert np.isclose(check(decision, "good").difference, 0)


def test_a_loss_stops_it_again_after_a_resume_and_only_a_restart_is_offered():
    trial = begin()
    assert play(trial, pairs(100), loss="a topic was emptied") == "stop"
    trial.rollout.override("resume", "it looks fine", "ana", START + 400)
    assert play(trial, later(pairs(1200), 1000), loss="a topic was emptied") == "wait"
    assert play(trial, later(pairs(100), 9000), loss="a topic was emptied") == "stop"
    assert trial.rollout.needs_new_attempt
    assert [entry.causes for entry in trial.rollout.trail] == [[], ["loss"], [], ["loss"]]
    assert "restart" in trial.rollout.halt_reason
    assert "resume" not in trial.rollout.halt_reason


def test_the_first_forecast_of_an_overall_check_is_not_that_of_a_slice():
    def needed(slices):
        settings = config(slices=["language"])
        spec = RolloutSpec(name="r", baseline="old", canary="new", steps=[0.5, 1])
        trial = Trial(Rollout.begin("r", spec, settings.plan, START))
        rules = len(settings.plan.rules)
        by_rule = (np.full(rules, value) for value in (0.03, 0.1, 1.0))
        trial.state.pace = Pace(1.0, *by_rule, slices)
        return outlook_of(trial.assess(View(START, START))).canary_units["good", "all"]

    assert needed([0.9, 0.1]) == needed([]) < np.inf
