"""An attempt's life: where it stands, and who may change that."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from antimode.errors import ConflictError, InputError
from antimode.guard.cause import FINAL, Cause, Kind
from antimode.guard.decision import Action, Check, Decision, Transition, Verdict
from antimode.guard.plan import Plan
from antimode.guard.ramp import HALF, RampStep, Stage, stages_of
from antimode.guard.spec import RolloutSpec
from antimode.schema import format_duration, moment
from antimode.stats.arrays import Flags, Floats

Override = Literal["stop", "resume", "revert", "promote"]
_VERDICT_AFTER: dict[Action, Verdict] = {
    "stop": "stop",
    "withdraw": "stop",
    "resume": "wait",
    "revert": "revert",
    "promote": "promote",
    "rollback": "revert",
}
_AFTER_THE_END = "rollback", "forget", "note"
_MAX_TRAIL = 200


class Control(BaseModel):
    """Where a deploy stands with the controller that moves its traffic."""

    controller: str
    revision: str
    position: int | None = None
    pass_taken: bool = False
    """The controller was told of this step's pass, which must not buy a second step."""
    asked_to_promote: bool = False
    over: bool = False
    """The controller has finished with it, or has begun another deploy."""
    awaited: float | None = None
    """Since when the guard has waited for a call, because the canary's traffic is missing."""
    called: bool = False


class Rollout(BaseModel):
    """One attempt. Its id is never used again, so it can never meet another's evidence."""

    model_config = ConfigDict(extra="allow")

    id: str
    attempt: int
    spec: RolloutSpec
    plan: Plan
    started: float
    verdict: Verdict = "wait"
    step: int = 0
    step_started: float
    weights: list[tuple[float, float | None]]
    """Each declared weight, and since when."""
    rises: list[float] = []
    """When the weight rose or a step began. Users may then have changed arms."""
    sample: float = 1.0
    causes: list[Cause] = []
    """The grounds for a stop that the last look found."""
    accepted: list[Cause] = []
    """Grounds on which a person has already resumed."""
    trail: list[Transition] = []
    sequence: int = 0
    control: Control | None = None
    looked: float | None = None
    passing: bool = False
    """The last look found this step passed, and left the next move to the controller."""
    proven: bool = False
    """A live step has given the whole proof, which no later one needs to give again."""
    held_since: float | None = None
    """Since when nothing but a hold has kept this step from passing."""
    superseded: bool = False
    """It was ended to make way for a new attempt."""
    forced: bool = False
    """Its baseline is not what was being served."""
    inherited: list[str] = []
    """The audiences that had the canary in the attempt that this one restarts."""
    withheld: dict[str, str] = {}
    """By placeholder: the audiences that may name a person. All else here has the placeholder."""
    erased: list[str] = []
    """The placeholders of people who have been erased. Only a flag that is served keeps them."""
    interruption: Literal["lasting", "over"] | None = None
    """It is stopped only for the service's own trouble, and the guard will lift that stop."""
    outages: list[tuple[float, float]] = []
    """From when to when the service may have been down, so that no flag could be read."""

    @classmethod
    def begin(
        cls, identity: str, spec: RolloutSpec, plan: Plan, now: float, attempt: int = 1
    ) -> Self:
        weight = spec.ramp[0].weight if spec.steps else spec.weight
        rollout = cls(
            id=identity,
            attempt=attempt,
            spec=spec,
            plan=plan.with_tolerances(spec.tolerances) if spec.tolerances else plan,
            started=now,
            step_started=now,
            weights=[(now, weight)],
        )
        if rollout.deadline is not None and rollout.deadline <= now:
            raise InputError("deadline: that time has already passed")
        reason = f"Comparing {spec.canary} with {spec.baseline}."
        least = sum(stage.least for stage in rollout.stages)
        if rollout.deadline is not None and rollout.deadline <= now + least:
            reason += (
                " Warning: the deadline will stop it before it can be promoted, since "
                f"its steps make it last at least {format_duration(least)}."
            )
        rollout.record("start", reason, now, by="user")
        return rollout

    @property
    def final(self) -> bool:
        return self.verdict in ("revert", "promote")

    @property
    def last_changed(self) -> float:
        entries = (e for e in reversed(self.trail) if e.action not in ("forget", "note"))
        return next(entries, self.trail[0]).time.timestamp()

    @property
    def cause(self) -> Transition | None:
        """The entry that led to the present verdict, unless that is `wait`."""
        causing = (e for e in reversed(self.trail) if _VERDICT_AFTER.get(e.action) == self.verdict)
        return next(causing, None) if self.verdict != "wait" else None

    @property
    def halt_reason(self) -> str | None:
        return cause.reason if (cause := self.cause) else None

    def reason_given(self, last_look: Decision | None) -> str:
        """For its present verdict. A person may have overridden that of the last look."""
        waiting = last_look if last_look and last_look.verdict == "wait" else self.trail[-1]
        return self.halt_reason or waiting.reason

    @property
    def rolled_back(self) -> bool:
        return any(entry.action == "rollback" for entry in self.trail)

    @property
    def withdrawn(self) -> bool:
        """It came back from a backup, so its canary gets no traffic until a person resumes it."""
        return _is_withdrawn(self.trail)

    @property
    def restored(self) -> str:
        """Differs with each restore, so a revert that a client saw before it no longer binds."""
        times = [entry.time.timestamp() for entry in self.trail if entry.action == "withdraw"]
        return f"@{times[-1]}" if times else ""

    @property
    def was_withdrawn(self) -> bool:
        """Before the last entry in its trail."""
        return _is_withdrawn(self.trail[:-1])

    @property
    def hooks_move_traffic(self) -> bool:
        return not (self.control or self.spec.observe_only)

    @property
    def splits(self) -> bool:
        """The flag follows its weight. Nothing acts on an observed verdict, not even the flag."""
        return not self.final or (
            self.spec.observe_only and self.trail[-1].action not in _AFTER_THE_END
        )

    @property
    def abandoned(self) -> bool:
        """It was reverted because something replaced it, so nobody should act on the revert."""
        moved_on = self.control is not None and self.control.over
        return self.verdict == "revert" and (moved_on or self.superseded) and not self.rolled_back

    @property
    def needs_new_attempt(self) -> bool:
        """It is stopped, and no further evidence could promote it."""
        return self.verdict == "stop" and self.is_halted_for(*FINAL)

    @property
    def can_restart(self) -> bool:
        """Also after a resume, if no further evidence could promote it."""
        return self.verdict == "stop" or (not self.final and self.is_halted_for(*FINAL))

    def is_halted_for(self, *kinds: Kind) -> bool:
        return any(cause.kind in kinds for cause in self.causes)

    @property
    def remainder(self) -> RolloutSpec:
        """What is left to do, from the weight that the canary has now."""
        if self.spec.steps:
            steps = self.spec.steps[min(self.step, len(self.spec.guarded_steps) - 1) :]
            return self.spec.model_copy(update={"steps": steps, "weight": None})
        return self.spec.model_copy(update={"weight": self.weights[-1][1]})

    @property
    def waits_for_controller(self) -> bool:
        """An observed rollout does not, and ends at its first pass: no controller will ask it."""
        return self.control is not None and not self.spec.observe_only

    @property
    def weight(self) -> float | None:
        """The share of units that the canary should be getting now."""
        if self.final and not self.spec.observe_only:
            return float(self.verdict == "promote")
        return 0.0 if self.withdrawn else self.weights[-1][1]

    @property
    def in_shadow(self) -> bool:
        return self.spec.has_shadow and not self.step

    def step_began(self, number: int) -> float:
        """Infinite until it has. Up to the first share, nothing but a step begins an epoch."""
        return self.epochs[number] if number < len(self.epochs) else math.inf

    def was_in_shadow(self, time: float) -> bool:
        return self.spec.has_shadow and time < self.step_began(1)

    @property
    def audiences(self) -> list[str]:
        """The audiences that have the canary. Once given it, an audience keeps it."""
        reached = self.spec.ramp[: self.step + 1]
        return [*dict.fromkeys([*self.inherited, *(s.audience for s in reached if s.audience)])]

    @property
    def named_audiences(self) -> list[str]:
        """In the clear, as requests are matched with them."""
        return self.in_clear([*self.inherited, *self.spec.invited, *self.spec.excepted])

    def in_clear(self, audiences: Iterable[str]) -> list[str]:
        return [self.withheld.get(audience, audience) for audience in audiences]

    def drop_erased(self) -> None:
        """Call it once its flag is served no more."""
        self.withheld, self.erased = self.readable, []

    @property
    def readable(self) -> dict[str, str]:
        """The withheld audiences that a reviewer may see."""
        return {name: value for name, value in self.withheld.items() if name not in self.erased}

    @property
    def split_since(self) -> float:
        """When the first step with a share began. Infinite until then."""
        return self.step_began(self.spec.unsplit_steps)

    def in_audience_step(self, times: Floats) -> Flags:
        began = self.step_began(1 if self.spec.has_shadow else 0)
        return (times >= began) & (times < self.split_since)

    def near_outage(self, began: Floats) -> Flags:
        """Whether an outage may have met the first window of units that began at these times."""
        start, end = np.reshape(self.outages, (-1, 2)).T[..., None]
        settings = self.plan.settings
        near = (began >= start - settings.unit_window) & (began <= end + settings.interval)
        return np.asarray(near.any(axis=0))

    def note_outage(self, now: float) -> None:
        """Records the time since its last look as an outage."""
        if self.looked is not None:
            self.outages = [*self.outages, (self.looked, now)][-_MAX_TRAIL:]

    @property
    def mirroring(self) -> float:
        """The share of requests that the application should now also put to the canary, unseen."""
        if self.final or self.withdrawn:
            return 0.0
        if self.spec.has_shadow:
            return (self.spec.mirror or 1.0) if self.in_shadow else 0.0
        return 0.0 if self.weight else self.spec.mirror or 0.0

    @property
    def epochs(self) -> list[float]:
        """Each unit is followed anew from its first visit after each of these times."""
        return [self.started, *self.rises]

    @property
    def deadline(self) -> float | None:
        deadline = self.spec.deadline
        if isinstance(deadline, int | float):
            return self.started + deadline
        return deadline.timestamp() if deadline else None

    @property
    def next_step(self) -> RampStep | None:
        """None in the last step, where a pass promotes."""
        ahead = self.spec.guarded_steps[self.step + 1 :]
        # Nothing acts on an observed pass, so no user would ever see the canary.
        unseen = self.in_shadow and self.spec.observe_only
        return ahead[0] if ahead and not unseen else None

    @property
    def declared_weight(self) -> float | None:
        """The last weight that was known, since a controller has none between two steps."""
        return next((weight for _, weight in reversed(self.weights) if weight is not None), None)

    def weights_at(self, times: Floats) -> Floats:
        """The declared weights. NaN with none, or while the router may be behind or cut off."""
        since, weight = np.array(self.weights, dtype=float).T
        current = np.maximum(np.searchsorted(since, times, side="right") - 1, 0)
        caught_up = times >= since[current] + self.plan.settings.lateness * (current > 0)
        return np.where(caught_up & ~self.near_outage(times), weight[current], np.nan)

    @property
    def corrections(self) -> int:
        """How often a person has declared the weight."""
        return sum(entry.action == "weight" for entry in self.trail)

    @property
    def stages(self) -> list[Stage]:
        """The present step, and those still to come."""
        steps = self.spec.guarded_steps[self.step :][: None if self.next_step else 1]
        if not steps:
            steps = [RampStep(self.declared_weight or 0.0, None)]
            # A controller does not say where it goes next, so it is cleared for half.
            early = self.control and not self.control.asked_to_promote and steps[0].weight < HALF
            if early and self.waits_for_controller:
                steps.append(RampStep(HALF, None))
        return stages_of(steps, self.plan.settings, self.spec.has_shadow, self.proven)

    def record(
        self,
        action: Action,
        reason: str,
        now: float,
        by: str = "guard",
        canary_units: int = 0,
        checks: Sequence[Check] = (),
        causes: Sequence[str] = (),
    ) -> Transition:
        if action not in _AFTER_THE_END:
            self.must_be_running()
        if action in _VERDICT_AFTER:
            self.verdict, self.interruption = _VERDICT_AFTER[action], None
        self.passing &= self.verdict == "wait"
        transition = Transition(
            action=action,
            verdict=self.verdict,
            time=moment(now),
            reason=reason,
            by=by,
            canary_units=canary_units,
            checks=list(checks),
            causes=list(causes),
        )
        self.trail = [*self.trail, transition][-_MAX_TRAIL:]
        self.sequence += 1
        return transition

    def override(
        self, action: Override, reason: str, by: str, now: float, canary_units: int = 0
    ) -> Transition:
        self.must_be_running()
        if action == "resume" and self.verdict != "stop":
            raise ConflictError(f"rollout '{self.spec.name}' is not stopped")
        if action == "stop" and self.verdict == "stop" and not self.interruption:
            raise ConflictError(f"rollout '{self.spec.name}' is already stopped")
        if action == "resume" and self.is_halted_for(Kind.RUBRIC):
            raise ConflictError(
                f"what rollout '{self.spec.name}' checks has changed, so new events are no "
                f"evidence for it; `antimode rollout restart {self.spec.name}` starts a new attempt"
            )
        if action == "resume":
            self.accepted, self.held_since = sorted({*self.accepted, *self.causes}), None
        sentence = f"{action.capitalize()} by {by}: {reason}"
        if self.spec.observe_only and self.weight and action in ("revert", "promote"):
            sentence += (
                f" (It only observes, so no user moves. `antimode rollout forget {self.spec.name}` "
                "ends the flag's split.)"
            )
        return self.record(action, sentence, now, by, canary_units)

    def declare_weight(self, weight: float | None, now: float) -> None:
        self.must_be_running()
        before = self.declared_weight
        if weight is not None and before is not None and weight > before:
            self._note_rise(now)
        self.weights = [*self.weights, (now, weight)][-_MAX_TRAIL:]

    def begin_step(self, weight: float | None, now: float) -> None:
        """The evidence so far is kept, but the step's time and its holds begin anew."""
        self.declare_weight(weight, now)
        self._note_rise(now)
        self.step, self.step_started, self.passing = self.step + 1, now, False
        self.held_since = None

    def _note_rise(self, now: float) -> None:
        self.rises = sorted({*self.rises, now})[-_MAX_TRAIL:]

    def must_be_running(self) -> None:
        if self.final:
            name, ways = self.spec.name, []
            if self.verdict == "promote" and not self.spec.observe_only:
                ways.append(f"`antimode rollout rollback {name}` undoes a promotion")
            if self.splits and not self.control:
                ways.append(f"`antimode rollout forget {name}` ends its split")
            advice = ", or ".join([*ways, "start it again for a new attempt"])
            raise ConflictError(
                f"rollout '{name}' ended in {self.verdict}, which is final; {advice}"
            )


def _is_withdrawn(trail: Sequence[Transition]) -> bool:
    actions = (e.action for e in reversed(trail) if e.action in ("withdraw", "resume"))
    return next(actions, None) == "withdraw"
