"""A growing map kept in the store as a few sorted runs, so that a commit writes little of it.

A new run is merged with the one before it while they are of like size, as in a log-structured
merge tree. Each shard writes only its own runs, in the same change as its offset.
"""

import math
from collections.abc import Callable

import numpy as np

from antimode.backends.store import Change, Store
from antimode.backends.table import Table
from antimode.state.counts.blocks import Run
from antimode.stats.arrays import Floats, Hashes
from antimode.stats.sparse import Sparse

_ALWAYS_MERGED = 256
_RUNS_IN_A_BOUND = 12
_IDLE_LIFETIME = 7 * 86400


class Runs:
    """Without a store, they last only as long as this object."""

    def __init__(
        self, store: Store | None, table: Table[Run], shard: int | str, combine: np.ufunc | None
    ) -> None:
        self._store, self._table, self._prefix, self._combine = store, table, f"{shard}/", combine
        self._runs = self._load(table)
        self._max_entries = self._max_span = math.inf

    def _load(self, table: Table[Run]) -> list[Run]:
        if self._store is None:
            return []
        keys = [key for key in self._store.keys(table.name) if key.startswith(self._prefix)]
        return sorted(table.get(self._store, keys).values(), key=lambda run: run.number)

    def add(self, change: Change, entries: Sparse, clock: float) -> None:
        runs = self._runs
        run = Run(runs[-1].number + 1 if runs else 0, clock, clock, entries)
        while runs and self._should_merge(runs[-1], run):
            earlier = runs.pop()
            change.delete(self._table.name, f"{self._prefix}{run.number}")
            run = Run(earlier.number, earlier.oldest, clock, self._merge(earlier, run))
        runs.append(run)
        if self._store is not None:
            self._table.put(change, f"{self._prefix}{run.number}", run)

    def _merge(self, earlier: Run, later: Run) -> Sparse:
        return Sparse.merged([earlier.entries, later.entries], self._combine)

    def _should_merge(self, earlier: Run, later: Run) -> bool:
        return (
            len(earlier.entries) <= max(2 * len(later.entries), _ALWAYS_MERGED)
            and len(earlier.entries) + len(later.entries) <= self._max_entries
            and later.newest - earlier.oldest <= self._max_span
        )


class Recent(Runs):
    """Each key's least value, or its `latest`, for at least `seconds` and up to `limit` keys.

    In a backlog a key's repeat may be read long after it came, so age is measured at `floor`,
    the earliest arrival that is still to be read.
    """

    def __init__(
        self,
        store: Store | None,
        table: Table[Run],
        shard: int | str,
        seconds: float,
        limit: int,
        shape: tuple[int, ...] = (),
        floor: Callable[[], float] = lambda: math.inf,
        latest: bool = False,
    ) -> None:
        super().__init__(store, table.part(shard), shard, None if latest else np.fmin)
        self._seconds, self._limit, self._shape, self._floor = seconds, limit, shape, floor
        # Runs are forgotten whole, so each must be a small part of the bound.
        self._max_entries, self._max_span = limit / _RUNS_IN_A_BOUND, seconds / _RUNS_IN_A_BOUND

    def get(self, keys: Hashes, clock: float) -> Floats:
        """NaN for a key that is not known. Quickest for ascending keys."""
        found = np.full((len(keys), *self._shape), np.nan)
        horizon = min(clock, self._floor()) - self._seconds
        for run in self._runs:
            if run.newest < horizon:
                continue
            if self._combine:
                np.fmin(found, run.entries.get(keys), out=found)
            else:
                at, has = run.entries.find(keys)
                found[has] = run.entries.values[at[has]]
        return found

    def add(self, change: Change, entries: Sparse, clock: float) -> None:
        if not len(entries):
            return
        super().add(change, entries, clock)
        runs, horizon = self._runs, min(clock, self._floor()) - self._seconds
        held = sum(len(run.entries) for run in runs)
        while runs[0].newest < horizon or held - len(runs[0].entries) >= self._limit:
            held -= len(runs[0].entries)
            change.delete(self._table.name, f"{self._prefix}{runs.pop(0).number}")
        change.expire(self._table.name, self._seconds + _IDLE_LIFETIME)

    def unload_expired(self, clock: float) -> None:
        """For a map that nobody adds to. Its table expires by itself."""
        horizon = min(clock, self._floor()) - self._seconds
        self._runs = [run for run in self._runs if run.newest >= horizon]

    def take_over(
        self, change: Change, other: Table[Run], edit: Callable[[Floats], Floats]
    ) -> None:
        """In place of its own runs, have those of another table, with their values edited."""
        for run in self._runs:
            change.delete(self._table.name, f"{self._prefix}{run.number}")
        self._runs = self._load(other)
        for run in self._runs:
            run.entries = Sparse(run.entries.keys, edit(run.entries.values))
            change.delete(other.name, key := f"{self._prefix}{run.number}")
            self._table.put(change, key, run)
        change.expire(self._table.name, self._seconds + _IDLE_LIFETIME)
