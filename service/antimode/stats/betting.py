"""Tests on the mean of values in [-1, 1] that stay valid however often they are read.

While the true mean is at most m, the product of 1 + stake * (x - m) is a non-negative
supermartingale, so by Ville's inequality it ever reaches 1 / alpha with probability at most alpha
(Waudby-Smith and Ramdas 2024, "Estimating means of bounded random variables by betting"). Wealth
is spread over a few fixed stakes, so it depends on the values only through their histogram.
"""

import msgspec
import numpy as np

from antimode.stats.arrays import Floats, Ints, grown, summed

# Dense near zero, where a fine score or a capped cost has most of its differences.
POINTS = np.linspace(-1, 1, 41) * np.abs(np.linspace(-1, 1, 41))
STAKES = np.array([0.95, 0.7, 0.45, 0.26, 0.14, 0.07, 0.03, 0.01])
LOG_SHARES = np.log([0.18, 0.17, 0.17, 0.17, 0.14, 0.09, 0.05, 0.03])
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
    below = np.minimum(np.searchsorted(POINTS, values, side="right") - 1, len(_GAPS) - 1)
    upward = (values - POINTS[below]) / _GAPS[below]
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


def lower_bound(counts: Floats, log_target: Floats) -> Floats:
    """For each histogram (a row), the largest mean that its bet has ruled out as too low."""
    bounds = np.full(len(counts), -1.0)
    row, point = np.nonzero(counts)
    if not len(row):
        return bounds
    used, first, row_index = np.unique(row, return_index=True, return_inverse=True)
    values, weights = POINTS[point], counts[row, point]
    low, high = np.full(len(used), -1.0), np.ones(len(used))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        margin = middle[row_index]
        paid = np.log1p(np.outer(STAKES, (values - margin) / (1 + np.abs(margin)))) * weights
        wealth = log_total(np.add.reduceat(paid, first, axis=1).T + LOG_SHARES)
        ruled_out = wealth >= log_target[used]
        low, high = np.where(ruled_out, middle, low), np.where(ruled_out, high, middle)
    bounds[used] = low
    return bounds


def upper_bound(counts: Floats, log_target: Floats) -> Floats:
    return -lower_bound(counts[:, ::-1], log_target)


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
