"""Counters since the store was new. A shard commits them with its offset, so each is exact."""

import math

import numpy as np

from antimode.backends.store import Change, Store
from antimode.monitor.counters import SERIES_BITS, SIZE, SUM, increments
from antimode.monitor.counts import Labelled, ids_in
from antimode.state.counts.blocks import Run
from antimode.state.counts.runs import Runs
from antimode.state.tables import COUNTERS, LABELS
from antimode.stats.arrays import Floats, Hashes, Ints
from antimode.stats.sparse import Sparse

_PRUNE_SECONDS = 3600


class CounterRuns(Runs):
    """One shard's counters. A counter goes once one of its names has been forgotten."""

    _store: Store

    def __init__(self, store: Store, shard: int) -> None:
        super().__init__(store, COUNTERS, shard, np.add)
        self._pruned = -math.inf

    def count(self, change: Change, labelled: Labelled, instead_of: Floats | None = None) -> None:
        self.add(change, increments(labelled, instead_of), self._store.now())

    def _merge(self, earlier: Run, later: Run) -> Sparse:
        merged = super()._merge(earlier, later)
        if earlier.number or later.newest < self._pruned + _PRUNE_SECONDS:
            return merged
        self._pruned, known = later.newest, [0, *LABELS.read(self._store).last_seen()]
        kept = np.isin(ids_in(merged.keys), known).all(axis=0)
        return Sparse(merged.keys[kept], merged.values[kept])


def read_sizes(store: Store) -> Sparse:
    """For each series, the events that it applies to."""
    first = np.array([SIZE << SERIES_BITS], np.uint64)
    ranges = first, first + np.uint64(2**SERIES_BITS - 1)
    sizes = Sparse.merged([*COUNTERS.within(store, ranges)])
    return Sparse(sizes.keys - first, sizes.values)


def read_counters(store: Store, series: Hashes) -> Ints:
    """A row for each series: its buckets, and its sum."""
    cells = np.arange(SUM + 1, dtype=np.uint64) << np.uint64(SERIES_BITS)
    keys = series[:, None] | cells
    ascending = np.sort(keys, axis=None)
    totals = np.zeros(keys.size, np.int64)
    for run in COUNTERS.within(store, (ascending, ascending)):
        totals[ascending.searchsorted(run.keys)] += run.values.astype(np.int64)
    # A sum that has overflowed starts again from zero, which Prometheus allows for.
    found: Ints = totals[ascending.searchsorted(keys)] & (2**63 - 1)
    return found
