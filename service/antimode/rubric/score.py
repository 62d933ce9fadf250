"""What a criterion says of one event, and the scale on which it says it."""

import math
from typing import NamedTuple

from antimode.schema import Section

UNSCORED = math.nan
"""The criterion applies but could not be scored. It counts toward the unscored share."""
SKIPPED = -math.inf
"""The criterion does not apply to the event. It counts toward nothing."""


class Score(NamedTuple):
    value: float
    """Within the criterion's range, or UNSCORED, or SKIPPED."""
    reason: str
    """Never quotes the event's text, so that it can be stored and sent."""
    detail: str | None = None
    """May quote the event's text. Shown for files; stored only where the user asks for text."""


class Scale(Section):
    """All that the monitor and the guard need to know of a criterion."""

    name: str
    fingerprint: str
    low: float = 0.0
    high: float = 1.0
    lower_is_better: bool = False
    gate_at: float | None = None
    """For a hard gate: a score worse than this is a violation."""
    weight: float = 1.0

    @property
    def span(self) -> float:
        return self.high - self.low
