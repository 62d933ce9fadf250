"""Histograms for people: a grid's many cells gathered into a few bars."""

import math

import numpy as np
from pydantic import BaseModel

from antimode.stats.arrays import Floats, Ints, summed
from antimode.stats.grids import Grid, LinearGrid, LogGrid

BARS = 20
ON_EDGE = 1e-10
"""As a share of the range. It keeps a value on an edge from slipping below it by rounding."""


class Histogram(BaseModel):
    edges: list[float]
    """One more than the counts. A bar holds its lower edge, and the last holds both."""
    counts: list[int]


def bars(grid: Grid, counts: Floats, spanning: Floats | None = None) -> Histogram:
    """Even bars over a linear grid's range, or geometric ones over the occupied cells.

    Histograms given the same `spanning` counts get the same edges.
    """
    edges = edges_for(grid, counts if spanning is None else spanning)
    return bars_of(edges, grid.values(), counts)


def edges_for(grid: Grid, counts: Floats) -> Floats:
    if isinstance(grid, LinearGrid):
        return np.linspace(grid.low, grid.high, min(BARS, grid.size) + 1)
    assert isinstance(grid, LogGrid)
    occupied = np.flatnonzero(counts[1:] > 0)
    if not len(occupied):
        return np.array([0, grid.smallest])
    # A bar is a whole number of cells, so that its count is exact.
    cells = occupied[-1] - occupied[0] + 1
    width = math.ceil(cells / BARS)
    first = max(occupied[0] - (width * BARS - cells) // 2, 0)
    edges = grid.smallest * grid.growth ** (first - 0.5 + width * np.arange(BARS + 1))
    return np.append(0.0, edges) if counts[0] > 0 else edges


def bars_of(edges: Floats, values: Floats, counts: Floats | None = None) -> Histogram:
    totals = summed(_bar(edges, values), counts, len(edges) - 1)
    return Histogram(
        edges=[float(f"{edge:.9g}") for edge in edges], counts=np.rint(totals).astype(int).tolist()
    )


def cells_within_bars(grid: LinearGrid, values: Floats) -> Ints:
    """The nearest cell that is in the value's own bar."""
    cells, edges = grid.cells(values), np.linspace(grid.low, grid.high, BARS + 1)
    return cells - (_bar(edges, grid.values())[cells] > _bar(edges, values))


def _bar(edges: Floats, values: Floats) -> Ints:
    nudged = values + ON_EDGE * BARS * np.diff(edges).min()
    bar: Ints = np.searchsorted(edges[1:-1], nudged, side="right")
    return bar
