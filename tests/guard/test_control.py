import numpy as np
import pytest
from scipy import stats
from xxhash import xxh3_64_intdigest

from antimode.config import Config
from antimode.guard.control import Call, Deploy
from antimode.guard.decision import Decision
from antimode.guard.release import Release, split_of
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads, RolloutSpec

PLAN = Config.parse({"rubric": {"good": {"type": "provided"}}}).plan
SPEC = RolloutSpec(name="shop.app", baseline="old", canary="new", weight=0.1)
DEPLOY = Deploy("Argo Rollouts", SPEC, "7", position=2)
UNITS = [f"user-{number}" for number in range(20_000)]


def passing():
    rollout = Rollout.begin("id", SPEC, PLAN, now=0)
    rollout.control, rollout.looked, rollout.passing = DEPLOY.control(), 1000, True
    rollout.proven = True
    return rollout


def call(rollout, now=1001, caught_up=True):
    return Call(rollout, Decision(verdict="wait", reason="Passed."), now, caught_up)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("now", "caught_up", "verdict"),
    [(1015, True, "promote"), (1030, True, "wait"), (900, True, "wait"), (1001, False, "wait")],
)
def test_only_a_fresh_pass_is_honoured(last, now, caught_up, verdict):
    rollout = passing()
    assert call(rollout, now, caught_up).ask(last).verdict == verdict
    assert rollout.final == (last and verdict == "promote")


def test_a_pass_for_a_small_step_is_no_promotion():
    rollout = passing()
    rollout.proven = False
    assert [stage.is_proof for stage in rollout.stages] == [False, True]
    assert call(rollout).ask(last=False).verdict == "promote"
    assert call(rollout).ask(last=True).verdict == "wait"
    call(rollout).arrive(None)
    assert (rollout.step, rollout.weight, rollout.stages[0].is_proof) == (0, 0.1, True)


def test_a_resume_does_not_bring_back_the_pass_from_before_the_stop():
    rollout = passing()
    rollout.override("stop", "why", "me", 1000)
    assert call(rollout).ask(last=True).verdict == "stop"
    rollout.override("resume", "why", "me", 1000)
    assert call(rollout).ask(last=True).verdict == "wait"


def test_a_step_that_a_person_skipped_to_needs_its_own_evidence():
    rollout = passing()
    call(rollout).arrive(0.25, position=4)
    assert (call(rollout).ask(last=False).verdict, rollout.weight) == ("wait", 0.25)


def test_an_observed_verdict_is_never_the_answer():
    rollout = passing()
    rollout.spec = SPEC.model_copy(update={"observe_only": True})
    assert call(rollout).ask(last=True).verdict == "wait"
    rollout.record("revert", "why", 1000)
    assert call(rollout).verdict().verdict == "wait"


def test_an_attempt_belongs_to_one_deploy():
    rollout = passing()
    others = [
        Deploy("Argo Rollouts", SPEC, "8", 2),
        Deploy("Argo Rollouts", SPEC, "7", 1),
        Deploy("Argo Rollouts", SPEC.model_copy(update={"canary": "newer"}), "7", 2),
        Deploy("Flagger", SPEC, "7"),
    ]
    assert DEPLOY.owns(rollout) and not any(other.owns(rollout) for other in others)
    call(rollout).end("why")
    assert not DEPLOY.owns(rollout)


def on_canary(identity, weight):
    rollout = Rollout.begin(identity, SPEC.model_copy(update={"weight": weight}), PLAN, now=0)
    flag = split_of(rollout, Payloads(), Release(), rollout.started)
    return np.array([flag.arm_of(unit, []) == "new" for unit in UNITS])


def test_the_canary_gets_its_weight_and_keeps_its_units():
    low, high = on_canary("id", 0.1), on_canary("id", 0.5)
    assert stats.binomtest(low.sum(), len(UNITS), 0.1).pvalue > 0.001
    assert high[low].all() and not on_canary("id", None).any()


def test_arms_follow_neither_an_earlier_attempt_nor_the_guards_hash():
    arms = on_canary("id", 0.5)
    hashes = np.array([xxh3_64_intdigest(unit.encode()) for unit in UNITS], np.uint64)
    for other in (on_canary("earlier", 0.5), hashes >> np.uint64(63), hashes >> np.uint64(31) & 1):
        assert stats.pearsonr(arms * 1.0, other * 1.0).pvalue > 0.001
