"""A test of sample ratio mismatch that stays valid however often it is read.

Each trial is a hit with a known chance, such as a unit falling to the baseline. The likelihood
ratio against higher odds is an e-value, here averaged over several ratios of the odds. It is
computed from the mean chance, which can only lower it, so the counts simply add.
"""

import math
from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from antimode.stats.arrays import Floats, grown, ratio
from antimode.stats.betting import log_total

HITS, TRIALS, EXPECTED, ALLOWED = range(4)
_ODDS_RATIOS = np.array([1.03, 1.08, 1.2, 1.5, 2.5, 5, 15, 100])
_HALF_LIFE = 500
"""After this many events, the two sides' shares have gone half way to a new weight."""
_UNITS_REMEMBERED = 2000


def log_e_values(hits: Floats, trials: Floats, due: Floats) -> Floats:
    """Against the chance at which `due` of the trials would be hits."""
    chance = np.minimum(np.nan_to_num(ratio(due, trials)), 1)[..., None]
    lost = trials[..., None] * np.log1p(chance * (_ODDS_RATIOS - 1))
    return log_total(hits[..., None] * np.log(_ODDS_RATIOS) - lost) - math.log(len(_ODDS_RATIOS))


class Imbalance(msgspec.Struct):
    """Rows of hits and trials, with the hits that are expected, and the most that are allowed."""

    totals: Floats = msgspec.field(default_factory=lambda: np.zeros((1, 4)))
    stretch: Floats = msgspec.field(default_factory=lambda: np.zeros((1, 4)))
    """The same, since the hits were last within what is allowed (Page's CUSUM)."""

    def add(self, counts: Floats) -> None:
        self.totals = grown(self.totals, len(counts)) + counts
        self.stretch = grown(self.stretch, len(counts)) + counts
        self.stretch[self.stretch[:, HITS] <= self.stretch[:, ALLOWED]] = 0

    def evidence(self, design_effect: float = 1.0) -> tuple[Floats, Floats]:
        """By row, two log e-values: of hits beyond what is allowed, and of a suspicion of that.

        A suspicion needs only an estimate beyond what is allowed, and more hits than expected.
        """
        hits, trials, expected, allowed = self.totals.T
        tests = (
            (hits, trials, allowed),
            (hits, trials, expected),
            self.stretch.T[[HITS, TRIALS, ALLOWED]],
        )
        overall, suspicion, lately = log_e_values(*np.array(tests).swapaxes(0, 1) / design_effect)
        # The latest stretch could have begun at any trial.
        excess = np.maximum(overall, lately - np.log1p(trials / design_effect))
        return excess, np.where(hits > allowed, np.maximum(excess, suspicion), excess)


class Rates(Imbalance):
    """Whether the second of two sides has some event more often than the first.

    At equal rates, each such event falls to a side by that side's share of the traffic at the time.
    """

    hits: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    events: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    recent: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    counted: list[set[int]] = msgspec.field(default_factory=lambda: [set(), set()])

    @property
    def rates(self) -> Floats:
        return self.hits / np.maximum(self.events, 1)

    def compare(self, hits: Floats, events: Floats, margin: float = 0.0) -> None:
        """The second side's rate may be higher by `margin`."""
        self.hits, self.events = self.hits + hits, self.events + events
        self.recent = self.recent * 0.5 ** (events.sum() / _HALF_LIFE) + events
        share = (self.recent[1] + 0.5) / (self.recent.sum() + 1)
        expected = share * hits.sum()
        allowed = expected + (1 - share) * margin * events[1]
        self.add(np.array([[hits[1], hits.sum(), expected, allowed]]))

    def compare_units(
        self, affected: Sequence[Collection[int]], events: Floats, margin: float = 0.0
    ) -> None:
        """A unit counts once, since its events tend to go the same way."""
        hits = np.zeros(2)
        for side, (counted, units) in enumerate(zip(self.counted, affected, strict=True)):
            hits[side] = len(set(units) - counted)
            if len(counted) > _UNITS_REMEMBERED:
                counted.clear()
            counted.update(units)
        self.compare(hits, events, margin)
