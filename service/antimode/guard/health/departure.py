"""Argo Rollouts says nothing when it goes back to the stable version, or is aborted by hand.

The canary then falls silent, as a broken one does. But for a broken one Argo goes on asking.
"""

from antimode.guard.cause import Cause, Kind
from antimode.guard.decision import Transition, Verdict
from antimode.guard.intake.arms import CANARY
from antimode.guard.rollout import Rollout
from antimode.guard.verdict import Grounds

_PATIENCE = 60.0
"""Six of the template's intervals."""


def _is_silent(cause: Cause) -> bool:
    return (cause.kind, cause.arm) == (Kind.SILENT, CANARY)


def confirmed(rollout: Rollout, verdict: Verdict, grounds: Grounds, now: float) -> Verdict:
    """A stop for missing traffic waits for Argo's next call, which shows that some was meant."""
    control = rollout.control
    if not control or control.controller != "Argo Rollouts":
        return verdict
    missing = {
        concern.cause
        for concern in grounds.concerns
        if _is_silent(concern.cause) or (concern.shown and concern.cause.kind == Kind.TOO_FEW)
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
    if not any(_is_silent(concern.cause) for concern in grounds.concerns):
        return None
    control.over = True
    why = (
        f"Abandoned, because {control.controller} has stopped asking and the canary has no traffic."
    )
    return rollout.record("revert", why, now, control.controller)
