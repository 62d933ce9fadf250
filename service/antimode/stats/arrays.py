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
_DENSE = 64
"""Up to so many possible keys for each one given, a table of them is quicker than a sort."""


def run_starts(*keys: NDArray[np.generic]) -> Flags:
    """True where any of the key columns differs from the row before."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def distinct(keys: NDArray[Number]) -> NDArray[Number]:
    """Ascending. `np.unique` uses a hash table for integers, which is five times as slow."""
    ordered = np.sort(keys)
    return ordered[run_starts(ordered)]


def run_means(values: Floats, starts: Flags) -> Floats:
    """Column means over each run of rows, leaving NaN out. NaN where a run has nothing else."""
    if starts.all():
        return values
    run = np.cumsum(starts) - 1
    sizes, columns = np.bincount(run), values.reshape(len(values), -1).T
    means = np.full((len(columns), len(sizes)), np.nan)
    for mean, column in zip(means, columns, strict=True):
        if not column.any():
            mean[:] = 0
        elif not (absent := np.isnan(column)).any():
            mean[:] = np.bincount(run, column) / sizes
        elif not absent.all():
            totals = summed(run, np.where(absent, 0, column), len(sizes))
            mean[:] = ratio(totals, summed(run, ~absent, len(sizes)))
    return means.T.reshape(len(sizes), *values.shape[1:])


def run_sums(values: Floats | Flags, starts: Ints) -> Floats:
    """The sum of each run, given where the runs start."""
    if len(starts) == len(values):
        return values.astype(float, copy=False)
    return np.add.reduceat(values, starts, dtype=float)


def stable_order(keys: Ints) -> Ints:
    """Orders keys that are not negative. numpy sorts small ones by radix, five times as fast."""
    is_small = keys.max(initial=0) < 2**16
    return np.argsort(keys.astype(np.uint16) if is_small else keys, kind="stable")


def numbered(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, ascending, and each key's index among them. None may be negative."""
    size = int(keys.max(initial=0)) + 1
    if size > _DENSE * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used, index = np.zeros(size, bool), np.empty(size, np.int64)
    is_used[keys] = True
    index[used := np.flatnonzero(is_used)] = np.arange(np.count_nonzero(is_used))
    return used, index[keys]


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
