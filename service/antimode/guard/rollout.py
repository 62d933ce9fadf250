"""A rollout's life: what was asked for, where it stands, and who may change that."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from antimode.errors import ConflictError, InputError
from antimode.events.values import read_label
from antimode.guard.cause import FINAL, Cause, Kind
from antimode.guard.config import Share, Tolerance
from antimode.guard.decision import Action, Check, Transition, Verdict
from antimode.guard.plan import Plan
from antimode.guard.ramp import HALF, RampStep, Stage, WrittenStep, read_step, stages_of
from antimode.schema import PLAIN_NAME, STORED, PositiveDuration, Section, format_duration, moment
from antimode.stats.arrays import Floats

Override = Literal["stop", "resume", "revert", "promote"]
Name = Annotated[str, Field(max_length=200), PLAIN_NAME]
_VERDICT_AFTER: dict[Action, Verdict] = {
    "stop": "stop",
    "resume": "wait",
    "revert": "revert",
    "promote": "promote",
}
_MAX_TRAIL = 200


def _as_in_events(name: str, info: ValidationInfo) -> str:
    """Or the rollout would wait for a variant that can never come."""
    if info.context == STORED:
        return name
    if not (read := read_label(name)):
        raise ValueError("expected the variant's name, as its events give it")
    if read != name.strip():
        raise ValueError("an event's variant cannot hold line breaks or control characters")
    return read


Variant = Annotated[str, AfterValidator(_as_in_events)]


class RolloutSpec(Section):
    name: Name
    baseline: Variant
    canary: Variant
    weight: Share | None = None
    """The canary's share of the units that the two arms serve."""
    mirror: Annotated[Share, Field(gt=0)] | None = None
    """The share of the baseline's pairs that the canary is asked too. Default: all."""
    steps: list[WrittenStep] = Field(default=[], max_length=20)
    """Rising weights, which may begin with a step that only mirrors requests."""
    tolerances: dict[str, Tolerance] = {}
    """In place of the configuration's, for this rollout."""
    deadline: PositiveDuration | AwareDatetime | None = None
    observe_only: bool = False
    auto_revert: bool = True
    """If False, whatever would revert the canary stops it, and a person decides."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.baseline == self.canary:
            raise ValueError("baseline and canary must be different variants")
        if any(later <= earlier for earlier, later in pairwise(self.weights)):
            raise ValueError("steps must rise, and only the first may be shadow")
        if self.steps and self.weight not in (None, self.weights[0]):
            raise ValueError("with steps, the weight starts at the first step: leave weight out")
        if 1 in (self.weight, *self.weights[:1]):
            raise ValueError("at a weight of 1 there is no baseline to compare with")
        return self

    @property
    def arms(self) -> tuple[str, str]:
        return self.baseline, self.canary

    @property
    def weights(self) -> list[float]:
        return [read_step(step).weight for step in self.steps]

    @property
    def has_shadow(self) -> bool:
        return self.weights[:1] == [0]

    @property
    def guarded_steps(self) -> list[RampStep]:
        """A last step of 1 is the promotion itself."""
        return [step for step in map(read_step, self.steps) if step.weight < 1]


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

    @classmethod
    def begin(
        cls, identity: str, spec: RolloutSpec, plan: Plan, now: float, attempt: int = 1
    ) -> Self:
        weight = spec.weights[0] if spec.steps else spec.weight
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
        return self.trail[-1].time.timestamp()

    @property
    def halt_reason(self) -> str | None:
        """Why the verdict is anything but `wait`."""
        causing = (entry for entry in reversed(self.trail) if entry.action == self.verdict)
        return next((entry.reason for entry in causing), None)

    @property
    def abandoned(self) -> bool:
        """Something else has taken its place, which acting on this revert would undo."""
        moved_on = self.control is not None and self.control.over
        return self.verdict == "revert" and (moved_on or self.superseded)

    @property
    def needs_new_attempt(self) -> bool:
        """It is stopped, and no further evidence could promote it."""
        return self.verdict == "stop" and self.is_halted_for(*FINAL)

    def is_halted_for(self, *kinds: Kind) -> bool:
        return any(cause.kind in kinds for cause in self.causes)

    @property
    def remainder(self) -> RolloutSpec:
        """What is left to do, from the weight that the canary has now."""
        if self.spec.steps:
            steps = self.spec.steps[min(self.step, len(self.spec.guarded_steps) - 1) :]
            return self.spec.model_copy(update={"steps": steps, "weight": None})
        return self.spec.model_copy(update={"weight": self.weight})

    @property
    def waits_for_controller(self) -> bool:
        """A controller asks nothing of an observed rollout, which so ends at its first pass."""
        return self.control is not None and not self.spec.observe_only

    @property
    def weight(self) -> float | None:
        """The share of units that the canary should be getting now."""
        acted_on = self.final and not self.spec.observe_only
        return float(self.verdict == "promote") if acted_on else self.weights[-1][1]

    @property
    def in_shadow(self) -> bool:
        return self.spec.has_shadow and not self.step

    @property
    def mirroring(self) -> float:
        """The share of requests that the application should now also put to the canary, unseen."""
        if self.final:
            return 0.0
        if self.spec.has_shadow:
            return (self.spec.mirror or 1.0) * self.in_shadow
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
    def next_weight(self) -> float | None:
        """The weight of the next step. None on the last, where a pass promotes."""
        ahead = self.spec.guarded_steps[self.step + 1 :]
        # Nothing acts on an observed pass, so no user would ever see the canary.
        unseen = self.in_shadow and self.spec.observe_only
        return ahead[0].weight if ahead and not unseen else None

    @property
    def declared_weight(self) -> float | None:
        """The last that was known, since a controller has none between two steps."""
        return next((weight for _, weight in reversed(self.weights) if weight is not None), None)

    def weights_at(self, times: Floats) -> Floats:
        """NaN where none is declared, or while the router may be catching up."""
        since, weight = np.array(self.weights, dtype=float).T
        current = np.maximum(np.searchsorted(since, times, side="right") - 1, 0)
        caught_up = times >= since[current] + self.plan.settings.lateness * (current > 0)
        return np.where(caught_up, weight[current], np.nan)

    @property
    def corrections(self) -> int:
        """How often a person has declared the weight."""
        return sum(entry.action == "weight" for entry in self.trail)

    @property
    def stages(self) -> list[Stage]:
        """The present step, and those still to come."""
        steps = self.spec.guarded_steps[self.step :][: None if self.next_weight else 1]
        if not steps:
            steps = [RampStep(self.declared_weight or 0.0, None)]
            # A controller does not say where it goes next, so it is cleared for half.
            early = self.control and not self.control.asked_to_promote and steps[0].weight < HALF
            steps += [RampStep(HALF, None)] * bool(early and self.waits_for_controller)
        least, shadowed = self.plan.settings.min_duration, self.spec.has_shadow
        return stages_of(steps, least, shadowed, self.proven)

    def record(
        self,
        action: Action,
        reason: str,
        now: float,
        by: str = "guard",
        canary_units: int = 0,
        checks: Sequence[Check] = (),
    ) -> Transition:
        self._must_be_running()
        self.verdict = _VERDICT_AFTER.get(action, self.verdict)
        self.passing &= self.verdict == "wait"
        transition = Transition(
            action=action,
            verdict=self.verdict,
            time=moment(now),
            reason=reason,
            by=by,
            canary_units=canary_units,
            checks=list(checks),
        )
        self.trail = [*self.trail, transition][-_MAX_TRAIL:]
        self.sequence += 1
        return transition

    def override(
        self, action: Override, reason: str, by: str, now: float, canary_units: int = 0
    ) -> Transition:
        self._must_be_running()
        if action == "resume" and self.verdict != "stop":
            raise ConflictError(f"rollout '{self.spec.name}' is not stopped")
        if action == "stop" and self.verdict == "stop":
            raise ConflictError(f"rollout '{self.spec.name}' is already stopped")
        if action == "resume" and self.is_halted_for(Kind.RUBRIC):
            raise ConflictError(
                f"what rollout '{self.spec.name}' checks has changed, so new events are no "
                f"evidence for it; `antimode rollout restart {self.spec.name}` starts a new attempt"
            )
        if action == "resume":
            self.accepted, self.held_since = sorted({*self.accepted, *self.causes}), None
        sentence = f"{action.capitalize()} by {by}: {reason}"
        return self.record(action, sentence, now, by, canary_units)

    def declare_weight(self, weight: float | None, now: float) -> None:
        self._must_be_running()
        before = self.declared_weight
        if weight is not None and before is not None and weight > before:
            self._note_rise(now)
        self.weights = [*self.weights, (now, weight)][-_MAX_TRAIL:]

    def begin_step(self, weight: float | None, now: float) -> None:
        """The step must last, and contradict nothing, since some failures come only with load."""
        self.declare_weight(weight, now)
        self._note_rise(now)
        self.step, self.step_started, self.passing = self.step + 1, now, False
        self.held_since = None

    def _note_rise(self, now: float) -> None:
        self.rises = sorted({*self.rises, now})[-_MAX_TRAIL:]

    def _must_be_running(self) -> None:
        if self.final:
            raise ConflictError(
                f"rollout '{self.spec.name}' ended in {self.verdict}, which is final; "
                "start it again for a new attempt"
            )
