"""A rollout whose traffic Argo Rollouts or Flagger moves.

The guard then only reports a pass. The rollout goes on, and can still be reverted, until the
controller has asked to promote.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ValidationError

from antimode.errors import ConflictError, InputError
from antimode.guard.cause import Cause, Kind
from antimode.guard.decision import Action, Decision, Transition, Verdict
from antimode.guard.intake.arms import CANARY
from antimode.guard.rollout import Control, Rollout
from antimode.guard.spec import RolloutSpec
from antimode.guard.verdict import Grounds
from antimode.schema import explain

_LOOKS_A_PASS_LASTS, _GRACE_SECONDS = 2, 3.0
_PATIENCE = 60.0
"""The seconds without a call after which Argo has left: six of the template's intervals."""
_WITHDRAWN = (
    "Revert {1}: the store was restored from a backup, and it may have been reverted since. Send "
    "all traffic back to {0}. To try it again, retry the deploy in {2}."
)


class Answer(BaseModel):
    verdict: Verdict
    """`promote` lets the controller take its next step. It is final only after the last."""
    reason: str


NO_EVIDENCE = Answer(verdict="wait", reason="Wait. There is no evidence on this deploy yet.")


def deploy_spec(namespace: str, name: str, **settings: object) -> RolloutSpec:
    try:
        return RolloutSpec.model_validate({"name": f"{namespace}.{name}", **settings})
    except ValidationError as error:
        raise InputError(explain(error.errors())) from None


@dataclass(frozen=True)
class Deploy:
    """What a controller says it is rolling out."""

    controller: Literal["Argo Rollouts", "Flagger"]
    spec: RolloutSpec
    revision: str
    position: int | None = None
    """The index of the controller's present step, where it tells."""

    def control(self) -> Control:
        return Control(controller=self.controller, revision=self.revision, position=self.position)

    def owns(self, rollout: Rollout) -> bool:
        """Whether this is the deploy for which that attempt began, and not a later one."""
        control, ours, theirs = rollout.control, self.spec, rollout.spec
        return bool(
            control
            and not control.over
            and (control.controller, control.revision) == (self.controller, self.revision)
            and (ours.baseline, ours.canary) == (theirs.baseline, theirs.canary)
            and (theirs.observe_only or not ours.observe_only)
            and (self.position is None or self.position >= (control.position or 0))
        )


@dataclass(frozen=True)
class Call:
    """One call by a controller. Its methods change the rollout, which the caller must store."""

    rollout: Rollout
    decision: Decision
    now: float
    caught_up: bool
    """Nothing that the guard should have seen is waiting for it."""

    @property
    def _control(self) -> Control:
        if not self.rollout.control:
            raise ConflictError(
                f"rollout '{self.rollout.spec.name}' was started by hand; end it first"
            )
        return self.rollout.control

    def verdict(self) -> Answer:
        """The verdict, with no pass."""
        rollout = self.rollout
        if rollout.spec.observe_only:
            return Answer(
                verdict="wait", reason=f"Only observing; the guard says {rollout.verdict}."
            )
        if rollout.withdrawn and not rollout.final:
            # A controller takes traffic away only by ending its deploy, so the attempt ends too.
            self._record("revert", _WITHDRAWN.format(*rollout.spec.arms, self._control.controller))
        return Answer(verdict=rollout.verdict, reason=rollout.reason_given(self.decision))

    def note(self) -> None:
        """The controller is still at this deploy."""
        self._control.called = self._control.awaited is not None

    def arrive(self, weight: float | None, position: int | None = None) -> None:
        """The canary now gets this weight. After a pass or a skipped step, a new step begins."""
        rollout, control = self.rollout, self._control
        if rollout.final:
            return
        if control.pass_taken if position is None else position != control.position:
            control.pass_taken, control.position = False, position
            rollout.begin_step(weight, self.now)
        elif weight not in (None, rollout.weight) and not control.pass_taken:
            rollout.declare_weight(weight, self.now)

    def ask(self, last: bool) -> Answer:
        """May the controller go on? Asking again in the same step changes nothing."""
        rollout, control = self.rollout, self._control
        control.asked_to_promote |= last
        if last and rollout.passing and not rollout.proven:
            # Flagger asks for a further step first, though it has none left to take.
            rollout.passing = control.pass_taken = False
            rollout.declare_weight(rollout.declared_weight, self.now)
            return Answer(verdict="wait", reason="Wait. A promotion needs the whole proof.")
        if rollout.spec.observe_only or rollout.verdict != "wait" or not rollout.passing:
            return self.verdict()
        lasts = _LOOKS_A_PASS_LASTS * rollout.plan.settings.interval + _GRACE_SECONDS
        if not self.caught_up or abs(self.now - (rollout.looked or 0)) > lasts:
            return Answer(verdict="wait", reason="Wait. The guard's last look is out of date.")
        verb = "Promote" if last else "Raise"
        reason = f"{verb} {rollout.spec.canary}. {self.decision.reason}"
        if last:
            self._record("promote", reason)
        elif not control.pass_taken:
            self._record("step", reason)
            control.pass_taken = True
            # Until the controller names its new weight, the old one would look like a wrong split.
            rollout.declare_weight(None, self.now)
        return Answer(verdict="promote", reason=reason)

    def end(self, why: str, promoted: bool = False) -> None:
        """The deploy is over, so no later call may meet this attempt's verdict."""
        rollout = self.rollout
        if rollout.final and not rollout.control:
            return
        self._control.over = True
        if not rollout.final:
            self._record("promote" if promoted else "revert", why)

    def _record(self, action: Action, reason: str) -> None:
        by, units = self._control.controller, self.decision.canary_units
        self.rollout.record(action, reason, self.now, by, units)


def _is_silent(cause: Cause) -> bool:
    return (cause.kind, cause.arm) == (Kind.SILENT, CANARY)


def confirmed(rollout: Rollout, verdict: Verdict, grounds: Grounds, now: float) -> Verdict:
    """A stop for missing traffic waits for Argo's next call, which shows that some was meant.

    Argo says nothing when it goes back to the stable version, or is aborted by hand. The canary
    then falls silent, as a broken one does. But for a broken one Argo goes on asking.
    """
    control = rollout.control
    if not control or control.controller != "Argo Rollouts":
        return verdict
    missing = {
        objection.cause
        for objection in grounds.objections
        if _is_silent(objection.cause) or (objection.stops and objection.cause.kind == Kind.TOO_FEW)
    }
    called = control.called
    if called or not missing or control.awaited is None:
        control.awaited, control.called = now if missing else None, False
    others = grounds.unaccepted(rollout.accepted) - missing
    return "wait" if verdict == "stop" and missing and not (called or others) else verdict


def abandon_if_left(rollout: Rollout, grounds: Grounds, now: float) -> Transition | None:
    control = rollout.control
    if not control or control.awaited is None or now - control.awaited < _PATIENCE:
        return None
    if not any(_is_silent(objection.cause) for objection in grounds.objections):
        return None
    control.over = True
    why = (
        f"Abandoned, because {control.controller} has stopped asking and the canary has no traffic."
    )
    return rollout.record("revert", why, now, control.controller)
