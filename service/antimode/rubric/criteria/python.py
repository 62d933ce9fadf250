"""The team's own scorer, by import path.

It runs in a child process, so scoring has two passes. `score` only marks an event as `DUE`, and
`Rubric.call_functions` then gives all such events to `call` together.
"""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from antimode.events.event import Event, printable
from antimode.isolation.function import (
    DEFAULT_TIMEOUT,
    Failure,
    FunctionPath,
    UserFunction,
    source_files,
)
from antimode.rubric.criteria.python_call import on_events
from antimode.rubric.criterion import NO_OUTPUT, Criterion, RangedSettings, excerpt
from antimode.rubric.score import UNSCORED, Score
from antimode.schema import PositiveDuration

DUE = Score(UNSCORED, "the scorer has not been called")
"""What the criterion says at once of an event that its function must see."""


class PythonSettings(RangedSettings):
    type: Literal["python"] = "python"
    function: FunctionPath
    """The scorer, as `module:function`. The module lies beside the configuration, or is
    installed."""
    timeout: PositiveDuration = Field(default=DEFAULT_TIMEOUT, le=600)
    """The limit for one call. A slower call leaves its event unscored."""

    def build(self, name: str, base_dir: Path) -> Criterion:
        return PythonScorer(self, UserFunction(self.function, base_dir, self.timeout, on_events))

    def files(self, base_dir: Path) -> list[Path]:
        return source_files(self.function, base_dir)


class PythonScorer:
    def __init__(self, settings: PythonSettings, function: UserFunction) -> None:
        self.function, (self._low, self._high) = function, settings.range
        self.definition = {"function": settings.function, "source": function.sources}
        """The whole module counts, as the function may lean on its helpers and constants."""
        self.seconds_an_event = 0.0
        """How slow the last call was. The rubric calls its slowest function first."""

    def score(self, event: Event) -> Score:
        return NO_OUTPUT if event.output is None and event.tool_calls is None else DUE

    def call(self, events: Sequence[Event], seconds: float) -> list[Score]:
        """The scores of the first events, as many as there is time for."""
        began, outcomes = time.monotonic(), self.function.map(events, seconds)
        if outcomes:
            self.seconds_an_event = (time.monotonic() - began) / len(outcomes)
        return [self._checked(outcome) for outcome in outcomes]

    def _checked(self, outcome: Any) -> Score:
        """`outcome` is a failure, or the number and the words that `on_events` got back."""
        if isinstance(outcome, Failure):
            return Score(UNSCORED, f"the scorer {outcome.reason}", _detail(outcome.detail))
        value, detail = outcome[0], _detail(outcome[1])
        if value is None or math.isnan(value):
            return Score(UNSCORED, "the scorer returned no number", detail)
        if not self._low <= value <= self._high:
            reason = f"the score is outside {self._low:g} to {self._high:g}"
            return Score(UNSCORED, reason, detail, outside=True)
        return Score(value, "returned by the scorer", detail)


def _detail(said: str | None) -> str | None:
    """A scorer's own words may quote the event, so they are never the reason."""
    return None if said is None else printable(excerpt(said))
