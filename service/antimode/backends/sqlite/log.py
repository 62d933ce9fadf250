"""The log in one SQLite file. A record leaves the file as soon as it has been scored."""

import json
import math
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from antimode.backends.log import Cursor, Cursors, Fetch, Record
from antimode.backends.sqlite.reserve import is_nearly_full
from antimode.backends.store import Clock
from antimode.errors import InputError, UnavailableError

_BATCH_RECORDS, _BATCH_BYTES = 4096, 32 << 20
# A rollback journal cut to nothing at each commit, unlike a write-ahead log, keeps no old text.
# FAST zeroes deleted text within pages in use. Auto-vacuum overwrites or cuts off every free page.
_SETUP = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = FAST;
PRAGMA locking_mode = {locking};
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS identity (source TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS records (
    position INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, value BLOB NOT NULL
);
COMMIT;
"""
_FROM = "SELECT * FROM records WHERE position >= ? ORDER BY position"
_ANY = "SELECT 1 FROM records WHERE position >= ?"
_SPAN = "SELECT (SELECT max(position) FROM records) - (SELECT min(position) FROM records) + 1"
_POLL_SECONDS, _RETRY_SECONDS = 0.025, 5.0
_FIRST = """SELECT coalesce(
    (SELECT min(position) FROM records), (SELECT seq + 1 FROM sqlite_sequence), 1
)"""
_SIZE = "SELECT count(*), coalesce(sum(length(value)), 0) FROM records"
_BEFORE, _AMONG = "WHERE position < ?", "WHERE position IN (SELECT value FROM json_each(?))"


class InUseError(InputError):
    """Another process has the file open."""


class SqliteLog:
    shards, topics = 1, ()

    def __init__(
        self, path: Path, max_backlog_bytes: int, clock: Clock = time.time, shared: bool = False
    ) -> None:
        """Unless it is `shared`, no other process can open the file."""
        self._path, self._shared, self._full_at = path, shared, math.inf
        self.max_bytes, self._now = max_backlog_bytes, clock
        self.trouble: str | None = None
        """Why the last append failed."""
        self._failed_at = -math.inf
        self._changed = threading.Condition()
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.touch(mode=0o600)
            self._db = sqlite3.connect(path, timeout=10 if shared else 2, check_same_thread=False)
            self._db.executescript(_SETUP.format(locking="NORMAL" if shared else "EXCLUSIVE"))
        except (OSError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InUseError(f"cannot open {path}: another service is using it") from None
            raise InputError(f"cannot open {path}: {error}") from None
        with self._transaction():
            # Offsets are filed under this name, so a new file never meets an old file's offsets.
            if not self._db.execute("SELECT 1 FROM identity").fetchone():
                self._db.execute("INSERT INTO identity VALUES (?)", (f"log-{uuid.uuid4().hex}",))
            (self._source,) = self._db.execute("SELECT source FROM identity").fetchone()
            self._records, self._bytes = self._db.execute(_SIZE).fetchone()

    @property
    def takes_records(self) -> bool:
        """After a failure it is soon tried again, since only an append shows that it works."""
        failing = self.trouble and time.monotonic() - self._failed_at < _RETRY_SECONDS
        if failing or not self._path.exists() or is_nearly_full(self._path):
            return False
        return self._held_bytes() < self._full_at

    def _held_bytes(self) -> int:
        """Where others write too, only the file knows. It shrinks with every deletion."""
        return self._path.stat().st_size if self._shared else int(self._bytes)

    def append(self, entries: Sequence[tuple[str | None, bytes]]) -> None:
        size = sum(len(value) for _, value in entries)
        with self._changed:
            if not self._path.exists():
                raise self._failure(f"{self._path} has been deleted; restart")
            if (held := self._held_bytes()) + size > self.max_bytes and self.backlog({}):
                self._full_at = held
                raise UnavailableError(f"the backlog is at its limit of {self.max_bytes >> 20} MB")
            try:
                with self._transaction():
                    now, self._full_at = self._now(), math.inf
                    self._db.executemany(
                        "INSERT INTO records (time, value) VALUES (?, ?)",
                        ((now, value) for _, value in entries),
                    )
            except UnavailableError as error:
                raise self._failure(str(error)) from None
            self._records, self._bytes = self._records + len(entries), self._bytes + size
            self.trouble = None
            self._changed.notify_all()

    def _failure(self, why: str) -> UnavailableError:
        self.trouble, self._failed_at = why, time.monotonic()
        return UnavailableError(why)

    def relay(self, parcels: Sequence[tuple[int, bytes]]) -> None:
        raise AssertionError("there is no other shard")

    def poll(self, committed: Cursors, timeout: float) -> list[Fetch]:
        cursors = committed(0)
        offset = cursors.get(self._source, Cursor(0)).offset
        # After a crash between the commit and its acknowledgement, scored text is still here.
        self._erase_before(offset)
        fetch = self._wait_and_fetch(first := self._first(), timeout)
        if self._source in cursors and first != max(offset, 1):
            return [replace(fetch, loss="the log or the store came back with an older state")]
        return [self._unless_replaced(fetch, cursors)]

    def _first(self) -> int:
        """The position of the oldest record that has not been erased, or of the next to come."""
        with self._transaction():
            return int(self._db.execute(_FIRST).fetchone()[0])

    def _unless_replaced(self, fetch: Fetch, cursors: Mapping[str, Cursor]) -> Fetch:
        if cursors and self._source not in cursors:
            return replace(fetch, loss=f"{self._path.name} was deleted, with all that waited in it")
        return fetch

    def _wait_and_fetch(self, offset: int, timeout: float) -> Fetch:
        until = time.monotonic() + timeout
        with self._changed:
            while True:
                with self._transaction():
                    left = until - time.monotonic()
                    if left <= 0 or self._db.execute(_ANY, (offset,)).fetchone():
                        return self._fetch(offset)
                self._changed.wait(min(left, _POLL_SECONDS) if self._shared else left)

    def _fetch(self, offset: int) -> Fetch:
        records: list[Record] = []
        size, through = 0, self._now()
        for row in self._db.execute(_FROM, (offset,)):
            if len(records) >= _BATCH_RECORDS or size >= _BATCH_BYTES:
                through = row[1]
                break
            records.append(Record(*row))
            size += len(row[2])
        start = Cursor(offset, records[0].time if records else through)
        end = Cursor(records[-1].offset + 1 if records else offset, through)
        return Fetch(0, self._source, records, start, end)

    def acknowledge(self, shard: int, offsets: Mapping[str, int], sequence: int) -> None:
        self._erase_before(offsets[self._source])

    def acknowledged(self, shard: int) -> int:
        return int(self._first() > 1)

    def _erase_before(self, next_offset: int, also: Sequence[int] = ()) -> None:
        with self._changed:
            records = size = 0
            with self._transaction():
                for where, given in ((_BEFORE, next_offset), (_AMONG, json.dumps(also))):
                    count, length = self._db.execute(f"{_SIZE} {where}", (given,)).fetchone()
                    if count:
                        self._db.execute(f"DELETE FROM records {where}", (given,))
                    records, size = records + count, size + length
            self._records, self._bytes = self._records - records, self._bytes - size

    def backlog(self, offsets: Mapping[str, int]) -> int:
        if not self._shared:
            return int(self._records)
        with self._transaction():
            return int(self._db.execute(_SPAN).fetchone()[0] or 0)

    def close(self) -> None:
        with self._changed:
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._changed, self._db:
                if self._shared:
                    # For a read too: no record may be on its way in with an earlier time.
                    self._db.execute("BEGIN EXCLUSIVE")
                yield
        except sqlite3.Error as error:
            raise UnavailableError(f"the log cannot be used: {error}") from None
