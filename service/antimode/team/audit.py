"""The audit log: who did what, and when."""

import itertools
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel

from antimode.backends.store import Change, Store
from antimode.backends.table import StoredValue, Table
from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.schema import moment
from antimode.team.people import SERVICE

RETENTION = 400 * 86400
_PERIOD = 30 * 86400
"""Each has a table of its own, which expires whole."""
_sequence = itertools.count()


class AuditEntry(BaseModel):
    id: str
    """Ids sort by time."""
    time: datetime
    by: str
    action: str
    subject: str
    detail: str = ""
    application: str | None = None
    """None if it concerns the whole service. It is stored only in another application's log."""


class AuditPage(BaseModel):
    entries: list[AuditEntry]
    """Newest first."""
    next: str | None = None
    """The `before` of the following page."""


_ENTRIES = Table("audit", AuditEntry, "json")
_APPLIED = StoredValue(Table("service", dict[str, str], "json"), "configuration")
"""The digests of the configuration that the log names last."""


def entry_of(now: float, by: str, action: str, subject: str, detail: str = "") -> AuditEntry:
    identity = f"{now * 1000:014.0f}-{next(_sequence):08x}-{uuid.uuid4().hex[:8]}"
    return AuditEntry(
        id=identity, time=moment(now), by=by, action=action, subject=subject, detail=detail
    )


def _put(change: Change, entry: AuditEntry) -> None:
    table = _ENTRIES.part(int(entry.time.timestamp() // _PERIOD))
    table.put(change, entry.id, entry)
    change.expire(table.name, RETENTION)


def record(
    change: Change, now: float, by: str, action: str, subject: str, detail: str = ""
) -> None:
    """In the commit of the action itself."""
    _put(change, entry_of(now, by, action, subject, detail))


class AuditLog:
    """For actions that are already done. An entry that the store refuses is kept and tried again.

    So the log never stands in the way of a revert.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[AuditEntry] = []
        self._lock = threading.Lock()

    def record(self, by: str, action: str, subject: str, detail: str = "") -> None:
        self.add(entry_of(self._store.now(), by, action, subject, detail))

    def add(self, entry: AuditEntry) -> None:
        with self._lock:
            self._waiting.append(entry)
        self.flush()

    def flush(self) -> None:
        with self._lock, suppress(UnavailableError):
            if self._waiting:
                change = Change(urgent=True)
                for entry in self._waiting:
                    _put(change, entry)
                self._store.commit(change)
                self._waiting.clear()


def record_configuration(store: Store, config: Config) -> None:
    """Once for each change, however many replicas apply it. Its values may be secrets."""
    if not (source := config.source):
        return
    rubric = config.criteria.fingerprint
    digests = source.sections | {"rubric": rubric, "": source.sha256}

    def note(applied: dict[str, str], change: Change) -> None:
        if applied == digests:
            return
        changed = sorted(key for key, _ in applied.items() ^ digests.items() if key)
        detail = f"SHA-256 {source.sha256}, rubric {rubric}."
        if applied and changed:
            detail += f" Changed: {', '.join(dict.fromkeys(changed))}."
        record(change, store.now(), SERVICE, "configure", source.file, detail)
        applied.clear()
        applied.update(digests)

    _APPLIED.update(store, note)


def read_audit(
    stores: Mapping[str, Store], limit: int, before: str | None, is_limited: bool
) -> AuditPage:
    """Of these applications. An entry that several of them have is given once.

    A reader who `is_limited` to one application learns nothing of the others.
    """
    found: dict[str, AuditEntry] = {}
    for name, store in stores.items():
        own = (e for e in _newest_first(store, before) if not (is_limited and e.application))
        for entry in itertools.islice(own, limit + 1):
            entry.application = entry.application or (None if entry.id in found else name)
            found[entry.id] = entry
    entries = [found[identity] for identity in sorted(found, reverse=True)]
    more = len(entries) > limit
    return AuditPage(entries=entries[:limit], next=entries[limit - 1].id if more else None)


def _newest_first(store: Store, before: str | None) -> Iterator[AuditEntry]:
    now = store.now()
    # One period ahead, for a replica whose clock is.
    for period in range(int(now // _PERIOD) + 1, int((now - RETENTION) // _PERIOD) - 1, -1):
        for identity, stored in sorted(store.read(_ENTRIES.part(period).name).items())[::-1]:
            if before is None or identity < before:
                entry = _ENTRIES.decode(stored)
                if now - entry.time.timestamp() <= RETENTION:
                    yield entry
