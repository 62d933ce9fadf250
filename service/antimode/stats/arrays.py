"""Array types, and grouping over sorted keys."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]


def run_starts(*keys: NDArray[np.generic]) -> Flags:
    """True where any of the key columns differs from the row before."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_means(values: Floats, starts: Flags) -> Floats:
    """Column means over each run of rows, leaving NaN out. NaN where a run has nothing else."""
    if starts.all():
        return values
    at = np.flatnonzero(starts)
    present = ~np.isnan(values)
    totals = np.add.reduceat(np.where(present, values, 0.0), at, axis=0)
    return ratio(totals, np.add.reduceat(present.astype(float), at, axis=0))


def ratio(totals: Floats, counts: Floats) -> Floats:
    """`totals / counts`, and NaN where the count is zero."""
    return totals / np.where(counts > 0, counts, np.nan)
