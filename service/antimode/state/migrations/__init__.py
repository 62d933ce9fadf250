"""Bringing a store up to this release's format. There is no way back.

First the tables that every commit and verdict depend on are moved, in one step, so that a replica
of the last release can do neither. Then records are rewritten, in one commit with the version.
"""

from typing import Any

from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Held, Table
from antimode.errors import InputError, UnavailableError
from antimode.hooks.records import OPEN
from antimode.state import tables
from antimode.state.migrations import format_1

FORMAT_VERSION = 2
_FENCED = (
    *(table.name for table in (tables.POSITIONS, tables.LEASES, tables.LATE_INBOX)),
    *(tables.ATTEMPTS.name, tables.NAMES, tables.RUNNING, tables.ALERTS.name, OPEN),
)
_MOVED = "service", "moved to format 2"


def is_outdated(store: Store) -> bool:
    return 0 < tables.FORMAT.read(store) < FORMAT_VERSION


def migrate(store: Store) -> None:
    """Mark a new store, migrate an older one, and refuse one that a later release has written."""

    def attempt(change: Change) -> None:
        version = Held(store, tables.FORMAT)
        if version.value > FORMAT_VERSION:
            raise InputError(
                f"the stored state has format version {version.value} and this release reads "
                f"up to {FORMAT_VERSION}; upgrade Antimode"
            )
        if version.value == 1:
            _fence(store)
            try:
                _rewrite(store, change)
            except (KeyError, TypeError, ValueError):
                # Unless another replica has just rewritten them, in which case this commit fails.
                if is_outdated(store):
                    raise
        version.value = FORMAT_VERSION
        version.save(change)

    transact(store, attempt)


def _fence(store: Store) -> None:
    """Once, however many new replicas start together and wherever one of them dies."""
    if store.get(_MOVED[0], [_MOVED[1]]) == [None]:
        change = Change(moves={name.removesuffix("@2"): name for name in _FENCED})
        change.expect(*_MOVED, None)
        change.put(*_MOVED, b"yes")
        try:
            store.commit(change)
        except UnavailableError:
            # If another replica has just moved them, the old names refuse this one too.
            if store.get(_MOVED[0], [_MOVED[1]]) == [None]:
                raise


def _rewrite(store: Store, change: Change) -> None:
    evidence, feed, service = (
        Table(table.name, dict[str, Any])
        for table in (tables.EVIDENCE, tables.FEED, tables.WATCH.table)
    )
    for attempt, rollout in tables.ATTEMPTS.get(store, store.keys(tables.RUNNING)).items():
        for stored in evidence.get(store, [attempt]).values():
            format_1.upgrade_trial(stored["trial"], rollout.plan)
            evidence.put(change, attempt, stored)
        for key, entry in feed.part(attempt).read(store).items():
            if entry["arrivals"]:
                format_1.upgrade_arrivals(entry["arrivals"], rollout.plan)
                feed.part(attempt).put(change, key, entry)
    for key, watch in service.get(store, [tables.WATCH.key]).items():
        format_1.upgrade_watch(watch, tables.ALERTS.read(store).values())
        service.put(change, key, watch)
