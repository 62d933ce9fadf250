"""Whether a slice is behind an alert's change, or was always as weak as it is."""

import math
from dataclasses import dataclass

import numpy as np

from antimode.stats.arrays import Flags, Floats
from antimode.stats.proportions import share
from antimode.stats.shape import MIN_EVENTS

_CLEAR_Z = 2.5


@dataclass(frozen=True)
class Onset:
    earlier: Flags
    """Which events are from before the change."""
    usual_share: float
    """The low share of the alert's reference."""

    def checked(self, low: Flags) -> "Onset":
        """Earlier events that are nearly as bad as the later ones show that it began sooner."""
        midway = (self.usual_share + _share(low, ~self.earlier)) / 2
        return Onset(self.earlier & (_share(low, self.earlier) <= midway), self.usual_share)

    def admits(self, inside: Flags, low: Flags, held_out: Flags, design_effect: float) -> bool:
        """Whether the slice has gained low events, and at over twice the rate of the rest."""
        count: float = self.earlier.sum()
        before = [_share(low & side, self.earlier) for side in (inside, ~inside)]
        if count < MIN_EVENTS:
            # With nothing to go by, assume that the slice held all of the reference's low events.
            before, count = [self.usual_share, 0.0], math.inf
        gains, variance = [], 0.0
        for rows, held in zip((held_out & inside, held_out & ~inside), before, strict=True):
            if not (n := rows.sum()):
                return False
            low_share, usual = _share(low, rows), held * held_out.sum() / n
            gains.append(low_share - usual)
            # The side's size varies by chance too, and its usual low events with it.
            variance += (low_share * (1 - low_share) + usual**2 + 1 / n) / n
            variance += usual * held_out.sum() / n / count
        z = (gains[0] - max(gains[1], 0.0)) / math.sqrt(variance * design_effect)
        return bool(gains[0] > 2 * gains[1] and z >= _CLEAR_Z)

    def spares_the_rest(self, inside: Flags, amounts: Floats) -> bool:
        """When everything takes twice as long, only what was slow already crosses the threshold."""
        logs, before, after = np.log(amounts.clip(1e-12)), self.earlier, ~self.earlier
        if not ((before & inside).any() and (before & ~inside).any()):
            return True
        own, rest = (
            logs[after & rows].mean() - logs[before & rows].mean() for rows in (inside, ~inside)
        )
        return bool(own > 3 * rest)


def _share(low: Flags, rows: Flags) -> float:
    return float(share((low & rows).sum(), rows.sum()))
