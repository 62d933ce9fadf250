"""What a shard remembers of past events: which were counted, and when each unit began."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from antimode.backends.store import Change, Store
from antimode.config import Limits
from antimode.guard.intake.arms import Arms, Exclusion
from antimode.rubric.batch import Batch
from antimode.state.counts.runs import Recent
from antimode.state.tables import IDS, RESTORED, UNITS
from antimode.stats.arrays import Flags, Floats, Hashes, Ints, hash_rows, run_starts
from antimode.stats.sparse import Sparse

_LATEST = np.uint64(0x9E3779B97F4A7C15)


class Visits(NamedTuple):
    began: Floats
    """When each event's unit was first seen."""
    previous: Floats
    """When it was last seen before the event."""


def _digests(batch: Batch) -> NDArray[np.float16]:
    """A hash of what each event scored. Millions are kept, so it is a positive half float."""
    mixed = hash_rows(batch.values, batch.unit ^ batch.pair) >> np.uint64(32)
    return (mixed % np.uint64(0x7BFF) + np.uint64(1)).astype(np.uint16).view(np.float16)


class Seen:
    """`floor` gives the earliest arrival that is still to be read. A replay needs no `store`."""

    def __init__(
        self,
        store: Store | None,
        limits: Limits,
        shard: int = 0,
        shards: int = 1,
        floor: Callable[[], float] = lambda: math.inf,
    ) -> None:
        recent = partial(Recent, limit=-(-limits.ids // shards), floor=floor)
        self._ids = recent(store, IDS, shard, limits.resend_window)
        self._restored = recent(store, IDS, RESTORED, limits.resend_window)
        self._units = recent(store, UNITS, shard, limits.unit_memory)

    def repeats(self, change: Change, batch: Batch, clock: float) -> Ints:
        """For each event: none, a resend, or an earlier event's id on other content."""
        named = np.flatnonzero(batch.identity)
        content, names = _digests(batch.take(named)), batch.attempts[named]
        # Format 2 kept a failed request under its id.
        failed = np.flatnonzero(names != batch.identity[named])
        kept = failed[self._contents(batch.identity[named[failed]], clock) == content[failed]]
        names[kept] = batch.identity[named[kept]]
        keys, first, key_of = np.unique(names, return_index=True, return_inverse=True)
        known = self._contents(keys, clock)
        new = np.isnan(known)
        known[new] = content[first[new]]
        self._ids.add(change, Sparse(keys[new], cast(Floats, content[first[new]])), clock)
        # An id that was stored before contents were has zero for its hash, which matches any.
        same = (known[key_of] == content) | (known[key_of] == 0)
        causes = np.zeros(len(batch), np.int64)
        causes[named] = np.where(same, Exclusion.RESEND, Exclusion.ID_REUSED)
        causes[named[first[new]]] = Exclusion.NONE
        return causes

    def _contents(self, ids: Hashes, clock: float) -> Floats:
        """The digest that each id was counted with, or NaN."""
        self._restored.unload_expired(clock)
        found: Floats = np.fmin(self._ids.get(ids, clock), self._restored.get(ids, clock))
        return found

    def visits(self, change: Change, batch: Batch, counted: Flags, clock: float) -> Visits:
        """Only `counted` events are noted. That goes on between rollouts, for the next one."""
        began, previous = batch.time.copy(), np.full(len(batch), -np.inf)
        rows = np.flatnonzero(counted & batch.has_unit)
        rows = rows[np.lexsort((batch.time[rows], batch.unit[rows]))]
        units, times = batch.unit[rows], batch.time[rows]
        began[rows] = self._earliest(change, units, times, clock)
        if (again := times > began[rows]).any():
            # Negated, since the store keeps the least. A unit's first event needs no entry.
            latest = Sparse.of(units[again] ^ _LATEST, -times[again], np.minimum)
            before = Sparse(latest.keys, self._units.get(latest.keys, clock))
            self._units.add(change, latest, clock)
            in_batch = np.where(run_starts(units), began[rows], np.roll(times, 1))
            previous[rows] = np.fmax(in_batch, -before.get(units ^ _LATEST))
        return Visits(began, previous)

    def exposures(
        self, change: Change, attempt: str, arms: Arms, opens: Flags, epoch: Ints, clock: float
    ) -> Floats:
        """When each event's pair, or its returning unit, first took part in this attempt's epoch.

        A pair is one observation however often it recurs. A returning unit takes part from the
        first event that `opens` a visit, and until then its time is infinite.
        """
        batch, began = arms.batch, arms.began.copy()
        rows = (arms.cause == Exclusion.NONE) & np.where(
            batch.has_unit, arms.visitor > 0, batch.pair > 0
        )
        salt = np.uint64(xxh3_64_intdigest(attempt.encode())) + (epoch * batch.has_unit).astype(
            np.uint64
        )
        times = np.where(opens | ~batch.has_unit, batch.time, np.inf)
        began[rows] = self._earliest(change, (batch.unit ^ salt)[rows], times[rows], clock)
        return began

    def _earliest(self, change: Change, keys: Hashes, times: Floats, clock: float) -> Floats:
        if not len(keys):
            return times
        seen = Sparse.of(keys, times, np.minimum)
        seen.values = np.fmin(seen.values, self._units.get(seen.keys, clock))
        self._units.add(change, seen, clock)
        return seen.get(keys)
