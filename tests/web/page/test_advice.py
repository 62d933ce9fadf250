"""What the page advises and offers, for each state that an attempt can be in."""

import pytest

from antimode.config import Config
from antimode.guard.cause import Cause, Kind
from antimode.guard.decision import Accounts, Decision, StepProgress
from antimode.guard.rollout import Control, Rollout
from antimode.guard.spec import RolloutSpec
from antimode.rollouts.status import Live, summary_of
from antimode.web.page.advice import advice_for, offers_for
from antimode.web.page.deliveries import Told
from antimode.web.page.standing import Standing
from tests.web.page.support import CONFIG

PLAN = Config.parse(CONFIG).plan
SHADOW, STAFF = ["shadow", "50%", "100%"], ["plan=staff", "50%", "100%"]
ARGO = Control(controller="Argo Rollouts", revision="a")
RUNNING, STOPPED = "stop revert promote", "resume revert promote"


def standing(trail="", by="guard", cause=None, received=9, passed=False, live=None, **more):
    """`more` are fields of the spec, of the rollout or of the standing."""
    given = {key: more.pop(key) for key in [*more] if key in RolloutSpec.model_fields}
    spec = RolloutSpec(name="r", baseline="old", canary="new", **{"steps": ["50%", 1]} | given)
    rollout = Rollout.begin("r.1", spec, PLAN, 0)
    for action in trail.split():
        if action == "step":
            rollout.begin_step(rollout.next_step.weight, 1)
        rollout.record(action, "why", 1, by)
    rollout.causes = [Cause(cause)] if cause else []
    for key in more.keys() & Rollout.model_fields.keys():
        setattr(rollout, key, more.pop(key))
    decision = Decision(
        verdict=rollout.verdict,
        reason="",
        canary_events=Accounts(received=received, evidence=received, waiting=0, set_aside={}),
        progress=StepProgress(units=0, min_units=0, seconds=0, min_seconds=0, passed=passed),
    )
    live = live and Live(variant=live, config={}, rollback_to=None, promoted_in=None)
    return Standing(rollout, decision, **{"latest": 1, "live": live} | more)


ADVICE = [
    (standing(), "Keep traffic flowing: The guard decides by itself", RUNNING),
    (standing(auto_revert=False), "On harm it only stops", RUNNING),
    (standing(observe_only=True), "Keep traffic flowing: This rollout only observes", RUNNING),
    (standing(received=0), "Check that new is deployed: The guard is waiting", RUNNING),
    (standing(received=0, steps=SHADOW), "mirror=True", RUNNING),
    (standing(received=0, steps=STAFF), "Check that new is deployed", RUNNING),
    (standing(received=0, steps=[]), "Send new traffic", RUNNING),
    (standing("stop", cause=Kind.WORSE), "Resume or revert: No hook delivery", STOPPED),
    (standing("stop", flag_is_read=True), "follows by itself", STOPPED),
    (standing("stop", control=ARGO), "Argo Rollouts acts on it", STOPPED),
    (standing("stop", interruption="lasting"), "Wait: The stop lifts", f"resume {RUNNING}"),
    (standing("stop", cause=Kind.RUBRIC), "Restart or revert", "restart revert promote"),
    (standing("stop", cause=Kind.LOSS), "Restart or revert", f"restart {STOPPED}"),
    (standing("stop resume", cause=Kind.LOSS), "Restart or revert", f"restart {RUNNING}"),
    (standing("stop", cause=Kind.FAILED, auto_revert=False), "Revert or promote", STOPPED),
    (standing("stop resume", cause=Kind.FAILED), "neither promote nor revert", RUNNING),
    (standing("stop resume", cause=Kind.GATE_BROKEN), "neither promote nor revert", RUNNING),
    (standing("revert"), "Go back to old", ""),
    (standing("revert", steps=[]), "Go back to old", ""),
    (standing("revert", steps=STAFF), "Go back to old", ""),
    (standing("revert", steps=SHADOW), "Fix new: No user saw it", ""),
    (standing("revert", steps=[], weight=0, mirror=1), "No user saw it", ""),
    (standing("step revert", steps=SHADOW), "Go back to old", ""),
    (standing("revert note", steps=SHADOW, live="older"), "Go back to older", ""),
    (standing("revert", forced=True), "Go back to the application's default", ""),
    (standing("revert", observe_only=True), "Decide for yourself", ""),
    (standing("revert", superseded=True, latest=2), "Nothing here: Attempt 2", ""),
    (standing("revert", control=ARGO.model_copy(update={"over": True})), "Nothing: The", ""),
    (standing("promote"), "Move to new", ""),
    (standing("promote", latest=3), "Nothing here: Attempt 3", ""),
    (standing("promote rollback", steps=SHADOW, live="old"), "Go back to old", ""),
    (standing("promote forget"), "Nothing: The application's default", ""),
]


@pytest.mark.parametrize(("given", "advice", "buttons"), ADVICE)
def test_advice_and_buttons_follow_the_state(given, advice, buttons):
    assert advice in ": ".join(advice_for(given, Told([], [], [])))
    assert [offer.action for offer in offers_for(given)] == buttons.split()


@pytest.mark.parametrize(
    ("given", "follows"),
    [
        (standing("stop"), "does not pass this step yet. As soon as it does: new is promoted"),
        (standing("stop", passed=True), "at once: new is promoted and gets all traffic."),
        (standing("stop", passed=True, excepted=["plan=big"]), "(also that of plan=big)"),
        (standing("stop", passed=True, steps=SHADOW), "at once: new goes to 50%"),
        (standing("stop", passed=True, steps=["shadow", *STAFF]), "new goes to plan=staff"),
        (standing("stop", passed=True, control=ARGO), "at once: Argo Rollouts may"),
        (standing("stop", passed=True, observe_only=True), "nothing acts on it"),
        (standing("stop", cause=Kind.WORSE), "grounds for the stop are accepted"),
        (standing("stop", cause=Kind.FAILED), "until a person reverts or promotes it"),
        (standing("stop", cause=Kind.LOSS), "will never promote it"),
    ],
)
def test_a_resume_says_what_will_follow(given, follows):
    assert follows in dict(offers_for(given))["resume"]


@pytest.mark.parametrize(
    ("given", "label", "override", "announced", "first_step"),
    [
        (standing(), "wait", None, None, "now"),
        (standing("stop resume"), "wait", None, "resume", "now"),
        (standing("stop", interruption="over"), "paused", None, "stop", "stopped here"),
        (standing("promote"), "promote", None, "promote", "passed"),
        (standing("promote forget", by="ann"), "promote", "promote", "promote", "promoted here"),
        (standing("promote rollback", "ann"), "rolled back", "rollback", "revert", "promoted here"),
        (standing("revert note", by="ann"), "revert", "revert", "revert", "reverted here"),
        (
            standing("revert", observe_only=True),
            *("would revert", None, "revert", "would have reverted here"),
        ),
        (
            standing("promote", by=ARGO.controller, control=ARGO, proven=True),
            *("promote", None, "promote", "passed"),
        ),
        (
            standing("promote", by=ARGO.controller, control=ARGO),
            *("promote", "promote", "promote", "promoted here"),
        ),
    ],
)
def test_a_trail_is_read_by_its_values(given, label, override, announced, first_step):
    assert summary_of(given.rollout, None).label == label
    assert (given.override and given.override.action) == override
    assert (given.announced, given.steps()[0].note) == (announced, first_step)


@pytest.mark.parametrize(
    ("given", "places"),
    [
        (standing("step promote", steps=SHADOW), "done done done"),
        (standing("step promote", "ann", steps=SHADOW), "done here ahead"),
        (standing("promote", steps=["shadow", "100%"]), "done done"),
        (standing("promote", steps=SHADOW, observe_only=True), "done ahead ahead"),
    ],
)
def test_a_promotion_passes_only_the_steps_that_the_evidence_did(given, places):
    assert [step.place for step in given.steps()] == places.split()
