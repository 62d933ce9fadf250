"""What every type of criterion has in common."""

import json
from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

from pydantic import BeforeValidator, Field, model_validator

from antimode.events.event import Event, Scalar
from antimode.events.slices import AttributeName
from antimode.rubric.score import UNSCORED, Score
from antimode.schema import Section, listed

NO_OUTPUT = Score(UNSCORED, "the event has no output")
NO_REFERENCE = Score(UNSCORED, "the event has no reference")
_DETAIL_CHARS = 120


Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(listed)]
"""One text or a list of them."""
_Values = Annotated[list[Scalar], BeforeValidator(listed), Field(min_length=1)]


def excerpt(text: str) -> str:
    """Short enough for a score's detail."""
    return text if len(text) <= _DETAIL_CHARS else f"{text[:_DETAIL_CHARS]}..."


class Criterion(Protocol):
    def score(self, event: Event) -> Score: ...


class Settings(Section):
    """One entry under `rubric`."""

    type: str
    gate: bool | None = None
    """Makes it a hard gate: one canary score worse than `gate_at` reverts the rollout."""
    gate_at: float | None = None
    """The worst score that does not break the gate. Unless set, it is the middle of the range.
    Setting it turns the gate on, unless `gate` is `false`."""
    lower_is_better: bool = False
    """Set it for scores such as toxicity, where high is bad."""
    when: dict[AttributeName, _Values] = Field(default_factory=dict)
    """Scores only events whose attributes have these values, in any letter case: `{topic: [billing,
    legal]}`."""
    weight: float = Field(default=1.0, gt=0)
    """Its weight in a decision's `summary`. It changes no score and no verdict."""

    @abstractmethod
    def build(self, name: str, base_dir: Path) -> Criterion:
        """Raises InputError where a file or function that the settings name is unusable."""

    def definition(self, base_dir: Path) -> dict[str, Any]:
        """What decides a score, for the fingerprint. Options at their defaults are left out."""
        return self.model_dump(
            mode="json", exclude_defaults=True, exclude={*Settings.model_fields, "range", "wait"}
        )

    def files(self, base_dir: Path) -> list[Path]:
        """The files that the settings name, whether or not they exist."""
        return []

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def late_wait(self) -> float | None:
        """Seconds that evidence waits for a late score. None for a type that takes none."""
        return None

    @property
    def gate_threshold(self) -> float | None:
        if self.gate is False:
            return None
        return sum(self.bounds) / 2 if self.gate and self.gate_at is None else self.gate_at

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        low, high = self.bounds
        if not 0 < high - low < 1e100:
            raise ValueError("range must be [lowest, highest]; see also lower_is_better")
        worst = high if self.lower_is_better else low
        if self.gate_at is not None and (self.gate_at == worst or not low <= self.gate_at <= high):
            raise ValueError(
                f"gate_at must be within {low:g} to {high:g}, and not {worst:g}: "
                "only a score worse than gate_at breaks the gate"
            )
        return self


class PassFailSettings(Settings):
    """For types that score 1 or 0."""

    negate: bool = False
    """Swaps the scores 1 and 0."""


class RangedSettings(Settings):
    """For types whose scores come from elsewhere, on a scale of the user's choosing."""

    range: tuple[float, float] = (0.0, 1.0)
    """The lowest and highest score. A score outside them is unscored, not clamped."""

    @property
    def bounds(self) -> tuple[float, float]:
        return self.range


def accepted_answers(reference: str) -> list[str]:
    """A list of texts accepts each of them, and also the whole list as an answer."""
    # Numbers in brackets are more often one answer, such as an interval or a vector.
    if not reference.startswith('["'):
        return [reference]
    try:
        listed = json.loads(reference)
    except (ValueError, RecursionError):
        return [reference]
    if not all(isinstance(answer, str) for answer in listed):
        return [reference]
    return [reference, *(answer for answer in listed if answer.strip())]
