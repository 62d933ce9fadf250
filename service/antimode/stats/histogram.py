"""Histograms for people: a grid's many cells gathered into a few bars."""

import numpy as np
from pydantic import BaseModel

from antimode.stats.arrays import Floats, summed
from antimode.stats.grids import Grid, LinearGrid

BARS = 20


class Histogram(BaseModel):
    edges: list[float]
    """One more than the counts. A bar holds its lower edge, and the last holds both."""
    counts: list[int]


def bars(grid: Grid, counts: Floats, spanning: Floats | None = None) -> Histogram:
    """Even bars over a linear grid's range, or geometric ones over the occupied cells.

    Histograms given the same `spanning` counts get the same edges.
    """
    values = grid.values()
    if isinstance(grid, LinearGrid):
        edges = np.linspace(grid.low, grid.high, min(BARS, grid.size) + 1)
    else:
        occupied = values[(counts if spanning is None else spanning) > 0]
        positive = occupied[occupied > 0]
        if not len(positive):
            return Histogram(edges=[0, float(values[1])], counts=[round(counts.sum())])
        edges = np.geomspace(positive[0] / 1.01, positive[-1] * 1.01, BARS + 1)
        if occupied[0] == 0:
            edges = np.append(0.0, edges)
    # The nudge keeps a value that sits on an edge from slipping below it by rounding.
    bar = np.searchsorted(edges, values + 1e-9 * np.diff(edges).min(), side="right") - 1
    totals = summed(np.clip(bar, 0, len(edges) - 2), counts, len(edges) - 1)
    return Histogram(
        edges=[float(f"{edge:.9g}") for edge in edges], counts=np.rint(totals).astype(int).tolist()
    )
