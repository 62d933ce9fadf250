"""What a grid's cells alone would round away, so that people see the values that were sent.

Tests and alerts use the cells. For people a score's cells are cut into pieces, and each piece
stands for the mean of what fell into it: five requests of 1,000 ms have a median of 1,000.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from antimode.stats.arrays import Floats, Ints, ratio
from antimode.stats.grids import Grid, LinearGrid
from antimode.stats.histogram import BARS, ON_EDGE

# Within the first bar, as shares of the range: a toxicity score lives there.
_TINY = np.geomspace(1e-7, 0.94 / BARS, 730)


class Pieces:
    """Each lies in one cell and in one bar. That of a cell's own value has the cell's number."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._cuts = grid, np.zeros(0)
        self.values, self.cell = grid.values(), np.arange(grid.size)
        if isinstance(grid, LinearGrid) and grid.steps > BARS:
            between = (np.arange(grid.steps) + 0.5) / grid.steps
            edges = np.arange(1, BARS + 1) / BARS - ON_EDGE
            shares = np.unique(np.concatenate([_TINY, between, edges]))
            self._cuts = grid.low + (grid.high - grid.low) * shares
            ends = np.concatenate([[grid.low], self._cuts, [grid.high]])
            middles = (ends[:-1] + ends[1:]) / 2
            self._numbers = grid.size + np.arange(len(middles))
            self._numbers[np.searchsorted(self._cuts, self.values, side="right")] = self.cell
            self.values = np.append(self.values, middles)
            self.cell = np.append(self.cell, grid.cells(middles))

    def of(self, values: Floats) -> Ints:
        cells = self._grid.cells(values)
        if not len(self._cuts):
            return cells
        pieces = self._numbers[np.searchsorted(self._cuts, values, side="right")]
        return np.where(self.cell[pieces] == cells, pieces, cells)


@cache
def pieces_of(grid: Grid) -> Pieces:
    return Pieces(grid)


class Detail(NamedTuple):
    pieces: Ints
    counts: Floats
    overall: tuple[Ints, Floats, Ints, Floats]
    """Over all slices: pieces with their counts, and pieces with the sums of their offsets."""

    def values(self, grid: Grid) -> Floats:
        """What each of its pieces stands for."""
        values = pieces_of(grid).values
        counts, offsets = np.zeros((2, len(values)))
        counts[self.overall[0]], offsets[self.overall[2]] = self.overall[1], self.overall[3]
        return centred(values, counts, offsets)[self.pieces]


def centred(values: Floats, counts: Floats, offsets: Floats) -> Floats:
    """Each value moved to the mean of what was counted as it."""
    moved: Floats = values + np.nan_to_num(ratio(offsets, counts))
    return moved


def tidy(value: float) -> float:
    """Without the noise of floating-point sums."""
    return float(f"{value:.12g}")
