"""Stops a rollout that the service's own trouble leaves unguarded."""

from datetime import datetime
from typing import NamedTuple

from antimode.guard.decision import Decision
from antimode.guard.rollout import Rollout
from antimode.state.rollouts import Rollouts


class Blindness(NamedTuple):
    """Trouble that keeps the guard from seeing a rollout's events."""

    summary: str
    since: datetime
    loses_events: bool = False


def follow_trouble(
    rollouts: Rollouts, seen: Rollout, trouble: Blindness | None, now: float
) -> None:
    """Call it for each running rollout at every check, with None while the guard can see."""
    if trouble is None or seen.verdict != "wait":
        return
    reason = (
        f"Stop {seen.spec.canary}: the guard cannot see. {trouble.summary} "
        "Hold its weight until someone resumes or reverts."
    )

    def stop(rollout: Rollout, decision: Decision) -> None:
        resumes = [entry.time for entry in rollout.trail if entry.action == "resume"]
        # A person who has resumed it during this trouble has the last word.
        is_overruled = bool(resumes) and resumes[-1] >= trouble.since
        if (rollout.id, rollout.verdict) == (seen.id, "wait") and not is_overruled:
            rollout.record("stop", reason, now, canary_units=decision.canary_units)

    rollouts.change(seen.spec.name, stop)
