"""What is told of a rollout: to the API, the page and the hooks."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel

from antimode.guard.decision import Action, Decision, Transition, Verdict
from antimode.guard.release import Release
from antimode.guard.rollout import Rollout
from antimode.hooks.message import Event, Message
from antimode.schema import moment

_CHECKS_IN_A_MESSAGE = 50
_END_A_WITHDRAWAL = "resume", "restart", "promote", "revert"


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
    excepted: list[str] = []
    interrupted: bool = False
    """It is stopped only for the service's own trouble, and will go on by itself."""
    rolled_back: bool = False

    @property
    def arms(self) -> str:
        return f"Attempt {self.attempt}, {self.canary} against {self.baseline}."

    @property
    def label(self) -> str:
        """Its verdict for a person, who must not take an observed one for one that was acted on."""
        if self.observe_only and self.verdict != "wait":
            return f"would {self.verdict}"
        if self.rolled_back:
            return "rolled back"
        return "paused" if self.interrupted else self.verdict or "wait"


class Live(BaseModel):
    """What a name's users get between rollouts."""

    variant: str
    config: dict[str, Any]
    rollback_to: str | None
    promoted_in: int | None
    """The attempt whose promotion a rollback would undo."""

    @classmethod
    def of(cls, release: Release) -> Self | None:
        live, promotion = release.live, release.promotion
        if live is None:
            return None
        return cls(
            variant=live.variant,
            config=live.config,
            rollback_to=promotion.replaced.variant if promotion else None,
            promoted_in=promotion.attempt if promotion else None,
        )


class Forgotten(BaseModel):
    name: str
    live: None = None


class RolloutList(BaseModel):
    rollouts: list[RolloutSummary]
    live: dict[str, Live] = {}
    """By name, also where no attempt is kept any more."""


class RolloutStatus(Decision, RolloutSummary):
    mirror: float | None
    deadline: datetime | None
    transitions: list[Transition]
    abandoned: bool
    """Its controller has moved on, and there is nothing left to act on."""
    offline: Decision | None = None
    live: Live | None = None
    needs_new_attempt: bool = False
    """It is stopped, and no further evidence could promote it."""


def subject_of(rollout: Rollout) -> str:
    return f"rollout/{rollout.id}"


def summary_of(rollout: Rollout, decision: Decision | None) -> RolloutSummary:
    latest = rollout.trail[-1]
    return RolloutSummary(
        name=rollout.spec.name,
        attempt=rollout.attempt,
        id=rollout.id,
        baseline=rollout.spec.baseline,
        canary=rollout.spec.canary,
        verdict=rollout.verdict,
        reason=rollout.reason_given(decision),
        canary_units=decision.canary_units if decision else latest.canary_units,
        started=moment(rollout.started),
        weight=rollout.weight,
        step=rollout.step,
        steps=rollout.spec.steps,
        mirroring=rollout.mirroring,
        observe_only=rollout.spec.observe_only,
        auto_revert=rollout.spec.auto_revert,
        excepted=rollout.spec.excepted,
        interrupted=rollout.interruption is not None,
        rolled_back=rollout.rolled_back,
    )


def event_of(action: Action) -> Event | None:
    """What hooks hear last of such an entry in a trail, if anything."""
    if action == "start" or action == "weight" or action == "forget" or action == "note":
        return None
    if action == "withdraw":
        return "stop"
    # A hook that undoes a deploy must hear of a rollback too.
    return "revert" if action == "rollback" else action


def events_of(rollout: Rollout) -> list[Event]:
    """What hooks hear of the last entry in its trail."""
    action = rollout.trail[-1].action
    event = event_of(action)
    if event == "revert" and rollout.abandoned:
        return ["resume"] if rollout.trail[-2].verdict == "stop" else []
    if action == "withdraw" and rollout.hooks_move_traffic:
        # A hook takes traffic away only on a revert.
        return ["revert", "stop"]
    return [event] if event else []


def message_of(
    event: Event, rollout: Rollout, decision: Decision, application: str, public_url: str | None
) -> Message:
    """It tells of the last entry in the trail."""
    spec, latest = rollout.spec, rollout.trail[-1]
    summary = summary_of(rollout, decision).model_copy(update={"reason": latest.reason})
    action: str = "abandoned" if rollout.abandoned else latest.action
    if rollout.superseded:
        summary.weight, action = rollout.weights[-1][1], "restart"
    if event == "revert":
        summary.verdict = "revert"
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
            "action": action,
        },
        observe_only=spec.observe_only,
        ends_withdrawal=rollout.was_withdrawn
        and action in _END_A_WITHDRAWAL
        and not spec.observe_only,
    )
