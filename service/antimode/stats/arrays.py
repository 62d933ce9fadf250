"""Array types, and grouping over sorted keys."""

import math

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


def grown(array: Floats, rows: int, fill: float = 0.0) -> Floats:
    """The array with rows of `fill` added until it has that many."""
    if len(array) >= rows:
        return array
    return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), fill)])


def summed(index: Ints, weights: Floats | Flags | None, *shape: int) -> Floats:
    """The weights, or ones, added up at their flat positions in an array of this shape."""
    totals = np.bincount(index, weights, minlength=math.prod(shape))
    return totals.astype(float, copy=False).reshape(shape)


def hash_rows(values: Floats, seeds: Hashes) -> Hashes:
    for column in values.T:
        bits = np.nan_to_num(column, nan=-1.5).view(np.uint64)
        seeds = (seeds ^ bits ^ (seeds >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return seeds


def finite(value: float) -> float | None:
    """A plain float for JSON, where NaN must read as absent."""
    return float(value) if math.isfinite(value) else None
