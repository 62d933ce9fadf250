"""The store in one SQLite file, for a service on a single machine."""

import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from antimode.backends.sqlite.reserve import Reserve
from antimode.backends.store import Change, Clock, StoredRecord
from antimode.errors import UnavailableError

_SWEEP_SECONDS = 5.0
_BUSY_MS, _CHECKPOINT_BUSY_MS = 5000, 100
"""How long to wait for another connection. A checkpoint would wait for a backup to end."""
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
CREATE TABLE IF NOT EXISTS records (
    name TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (name, key)
);
CREATE TABLE IF NOT EXISTS lifetimes (name TEXT PRIMARY KEY, until REAL NOT NULL);
CREATE INDEX IF NOT EXISTS lifetimes_by_end ON lifetimes (until);
"""
_LIVE = """FROM records WHERE name = :name
    AND NOT EXISTS (SELECT 1 FROM lifetimes WHERE name = :name AND until <= :now)"""
_GET = "SELECT value FROM records WHERE name = ? AND key = ?"
_AMONG = "SELECT key, value FROM records WHERE name = ? AND key IN (%s)"
_KEYS_AT_ONCE = 256
_ALL = """SELECT name, key, value, until FROM records LEFT JOIN lifetimes USING (name)
    WHERE until IS NULL OR until > ?"""
_PUT = """INSERT INTO records VALUES (?, ?, ?)
    ON CONFLICT (name, key) DO UPDATE SET value = excluded.value"""


class SqliteStore:
    def __init__(self, path: Path, clock: Clock = time.time) -> None:
        self._path, self.now = path, clock
        self._lock = threading.Lock()
        self._next_sweep, self._reserve = 0.0, Reserve(path.with_name("reserve"))
        with self._exclusive():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._db.executescript(_SETUP)

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._transaction("DEFERRED"):
            ended = "SELECT 1 FROM lifetimes WHERE name = ? AND until <= ?"
            if self._db.execute(ended, (table, self.now())).fetchone():
                return [None] * len(keys)
            found: dict[str, bytes] = {}
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                some = keys[start : start + _KEYS_AT_ONCE]
                found.update(self._db.execute(_AMONG % ",".join("?" * len(some)), (table, *some)))
            return [found.get(key) for key in keys]

    def keys(self, table: str) -> list[str]:
        with self._transaction("DEFERRED"):
            return [key for (key,) in self._select("key", table)]

    def read(self, table: str) -> dict[str, bytes]:
        with self._transaction("DEFERRED"):
            return dict(self._select("key, value", table))

    def commit(self, change: Change) -> bool:
        if change.ends_erasure:
            self._rebuild()
        while True:
            try:
                return self._commit(change)
            except UnavailableError:
                if not (change.urgent and self._reserve.release()):
                    raise

    def _commit(self, change: Change) -> bool:
        with self._transaction("IMMEDIATE"):
            self._path.stat()  # SQLite would go on writing to a file that has been deleted.
            self._drop_expired()
            if any(self._value(*place) != value for place, value in change.expected.items()):
                return False
            writes = change.writes.items()
            self._db.executemany(
                _PUT, ((*place, value) for place, value in writes if value is not None)
            )
            self._db.executemany(
                "DELETE FROM records WHERE name = ? AND key = ?",
                (place for place, value in writes if value is None),
            )
            self._db.executemany(
                "REPLACE INTO lifetimes VALUES (?, ?)",
                ((table, self.now() + seconds) for table, seconds in change.lifetimes.items()),
            )
            # No other process can have the data folder open, so nobody is left to refuse.
            self._db.executemany(
                "UPDATE records SET name = ?2 WHERE name = ?1", change.moves.items()
            )
            return True

    def _rebuild(self) -> None:
        """Rebalancing leaves stray copies of rows in pages, which `secure_delete` never reaches."""
        with self._exclusive():
            if shutil.disk_usage(self._path).free < 2 * self._path.stat().st_size:
                raise UnavailableError(f"the disk has no room to rebuild {self._path}")
            self._db.execute("VACUUM")
            self._sweep()

    def snapshot(self) -> Iterator[StoredRecord]:
        # One statement sees one state, and on a connection of its own it holds up no commit.
        address = f"{self._path.absolute().as_uri()}?mode=ro"
        with (
            self._reaching_file(),
            closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as reader,
        ):
            yield from map(StoredRecord._make, reader.execute(_ALL, (self.now(),)))

    def evictions(self) -> int:
        return 0

    def close(self) -> None:
        with self._exclusive():
            self._db.close()

    def _value(self, table: str, key: str) -> bytes | None:
        row = self._db.execute(_GET, (table, key)).fetchone()
        return row[0] if row else None

    def _select(self, columns: str, table: str) -> sqlite3.Cursor:
        return self._db.execute(f"SELECT {columns} {_LIVE}", {"name": table, "now": self.now()})

    def _drop_expired(self) -> None:
        ended = self._db.execute(
            "SELECT name FROM lifetimes WHERE until <= ?", (self.now(),)
        ).fetchall()
        self._db.executemany("DELETE FROM records WHERE name = ?", ended)
        self._db.executemany("DELETE FROM lifetimes WHERE name = ?", ended)

    def _sweep(self) -> None:
        """Erase what has expired even if nobody writes, and its copies in the write-ahead log."""
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        self._reserve.fill()
        # A full disk must not fail a read; the next commit reports it.
        with suppress(sqlite3.OperationalError):
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._drop_expired()
            self._db.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_BUSY_MS}")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._db.execute(f"PRAGMA busy_timeout = {_BUSY_MS}")

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[None]:
        with self._exclusive():
            if time.monotonic() >= self._next_sweep:
                self._sweep()
            with self._db:
                self._db.execute(f"BEGIN {mode}")
                yield

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock, self._reaching_file():
            yield

    @contextmanager
    def _reaching_file(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise UnavailableError(f"the store {self._path} is unavailable: {error}") from error
