"""Stops a rollout that the service's own trouble leaves unguarded. The guard lifts the stop."""

from datetime import datetime
from typing import NamedTuple

from antimode.guard.decision import Decision
from antimode.guard.rollout import Rollout
from antimode.rollouts.store import Rollouts


class Blindness(NamedTuple):
    """Trouble that keeps the guard from seeing a rollout's events."""

    cause: str
    summary: str
    since: datetime
    loses_events: bool = False


def follow_trouble(
    rollouts: Rollouts, seen: Rollout, trouble: Blindness | None, now: float
) -> None:
    """Call it for each running rollout at every check, with None while the guard can see."""
    if _follow(seen.model_copy(), trouble, now, 0):

        def edit(rollout: Rollout, decision: Decision) -> None:
            if rollout.id == seen.id:
                _follow(rollout, trouble, now, decision.canary_units)

        rollouts.change(seen.spec.name, edit)


def _follow(rollout: Rollout, trouble: Blindness | None, now: float, canary_units: int) -> bool:
    """Whether that has changed the rollout."""
    before = rollout.interruption, rollout.sequence
    if trouble is None:
        rollout.interruption = rollout.interruption and "over"
    elif rollout.interruption and not trouble.loses_events:
        rollout.interruption = "lasting"
    elif (rollout.verdict == "wait" or rollout.interruption) and not _is_overruled(
        rollout, trouble
    ):
        ending = "It goes on by itself once the guard has caught up."
        if trouble.loses_events:
            ending = "Hold its weight until someone resumes or reverts."
        reason = f"Stop {rollout.spec.canary}: the guard cannot see. {trouble.summary} {ending}"
        rollout.record("stop", reason, now, canary_units=canary_units, causes=[trouble.cause])
        rollout.interruption = None if trouble.loses_events else "lasting"
    return (rollout.interruption, rollout.sequence) != before


def _is_overruled(rollout: Rollout, trouble: Blindness) -> bool:
    """A person who has resumed it during this trouble has the last word."""
    resumes = (e.time for e in rollout.trail if e.action == "resume" and e.by != "guard")
    return any(time >= trouble.since for time in resumes)
