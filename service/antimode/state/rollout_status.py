"""What is told of a rollout: to the API, the page and the hooks."""

from datetime import datetime

from pydantic import BaseModel

from antimode.guard.decision import Decision, Transition, Verdict
from antimode.guard.rollout import Rollout
from antimode.hooks.message import Message
from antimode.schema import moment

_CHECKS_IN_A_MESSAGE = 50


class RolloutSummary(BaseModel):
    name: str
    attempt: int
    id: str
    baseline: str | None
    canary: str | None
    verdict: Verdict | None
    reason: str
    canary_units: int
    started: datetime
    weight: float | None
    step: int
    steps: list[float | str]
    mirroring: float = 0.0
    """The share of requests to put to the canary as well, unseen."""
    observe_only: bool
    auto_revert: bool = True


class RolloutList(BaseModel):
    rollouts: list[RolloutSummary]


class RolloutStatus(Decision, RolloutSummary):
    mirror: float | None
    deadline: datetime | None
    transitions: list[Transition]
    abandoned: bool
    """Its controller has moved on, and there is nothing left to act on."""
    offline: Decision | None = None


def subject_of(rollout: Rollout) -> str:
    return f"rollout/{rollout.id}"


def summary_of(rollout: Rollout, decision: Decision | None) -> RolloutSummary:
    latest = rollout.trail[-1]
    waiting = decision.reason if decision and decision.verdict == "wait" else latest.reason
    return RolloutSummary(
        name=rollout.spec.name,
        attempt=rollout.attempt,
        id=rollout.id,
        baseline=rollout.spec.baseline,
        canary=rollout.spec.canary,
        verdict=rollout.verdict,
        reason=rollout.halt_reason or waiting,
        canary_units=decision.canary_units if decision else latest.canary_units,
        started=moment(rollout.started),
        weight=rollout.weight,
        step=rollout.step,
        steps=rollout.spec.steps,
        mirroring=rollout.mirroring,
        observe_only=rollout.spec.observe_only,
        auto_revert=rollout.spec.auto_revert,
    )


def message_of(
    rollout: Rollout, decision: Decision, application: str, public_url: str | None
) -> Message | None:
    spec, latest = rollout.spec, rollout.trail[-1]
    event = latest.action
    if rollout.abandoned:
        event = "resume" if rollout.trail[-2].verdict == "stop" else "start"
    if event == "start" or event == "weight":
        return None
    summary = summary_of(rollout, decision).model_copy(update={"reason": latest.reason})
    action = "abandoned" if rollout.abandoned else event
    page = f"rollouts/{spec.name}?attempt={rollout.attempt}"
    checks = [check.model_dump(mode="json") for check in decision.checks[:_CHECKS_IN_A_MESSAGE]]
    return Message(
        # A store that has gone back counts the same numbers again, for other events.
        id=f"{rollout.id}.{rollout.sequence}.{event}".replace(".", "_"),
        event=event,
        subject=subject_of(rollout),
        rollouts=[spec.name],
        time=latest.time,
        title=f"{application}: {action} {spec.canary} (rollout {spec.name})",
        text=latest.reason,
        labels={
            "name": application,
            "rollout": spec.name,
            "attempt": str(rollout.attempt),
            "canary": spec.canary,
        },
        link=public_url and f"{public_url}/{page}",
        data=summary.model_dump(mode="json")
        | {
            "checks": checks,
            "not_covered": decision.not_covered,
            "blamed": decision.blamed,
            "by": latest.by,
        },
        observe_only=spec.observe_only,
    )
