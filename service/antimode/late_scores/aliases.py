"""Which answer a late score means when it gives only an id, or a unit."""

from collections.abc import Sequence

import numpy as np

from antimode.backends.store import Change
from antimode.late_scores.inbox import TIME, alias_keys
from antimode.late_scores.score import LateScore, key_of_stored
from antimode.late_scores.tables import UnscoredEvents
from antimode.rubric.batch import identities
from antimode.state.counts.runs import Recent
from antimode.stats.arrays import Hashes
from antimode.stats.sparse import Sparse

WIDTH = 4
_TIME, _HELD_UNTIL = 2, 3
AMBIGUOUS = 0
"""In place of an identity, where a key could mean two events."""
_HALF = 2**32


class Aliases:
    """The event that each id and each unit stands for. An instance serves one commit.

    A key's row has both halves of the event's identity, the event's time, and a time until which
    the key must not move on to a later event, so that a changed vote finds the same one.
    """

    def __init__(
        self,
        known: Recent,
        events: Sequence[UnscoredEvents],
        scores: Sequence[LateScore],
        now: float,
    ) -> None:
        self._known, self._now, self._scores = known, now, scores
        keys = alias_keys([s.id for s in scores], [key_of_stored(s.unit) for s in scores])
        self._keys = np.where(keys[:, 0] > 0, keys[:, 0], keys[:, 1])
        given = [entry.aliases.ravel() for entry in events if entry.aliases is not None]
        wanted = np.unique(np.concatenate([self._keys, *given]))
        rows = zip(wanted.tolist(), known.get(wanted, now).tolist(), strict=True)
        self._rows = {key: row for key, row in rows if not np.isnan(row[0])}
        self._changed: dict[int, list[float]] = {}
        self.arrived: dict[int, int] = {}
        """Keys that have just got their first event, for which a score may be waiting."""
        for entry in events:
            if entry.aliases is not None:
                named = (
                    entry.aliases.tolist(),
                    entry.identity.tolist(),
                    entry.columns[:, TIME].tolist(),
                )
                for (by_id, by_unit), identity, time in zip(*named, strict=True):
                    self._point(by_id, identity, time, moves=False)
                    self._point(by_unit, identity, time, moves=True)

    def _point(self, key: int, identity: int, time: float, moves: bool) -> None:
        """A unit's key `moves` on to its latest event. An id's stays with its first."""
        row = self._rows.get(key)
        if not key or (row and self._identity(key) == identity):
            return
        if row and moves and (time < row[_TIME] or self._now < row[_HELD_UNTIL]):
            return
        # Two answers under one id, or to one request of a unit.
        if row and (not moves or time == row[_TIME]):
            identity = AMBIGUOUS
        if not row or key in self.arrived:
            self.arrived[key] = identity
        self._rows[key] = self._changed[key] = [*divmod(identity, _HALF), time, 0]

    def _identity(self, key: int) -> int:
        high, low = self._rows[key][:2]
        return int(high) * _HALF + int(low)

    def resolve(self, hold: float) -> Hashes:
        """For each score: its event's identity, AMBIGUOUS, or the key under which it waits."""
        named = identities((s.variant or "", s.variant and s.id) for s in self._scores).tolist()
        for index, key in enumerate(self._keys.tolist()):
            if not named[index]:
                named[index] = self._identity(key) if key in self._rows else key
                if key in self._rows and self._scores[index].unit:
                    self._rows[key][_HELD_UNTIL] = self._now + hold
                    self._changed[key] = self._rows[key]
        return np.array(named, np.uint64)

    def save(self, change: Change) -> None:
        if self._changed:
            keys, rows = (
                np.array([*self._changed], np.uint64),
                np.array([*self._changed.values()], float),
            )
            self._known.add(change, Sparse.of(keys, rows, None), self._now)
