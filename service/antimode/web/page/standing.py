"""Where one attempt stands, in the terms that its view needs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from antimode.guard.cause import Kind
from antimode.guard.decision import Decision, Transition
from antimode.guard.ramp import RampStep
from antimode.guard.rollout import Rollout
from antimode.hooks.message import Event
from antimode.rollouts.status import Live, event_of
from antimode.schema import format_duration
from antimode.web.page.words import percent

_HERE = {"wait": "now", "stop": "stopped here", "revert": "reverted here"}


class Step(NamedTuple):
    name: str
    place: Literal["done", "here", "ahead"]
    note: str


def name_of(step: RampStep) -> str:
    return step.audience or ("shadow" if step.is_shadow else percent(step.weight))


@dataclass(frozen=True)
class Standing:
    rollout: Rollout
    decision: Decision
    latest: int
    """The number of its name's latest attempt."""
    live: Live | None = None
    flag_is_read: bool = False
    """An application has asked for this name's flag."""

    @property
    def override(self) -> Transition | None:
        """The entry that led to the present verdict, where that was not the evidence."""
        rollout, cause = self.rollout, self.rollout.cause
        return None if cause is None or _is_on_evidence(rollout, cause) else cause

    @property
    def announced(self) -> Event | None:
        """What hooks were last told."""
        events = (event_of(entry.action) for entry in reversed(self.rollout.trail))
        latest = next(filter(None, events), None)
        # They hear of an abandoned attempt only if that lifts a stop.
        return "resume" if self.rollout.abandoned else latest

    @property
    def has_passed(self) -> bool:
        return bool(self.decision.progress and self.decision.progress.passed)

    @property
    def has_failed(self) -> bool:
        """The guard would have reverted it, had it been allowed to."""
        return self.rollout.is_halted_for(Kind.FAILED, Kind.GATE_BROKEN)

    @property
    def was_unseen(self) -> bool:
        """No user has had an answer from the canary."""
        rollout = self.rollout
        had_share = any(weight != 0 for _, weight in rollout.weights)
        return not (had_share or rollout.audiences or self._promotion)

    @property
    def awaits_canary(self) -> bool:
        """No event of the canary has come for this attempt."""
        events = self.decision.canary_events
        others = ("before_start", "other_rollout")
        return bool(events and events.received == sum(events.set_aside.get(c, 0) for c in others))

    @property
    def _promotion(self) -> Transition | None:
        return next((entry for entry in self.rollout.trail if entry.action == "promote"), None)

    def steps(self) -> list[Step]:
        rollout, promotion, steps = self.rollout, self._promotion, []
        passed = rollout.step
        if promotion and _is_on_evidence(rollout, promotion):
            # An observed rollout ends with its shadow step, whatever steps follow.
            ends_unseen = rollout.in_shadow and rollout.spec.observe_only
            passed = 1 if ends_unseen else len(rollout.spec.steps)
        here = "promoted here" if promotion else _HERE[rollout.verdict]
        if rollout.spec.observe_only and rollout.verdict != "wait":
            here = f"would have {here}"
        for number, step in enumerate(rollout.spec.ramp):
            lasts = f", at least {format_duration(step.least)}" if step.least else ""
            if step.is_shadow and rollout.mirroring:
                lasts += f", mirroring {percent(rollout.mirroring)}"
            if number < passed:
                steps.append(Step(name_of(step), "done", "passed"))
            elif number == rollout.step:
                steps.append(Step(name_of(step), "here", here + lasts))
            else:
                note = "not reached" if rollout.final else f"to come{lasts}"
                steps.append(Step(name_of(step), "ahead", note))
        return steps


def _is_on_evidence(rollout: Rollout, entry: Transition) -> bool:
    """No person can sign as the guard. A controller signs the promotion that the proof allowed."""
    by_controller = rollout.control is not None and entry.by == rollout.control.controller
    return entry.by == "guard" or (by_controller and entry.action == "promote" and rollout.proven)
