"""Tests on the mean of values in [-1, 1] that stay valid however often they are read.

While the true mean is at most m, the product of 1 + stake * (x - m) is a non-negative
supermartingale, so by Ville's inequality it ever reaches 1 / alpha with probability at most alpha
(Waudby-Smith and Ramdas 2024, "Estimating means of bounded random variables by betting"). Wealth
is spread over a few fixed stakes, so it depends on the values only through their histogram.
"""

import math

import msgspec
import numpy as np

from antimode.stats.arrays import Floats, Ints, grown, summed

# Dense near zero, where a fine score or a capped cost has most of its differences.
POINTS = np.linspace(-1, 1, 41) * np.abs(np.linspace(-1, 1, 41))
STAKES = np.array([0.95, 0.7, 0.45, 0.26, 0.14, 0.07, 0.03, 0.01])
LOG_SHARES = np.log([0.18, 0.17, 0.17, 0.17, 0.14, 0.09, 0.05, 0.03])
_MULTIPLES = np.array([0.12, 0.4, 1, 2, 5, 20])
"""The stakes, as multiples of the best one. The small ones win where the mean is near the margin,
the large ones where it is far beyond, or the values hardly vary."""
_LOG_MULTIPLE_SHARES = np.log([0.01, 0.03, 0.86, 0.05, 0.03, 0.02])
DEFERRED = 0.1
"""The share of wealth kept for later starts. Half of it is staked within DEFERRED_HALF values."""
DEFERRED_HALF = 500
_GAPS = np.diff(POINTS)
_BISECTIONS = 17


def histogram(groups: Ints, values: Floats, *shape: int) -> Floats:
    """Counts on POINTS for each group, with each value split between its two neighbours.

    The split keeps the mean, and the logarithm is concave, so it can only lower a bet's wealth.
    """
    values = np.clip(values, -1, 1)
    # The points are the signed squares of even steps, so a root finds a value's place.
    place = (np.copysign(np.sqrt(np.abs(values)), values) + 1) * (len(_GAPS) / 2)
    below = np.minimum(place.astype(np.int64), len(_GAPS) - 1)
    upward = np.clip((values - POINTS[below]) / _GAPS[below], 0, 1)
    index = groups * len(POINTS) + below
    full = (*shape, len(POINTS))
    return summed(index, 1 - upward, *full) + summed(index + 1, upward, *full)


def log_returns(margins: Floats) -> Floats:
    """What a value at each point pays at each stake. Shape: margins, points, stakes."""
    margins = margins[..., None]
    paid: Floats = np.log1p(((POINTS - margins) / (1 + np.abs(margins)))[..., None] * STAKES)
    return paid


def log_total(log_wealth: Floats) -> Floats:
    """Log wealth over all stakes, which are the last axis."""
    best = log_wealth.max(axis=-1)
    total: Floats = best + np.log(np.exp(log_wealth - best[..., None]).sum(axis=-1))
    return total


def winnings(counts: Floats, returns: Floats) -> Floats:
    """The log of what each stake makes of these histograms."""
    won: Floats = np.matmul(counts[..., None, :], returns)
    return won[..., 0, :]


class Bets:
    """For each histogram, a bet that its mean is over a margin that can be chosen afterwards.

    Where the `best` stake for each can be guessed, most of its wealth goes on that one.
    """

    def __init__(self, counts: Floats, best: Floats | None = None) -> None:
        self._shape = counts.shape[:-1]
        row, point = np.nonzero(flat := counts.reshape(-1, len(POINTS)))
        self._used, self._first = np.unique(row, return_index=True)
        self._row, self._values, self._weights = row, POINTS[point], flat[row, point]
        self._stakes, self._log_shares = STAKES[:, None], LOG_SHARES
        if best is not None:
            self._stakes = np.minimum(np.outer(_MULTIPLES, self._flat(best)[row]), STAKES[0])
            self._log_shares = _LOG_MULTIPLE_SHARES

    def _flat(self, each: Floats | float) -> Floats:
        return np.broadcast_to(each, self._shape).ravel()

    def winnings(self, margins: Floats | float) -> Floats:
        """The log of what each stake makes."""
        margin = self._flat(margins)[self._row]
        paid = np.log1p(self._stakes * ((self._values - margin) / (1 + np.abs(margin))))
        won = np.zeros((math.prod(self._shape), len(self._log_shares)))
        won[self._used] = np.add.reduceat(paid * self._weights, self._first, axis=1).T
        return won.reshape(*self._shape, len(self._log_shares))

    def log_e_values(self, margins: Floats | float, forfeit: Floats | float = 0.0) -> Floats:
        return log_total(self.winnings(margins) - forfeit + self._log_shares)

    def lower_bound(self, log_target: Floats | float) -> Floats:
        """The largest mean that each bet has ruled out as too low."""
        low, high = np.full(self._shape, -1.0), np.ones(self._shape)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            ruled_out = self.log_e_values(middle) >= log_target
            low, high = np.where(ruled_out, middle, low), np.where(ruled_out, high, middle)
        return low


class RestartingBets(msgspec.Struct):
    """Bets that stake some wealth later, bit by bit, so a good past cannot shield a bad present.

    Each later stake is a bet of its own that starts then, and the shares sum to at most one, so
    the total is still a supermartingale.
    """

    log_wealth: Floats
    seen: Floats

    @classmethod
    def opened(cls, rows: int, columns: int) -> "RestartingBets":
        bets = cls(np.zeros((0, columns, len(STAKES))), np.zeros((0, columns)))
        bets.grow(rows)
        return bets

    def grow(self, rows: int) -> None:
        held = len(self.seen)
        self.log_wealth, self.seen = grown(self.log_wealth, rows), grown(self.seen, rows)
        self.reopen(slice(held, None))

    def reopen(self, rows: slice | int) -> None:
        self.log_wealth[rows], self.seen[rows] = np.log(1 - DEFERRED) + LOG_SHARES, 0

    def settle(self, won: Floats, count: Floats) -> None:
        """Take the `winnings` of `count` more values, then stake the wealth that they release."""
        before = self.seen + DEFERRED_HALF
        released = DEFERRED * DEFERRED_HALF * count / (before * (before + count))
        self.seen += count
        self.log_wealth += won
        fed = count > 0
        self.log_wealth[fed] = np.logaddexp(
            self.log_wealth[fed], np.log(released[fed])[:, None] + LOG_SHARES
        )

    def total(self) -> Floats:
        return log_total(self.log_wealth)
