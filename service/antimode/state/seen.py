"""What a shard remembers of past events: which were counted, and when each unit began."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
from xxhash import xxh3_64_intdigest

from antimode.backends.store import Change, Store
from antimode.config import Limits
from antimode.rubric.batch import Batch, first_sightings
from antimode.state.runs import Recent
from antimode.state.tables import IDS, UNITS
from antimode.stats.arrays import Floats, Hashes
from antimode.stats.sparse import Sparse


class Seen:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        shard: int = 0,
        shards: int = 1,
        floor: Callable[[], float] = lambda: math.inf,
    ) -> None:
        limit = -(-limits.ids // shards)
        self._ids = Recent(store, IDS, shard, limits.resend_window, limit, floor=floor)
        self._units = Recent(store, UNITS, shard, limits.unit_memory, limit, floor=floor)

    def without_resends(self, change: Change, batch: Batch, clock: float) -> Batch:
        new = first_sightings(batch.identity)
        named = np.flatnonzero(new & (batch.identity > 0))
        named = named[np.argsort(batch.identity[named])]
        new[named] = np.isnan(self._ids.get(batch.identity[named], clock))
        named = named[new[named]]
        # Only its presence matters, so an id gets the smallest value that can also be NaN.
        present = np.zeros(len(named), np.float16)
        self._ids.add(change, Sparse(batch.identity[named], cast(Floats, present)), clock)
        return batch if new.all() else batch.take(new)

    def beginnings(self, change: Change, batch: Batch, clock: float) -> Floats:
        """When each event's unit began. Kept with no rollout running, for the next one's sake."""
        began, rows = batch.time.copy(), batch.has_unit
        began[rows] = self._earliest(change, batch.unit[rows], batch.time[rows], clock)
        return began

    def pair_beginnings(
        self, change: Change, attempt: str, batch: Batch, began: Floats, clock: float
    ) -> None:
        """A pair is one observation in an attempt however often it recurs, and new in the next."""
        pairs = (batch.pair > 0) & ~batch.has_unit
        keys = batch.pair[pairs] ^ np.uint64(xxh3_64_intdigest(attempt.encode()))
        began[pairs] = self._earliest(change, keys, batch.time[pairs], clock)

    def _earliest(self, change: Change, keys: Hashes, times: Floats, clock: float) -> Floats:
        if not len(keys):
            return times
        seen = Sparse.of(keys, times, np.minimum)
        seen.values = np.fmin(seen.values, self._units.get(seen.keys, clock))
        self._units.add(change, seen, clock)
        return seen.get(keys)
