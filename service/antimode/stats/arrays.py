"""Array types, and grouping over sorted keys."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Codes = NDArray[np.uint32]
Flags = NDArray[np.bool_]
Number = TypeVar("Number", bound=np.generic)

_SHORT_RUN = 8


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
    sizes, present = np.diff(at, append=len(starts)), ~np.isnan(values)
    values = np.where(present, values, 0.0)
    totals, counts = values[at], present[at].astype(np.int32)
    # `reduceat` has a cost for each run and column, so short runs are added a row at a time.
    short = np.flatnonzero(sizes <= _SHORT_RUN)
    for step in range(1, min(sizes.max(), _SHORT_RUN)):
        short = short[sizes[short] > step]
        totals[short] += values[at[short] + step]
        counts[short] += present[at[short] + step]
    if (long := sizes > _SHORT_RUN).any():
        rows = np.repeat(long, sizes)
        at = np.flatnonzero(starts[rows])
        totals[long] = np.add.reduceat(values[rows], at, axis=0)
        counts[long] = np.add.reduceat(present[rows], at, axis=0, dtype=np.int32)
    with np.errstate(invalid="ignore"):
        means: Floats = np.divide(totals, counts, out=totals)
    return means


def ratio(totals: Floats, counts: Floats) -> Floats:
    """`totals / counts`, and NaN where the count is zero."""
    return totals / np.where(counts > 0, counts, np.nan)


def grown(array: Floats, rows: int, fill: float = 0.0) -> Floats:
    """The array with rows of `fill` added until it has that many."""
    if len(array) >= rows:
        return array
    return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), fill)])


def stacked(parts: Sequence[NDArray[Number]]) -> NDArray[Number]:
    """The parts' rows in order. Narrower tables are padded with zeros."""
    if len({part.shape[1:] for part in parts}) > 1:
        width = max(part.shape[1] for part in parts)
        parts = [np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts]
    return np.concatenate(parts)


def summed(index: Ints, weights: Floats | Flags | None, *shape: int) -> Floats:
    """The weights, or ones, added up at their flat positions in an array of this shape."""
    totals = np.bincount(index, weights, minlength=math.prod(shape))
    return totals.astype(float, copy=False).reshape(shape)


def hash_rows(values: Floats, seeds: Hashes) -> Hashes:
    for bits in np.nan_to_num(values.T, nan=-1.5).view(np.uint64):
        seeds = (seeds ^ bits ^ (seeds >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return seeds


def finite(value: float) -> float | None:
    """A plain float for JSON, where NaN must read as absent."""
    return float(value) if math.isfinite(value) else None
