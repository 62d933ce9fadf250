"""A score that was computed elsewhere and came with the event."""

import math
from pathlib import Path
from typing import Literal

from antimode.events.event import Event
from antimode.events.values import read_score
from antimode.rubric.criterion import Criterion, RangedSettings
from antimode.rubric.score import UNSCORED, Score
from antimode.schema import Duration

_ABSENT = Score(UNSCORED, "no score was provided")
_UNREADABLE = Score(UNSCORED, "the provided score is not a number")


class ProvidedSettings(RangedSettings):
    type: Literal["provided"] = "provided"
    wait: Duration = 0
    """How long a rollout waits for a score that is sent after its event."""

    @property
    def late_wait(self) -> float:
        return self.wait

    def build(self, name: str, base_dir: Path) -> Criterion:
        return Provided(name, *self.range)


class Provided:
    def __init__(self, name: str, low: float, high: float) -> None:
        self._name, self._low, self._high = name, low, high
        reason = f"the provided score is outside {low:g} to {high:g}"
        self._outside = Score(UNSCORED, reason, outside=True)

    def score(self, event: Event) -> Score:
        given = event.scores.get(self._name)
        value = given if type(given) is float else read_score(given)
        if value is None:
            return _ABSENT
        if self._low <= value <= self._high:
            return Score(value, "provided with the event")
        return _UNREADABLE if math.isnan(value) else self._outside
