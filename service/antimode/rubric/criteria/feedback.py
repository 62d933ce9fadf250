"""A score from users, such as thumbs. Most answers never get one, and it comes late."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from antimode.events.event import Event
from antimode.rubric.criteria.provided import Provided, ProvidedSettings
from antimode.rubric.criterion import Criterion
from antimode.rubric.score import AWAITED, SKIPPED, Score
from antimode.schema import PositiveDuration

_NOT_YET, _UNSEEN = Score(AWAITED, "no feedback was given"), Score(SKIPPED, "nobody saw the answer")


class FeedbackSettings(ProvidedSettings):
    type: Literal["feedback"] = "feedback"  # type: ignore[assignment]
    wait: PositiveDuration = 600
    """How long a rollout waits for a user's feedback on an answer."""

    @model_validator(mode="after")
    def _is_no_gate(self) -> Self:
        if self.gate_threshold is not None:
            raise ValueError("feedback cannot be a gate, or one user could revert a rollout")
        return self

    def build(self, name: str, base_dir: Path) -> Criterion:
        return Feedback(name, *self.range)


class Feedback(Provided):
    def score(self, event: Event) -> Score:
        if event.shadow:
            return _UNSEEN
        return super().score(event) if self._name in event.scores else _NOT_YET
