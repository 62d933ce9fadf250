"""Putting a backup into an empty store. `first_start.py` then makes it safe to serve."""

from typing import NamedTuple

import msgspec

from antimode.backends.store import Change, Store, StoredRecord
from antimode.backends.table import Table
from antimode.backups.file import Backup
from antimode.errors import InputError
from antimode.hooks.records import OPEN, Entry, load
from antimode.migrations import migrate
from antimode.schema import moment
from antimode.state import tables
from antimode.state.positions import Position, total_counts
from antimode.team import audit
from antimode.team.tokens import TOKENS


class NotEmptyError(InputError):
    """A restore never mixes a backup with other state."""


class Restore(msgspec.Struct):
    """It is in the store from the first write of a restore until the first start after it."""

    checksum: bytes
    taken: float
    finished: bool = False
    sequence: int = 0
    """The highest of the old shards'. Records are filed under them, so the new ones go on."""
    counts: dict[str, int] = {}

    @property
    def origin(self) -> str:
        return f"a backup of {moment(self.taken):%Y-%m-%d %H:%M:%S} UTC"


class Restored(NamedTuple):
    """What a person should check, since the backup knows nothing of what came after it."""

    origin: str
    running: list[str]
    live: dict[str, str]
    unsent: list[Entry]
    tokens: list[str]
    """The names of those that were in force, whether or not they have been kept."""


RESTORE, RESTORE_KEY = Table("service", Restore), "restore"
_OF_THE_OLD_SERVICE = {
    table.name
    for table in (
        tables.POSITIONS,
        tables.TOPIC_STARTS,
        tables.LEASES,
        tables.SESSIONS,
        tables.UNEXPOSED,
    )
}
"""With their parts, these describe its log, its processes and who was calling it at the time."""


def restore(backup: Backup, store: Store, by: str, keep_tokens: bool = False) -> Restored:
    """No service starts on the store until this has finished. If it fails, it can be run again."""
    progress, positions, tokens = _begin(backup, store), list[Position](), []
    for batch in backup.batches():
        change, now = Change(), store.now()
        for record in batch:
            if record.table == tables.POSITIONS.name:
                positions.append(tables.POSITIONS.decode(record.value))
            if record.table == TOKENS.name and not (token := TOKENS.decode(record.value)).revoked:
                tokens.append(token.name)
                if not keep_tokens:
                    continue
            if record.table.partition("/")[0] == tables.IDS.name:
                record = _for_every_shard(record, backup.header.time)
            _put(change, record, now)
        store.commit(change)
    migrate(store)
    restored = _report(store, progress, sorted(tokens))
    progress.finished, progress.counts = True, dict(total_counts(positions))
    progress.sequence = max((position.sequence for position in positions), default=0)
    RESTORE.put(change := Change(), RESTORE_KEY, progress)
    detail = f"From {progress.origin}." + " Its tokens were kept." * keep_tokens
    audit.record(change, store.now(), by, "restore", backup.header.application, detail)
    store.commit(change)
    return restored


def _begin(backup: Backup, store: Store) -> Restore:
    progress = Restore(backup.checksum, backup.header.time)
    if RESTORE.get(store, [RESTORE_KEY]).get(RESTORE_KEY) == progress:
        return progress
    # Every store that a service has opened has its format.
    change = Change()
    change.expect(tables.FORMAT.table.name, tables.FORMAT.key, None)
    change.expect(RESTORE.name, RESTORE_KEY, None)
    RESTORE.put(change, RESTORE_KEY, progress)
    if store.keys(RESTORE.name) or not store.commit(change):
        raise NotEmptyError(f"the store of {backup.header.application} is not empty")
    return progress


def _for_every_shard(ids: StoredRecord, taken: float) -> StoredRecord:
    """The backup's time keeps their keys apart from those of an earlier restore."""
    key = f"{tables.RESTORED}/{taken}/{ids.key}"
    return ids._replace(table=tables.IDS.part(tables.RESTORED).name, key=key)


def _put(change: Change, record: StoredRecord, now: float) -> None:
    has_expired = record.until is not None and record.until <= now
    if not (has_expired or record.table.partition("/")[0] in _OF_THE_OLD_SERVICE):
        change.put(record.table, record.key, record.value)
        if record.until is not None:
            change.expire(record.table, record.until - now)


def unsent(store: Store) -> list[Entry]:
    """The deliveries that waited when the backup was taken. Most will have arrived since."""
    return [entry for entry in load(store, OPEN) if not (entry.finished or entry.delivered_at)]


def _report(store: Store, progress: Restore, tokens: list[str]) -> Restored:
    running = tables.ATTEMPTS.get(store, store.keys(tables.RUNNING)).values()
    releases = sorted(tables.RELEASES.read(store).items())
    live = {name: release.live.variant for name, release in releases if release.live}
    names = sorted(rollout.spec.name for rollout in running)
    return Restored(progress.origin, names, live, unsent(store), tokens)
