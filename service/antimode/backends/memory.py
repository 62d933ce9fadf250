"""A store that lives and dies with the process, for replay."""

import math
import threading
import time
from collections.abc import Iterator, Sequence

from antimode.backends.store import Change, Clock, StoredRecord


class MemoryStore:
    def __init__(self, clock: Clock = time.time) -> None:
        self.now = clock
        self._tables: dict[str, dict[str, bytes]] = {}
        self._expiries: dict[str, float] = {}
        self._lock = threading.Lock()

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._lock:
            records = self._live(table)
            return [records.get(key) for key in keys]

    def keys(self, table: str) -> list[str]:
        return list(self.read(table))

    def read(self, table: str) -> dict[str, bytes]:
        with self._lock:
            return dict(self._live(table))

    def _live(self, table: str) -> dict[str, bytes]:
        expired = self._expiries.get(table, math.inf) <= self.now()
        return {} if expired else self._tables.get(table, {})

    def commit(self, change: Change) -> bool:
        with self._lock:
            now = self.now()
            for table in [table for table, at in self._expiries.items() if at <= now]:
                self._tables.pop(table, None)
                del self._expiries[table]
            for (table, key), value in change.expected.items():
                if self._tables.get(table, {}).get(key) != value:
                    return False
            for (table, key), value in change.writes.items():
                if value is None:
                    self._tables.get(table, {}).pop(key, None)
                else:
                    self._tables.setdefault(table, {})[key] = value
            self._expiries.update({table: now + s for table, s in change.lifetimes.items()})
            self._tables |= {new: self._tables.pop(old, {}) for old, new in change.moves.items()}
            return True

    def snapshot(self) -> Iterator[StoredRecord]:
        with self._lock:
            records = [
                StoredRecord(table, key, value, self._expiries.get(table))
                for table in self._tables
                for key, value in self._live(table).items()
            ]
        yield from records

    def evictions(self) -> int:
        return 0

    def close(self) -> None:
        self._tables.clear()
