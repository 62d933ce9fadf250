"""What is asked for when a rollout starts."""

import json
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AwareDatetime, Field, ValidationInfo, model_validator

from antimode.events.values import read_label
from antimode.guard.config import Share, Tolerance
from antimode.guard.ramp import Audience, RampStep, WrittenStep, read_step
from antimode.schema import PLAIN_NAME, STORED, PositiveDuration, Section

MAX_PAYLOAD_BYTES = 64 << 10
"""Every process of an application holds each payload, and copies it for each request."""
_MAX_PAYLOAD_DEPTH = 32


def _as_in_events(name: str, info: ValidationInfo) -> str:
    """Reads a variant's name as events do, or the rollout could wait for one that never comes."""
    if info.context == STORED:
        return name
    if not (read := read_label(name)):
        raise ValueError("expected the variant's name, as its events give it")
    if read != name.strip():
        raise ValueError("an event's variant cannot hold line breaks or control characters")
    return read


def as_payload(given: Any) -> dict[str, Any]:
    """Checks a payload's size, and gives it as the application will read it from JSON."""
    if not isinstance(given, dict):
        raise ValueError("expected keys and values, such as `prompt:` and `model:`")
    # A level at a time, since YAML's aliases let a small file stand for a huge one.
    level: list[Any] = [given]
    for _ in range(_MAX_PAYLOAD_DEPTH):
        level = [part for part in level if isinstance(part, dict | list)]
        if sum(map(len, level)) > MAX_PAYLOAD_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_PAYLOAD_BYTES >> 10} KiB")
        level = [item for p in level for item in (p.values() if isinstance(p, dict) else p)]
    if level:
        raise ValueError(f"it is nested more than {_MAX_PAYLOAD_DEPTH} deep")
    for key, value in given.items():
        try:
            json.dumps({key: value}, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, ValueError):
            raise ValueError(f"'{key}' holds what JSON cannot, such as a date: quote it") from None
    text = json.dumps(given, ensure_ascii=False, separators=(",", ":"))
    if len(text.encode()) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_PAYLOAD_BYTES >> 10} KiB")
    payload: dict[str, Any] = json.loads(text)
    return payload


Name = Annotated[str, Field(max_length=200), PLAIN_NAME]
Variant = Annotated[str, AfterValidator(_as_in_events)]
Payload = Annotated[dict[str, Any], AfterValidator(as_payload)]


class Payloads(Section):
    """What each arm's function is given, such as its prompt and model."""

    baseline: Payload | None = None
    """Unless given, it is the live variant's."""
    canary: Payload | None = None


class RolloutSpec(Section):
    name: Name
    baseline: Variant
    canary: Variant
    weight: Share | None = None
    """The canary's share of the units that the two arms serve."""
    mirror: Annotated[Share, Field(gt=0)] | None = None
    """The share of the baseline's pairs that the canary is asked too. Default: all."""
    steps: list[WrittenStep] = Field(default=[], max_length=20)
    """Rising weights. Before them may come a step that only mirrors requests, and audiences."""
    excepted: list[Audience] = Field(default=[], max_length=100)
    """The audiences that stay on the baseline until the promotion."""
    tolerances: dict[str, Tolerance] = {}
    """In place of the configuration's, for this rollout."""
    deadline: PositiveDuration | AwareDatetime | None = None
    observe_only: bool = False
    auto_revert: bool = True
    """If False, whatever would revert the canary stops it, and a person decides."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        ramp = self.ramp
        if self.baseline == self.canary:
            raise ValueError("baseline and canary must be different variants")
        if any(step.is_shadow for step in ramp[1:]) or any(
            earlier.weight and later.weight <= earlier.weight for earlier, later in pairwise(ramp)
        ):
            raise ValueError("steps must rise: first any shadow, then audiences, then shares")
        if self.invited and not self.guarded_steps[-1].weight:
            raise ValueError("an audience proves nothing about the rest: add a share under 100%")
        if self.observe_only and self.invited:
            raise ValueError("a rollout that only observes would never get past an audience")
        if both := {*self.excepted} & {*self.invited}:
            raise ValueError(f"{both.pop()} is both a step and excepted")
        if ramp and self.weight not in (None, ramp[0].weight):
            raise ValueError("with steps, the weight starts at the first step: leave weight out")
        if self.weight == 1 or (ramp and ramp[0].weight == 1):
            raise ValueError("at a weight of 1 there is no baseline to compare with")
        return self

    @property
    def arms(self) -> tuple[str, str]:
        return self.baseline, self.canary

    @property
    def ramp(self) -> list[RampStep]:
        return [*map(read_step, self.steps)]

    @property
    def has_shadow(self) -> bool:
        return bool(self.steps) and read_step(self.steps[0]).is_shadow

    @property
    def unsplit_steps(self) -> int:
        """The number of shadow and audience steps, which come before the first share."""
        return sum(not step.weight for step in self.ramp)

    @property
    def guarded_steps(self) -> list[RampStep]:
        """A last step of 1 is the promotion itself."""
        return [step for step in self.ramp if step.weight < 1]

    @property
    def invited(self) -> list[str]:
        """The audiences that the steps name."""
        return [step.audience for step in self.ramp if step.audience]
