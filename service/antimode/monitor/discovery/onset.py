"""Whether a slice is behind an alert's change, or was always as weak as it is."""

import math
from dataclasses import dataclass

from antimode.stats.arrays import Flags
from antimode.stats.proportions import share

_CLEAR_Z = 2.5


@dataclass(frozen=True)
class Onset:
    """Every column has a row for each event, from before the change or since."""

    earlier: Flags
    usual_share: float
    """The low share of the alert's reference, over all traffic."""
    in_declared: Flags
    """In the declared slice that the alert blames. All true where it blames none."""

    def admits(self, inside: Flags, low: Flags, held_out: Flags, design_effect: float) -> bool:
        """Whether the slice has gained low events, and at over twice the rate of the rest."""
        within, beyond = (
            inside & held_out & side for side in (self.in_declared, ~self.in_declared)
        )
        # A wider rule around the declared slice is a proxy for it, unless the rest of it fails too.
        if beyond.sum() > within.sum() / 10 and _share(low, beyond) < _share(low, within) / 2:
            return False
        # Without earlier events, assume that the slice held all of the reference's low ones.
        histories = [(self.usual_share, 0.0, math.inf)]
        if count := int(self.earlier.sum()):
            own, rest = (_share(low & side, self.earlier) for side in (inside, ~inside))
            histories.append((own, rest, count))
        sides = [
            (int(rows.sum()), _share(low, rows)) for rows in (held_out & inside, held_out & ~inside)
        ]
        return any(_gain_z(sides, *past) >= _CLEAR_Z * design_effect**0.5 for past in histories)


def _share(low: Flags, rows: Flags) -> float:
    return float(share((low & rows).sum(), rows.sum()))


def _gain_z(sides: list[tuple[int, float]], own: float, rest: float, count: float) -> float:
    """`own` and `rest` are each side's low events, as a share of `count` earlier events."""
    total, gains, variance = sum(n for n, _ in sides), [], 0.0
    for (n, low_share), before in zip(sides, (own, rest), strict=True):
        if not n:
            return 0.0
        gains.append(low_share - before * total / n)
        # The side's size varies by chance too, and its usual low events with it.
        usual = before * total / n
        variance += (low_share * (1 - low_share) + usual**2 + 1 / n) / n
        variance += usual * total / n / count
    if gains[0] <= 2 * gains[1]:
        return 0.0
    return (gains[0] - max(gains[1], 0.0)) / math.sqrt(variance)
