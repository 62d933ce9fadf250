"""Fixed grids on which values are counted, so that any two histograms add."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from antimode.stats.arrays import Floats, Ints


class Grid(Hashable, Protocol):
    @property
    def size(self) -> int: ...

    def cells(self, values: Floats) -> Ints:
        """The cell of each finite value."""
        ...

    def values(self) -> Floats:
        """The value that stands for each cell, ascending."""
        ...


@dataclass(frozen=True)
class LinearGrid:
    """Rounds to the nearest step. With 180, scales of 2 to 7, 10, 11 or 21 points are exact."""

    low: float = 0.0
    high: float = 1.0
    steps: int = 180

    @property
    def size(self) -> int:
        return self.steps + 1

    def cells(self, values: Floats) -> Ints:
        position = (values - self.low) * (self.steps / (self.high - self.low))
        return np.rint(position).clip(0, self.steps).astype(np.int64)

    def values(self) -> Floats:
        return self.low + (self.high - self.low) * np.arange(self.size) / self.steps


@dataclass(frozen=True)
class LogGrid:
    """Cells of constant relative width, as in DDSketch (Masson, Rim and Lee 2019).

    Each value between `smallest` and `largest` is within 0.9% of its cell's. Cell 0 is zero.
    """

    smallest: float
    largest: float
    growth: float = 1.018

    @cached_property
    def size(self) -> int:
        return math.ceil(math.log(self.largest / self.smallest, self.growth)) + 2

    def cells(self, values: Floats) -> Ints:
        steps = np.log(np.maximum(values / self.smallest, 1.0)) / math.log(self.growth)
        return np.where(values > 0, np.minimum(np.rint(steps) + 1, self.size - 1), 0).astype(
            np.int64
        )

    def values(self) -> Floats:
        return np.append(0.0, self.smallest * self.growth ** np.arange(self.size - 1))


def quantiles(values: Floats, counts: Floats, shares: Floats) -> Floats:
    """Quantiles of counted values, interpolated between ranks as numpy's default does."""
    cumulative = np.cumsum(counts)
    rank = np.clip(shares, 0, 1) * (cumulative[-1] - 1)
    below = values[np.searchsorted(cumulative, np.floor(rank), side="right")]
    above = values[np.searchsorted(cumulative, np.ceil(rank), side="right")]
    found: Floats = below + (above - below) * (rank - np.floor(rank))
    return found
