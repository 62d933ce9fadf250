"""What a criterion says of one event, and the scale on which it says it."""

import math

import msgspec
import numpy as np

from antimode.schema import Section
from antimode.stats.arrays import Flags, Floats

UNSCORED = math.nan
"""The criterion applies but could not be scored. It counts toward the unscored share."""
SKIPPED = -math.inf
"""The criterion does not apply to the event. It counts toward nothing."""
AWAITED = math.inf
"""Feedback that nobody has given yet. Unlike an unscored event, that is no fault."""


class Score(msgspec.Struct, frozen=True, gc=False):
    value: float
    """Within the criterion's range, or UNSCORED, or SKIPPED."""
    reason: str
    """Never quotes the event's text, so that it can be stored and sent."""
    detail: str | None = None
    """May quote the event's text, so it is shown for files and never stored."""
    outside: bool = False
    """Unscored because the number given is outside the criterion's range."""
    found: bool = False
    """It rests on something that is in the answer, so more of the answer could not change it."""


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
    pass_fail: bool = False
    """Known to score nothing but the two ends of its range."""
    reads_tool_calls: bool = False
    takes_late_scores: bool = False
    is_feedback: bool = False
    """It comes from the few users who care to give it, and only for answers that they saw."""
    wait: float = 0.0
    """How much longer than other evidence this criterion's waits, for its late scores."""

    @property
    def span(self) -> float:
        return self.high - self.low

    def badness(self, scores: Floats) -> Floats:
        """Scores as a share of the range, from 0 at the best end to 1 at the worst."""
        return (scores - self.low if self.lower_is_better else self.high - scores) / self.span

    def in_worst_third(self, scores: Floats) -> Flags:
        return self.badness(scores) > 2 / 3 + 1e-9

    def breaks_gate(self, scores: Floats) -> Flags:
        if self.gate_at is None:
            return np.zeros(len(scores), dtype=bool)
        beyond = scores > self.gate_at if self.lower_is_better else scores < self.gate_at
        return beyond & np.isfinite(scores)
