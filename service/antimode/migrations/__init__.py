"""Bringing a store up to this release's format. There is no way back.

First the tables that every commit and verdict depend on are moved, in one step, so that a replica
of the last release can do neither. Then records are rewritten, in one commit with the version.
"""

from typing import Any

from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Held, Table
from antimode.errors import InputError, UnavailableError
from antimode.hooks.records import OPEN
from antimode.migrations import alerts, format_1, format_2
from antimode.monitor.alert import Alert
from antimode.rollouts.releases import Releases
from antimode.state import tables

FORMAT_VERSION = 3
_FENCED = (
    *(tables.POSITIONS.name, tables.LEASES.name, tables.LATE_INBOX_NAME),
    *(tables.ATTEMPTS.name, tables.NAMES, tables.RUNNING, tables.ALERTS.name, OPEN),
)
_MOVED = "service", "moved to format 3"
_MOVED_TO_FORMAT_2 = "service", "moved to format 2"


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
        if 0 < version.value < FORMAT_VERSION:
            _fence(store, version.value)
            try:
                _rewrite(store, change, version.value)
            except (AttributeError, KeyError, TypeError, ValueError):
                # Unless another replica has just rewritten them, in which case this commit fails.
                if is_outdated(store):
                    raise
        version.value = FORMAT_VERSION
        version.save(change)

    transact(store, attempt)


def _fence(store: Store, version: int) -> None:
    """Once, however many new replicas start together and wherever one of them dies."""
    if store.get(_MOVED[0], [_MOVED[1]]) == [None]:
        # The last release may have died half way from format 1.
        moved = version == 2 or store.get(_MOVED_TO_FORMAT_2[0], [_MOVED_TO_FORMAT_2[1]]) != [None]
        change = Change(moves={name.replace("@3", "@2" * moved): name for name in _FENCED})
        change.expect(*_MOVED, None)
        change.put(*_MOVED, b"yes")
        try:
            store.commit(change)
        except UnavailableError:
            # If another replica has just moved them, the old names refuse this one too.
            if store.get(_MOVED[0], [_MOVED[1]]) == [None]:
                raise


def _rewrite(store: Store, change: Change, version: int) -> None:
    attempts = Table(tables.ATTEMPTS.name, dict[str, Any], "json")
    evidence, feed, service = (
        Table(table.name, dict[str, Any])
        for table in (tables.EVIDENCE, tables.FEED, tables.WATCH.table)
    )
    rollouts = []
    for key, attempt in attempts.read(store).items():
        format_2.upgrade_attempt(attempt)
        attempts.put(change, key, attempt)
        rollout = tables.ATTEMPTS.decode(attempts.encode(attempt))
        rollouts.append(rollout)
        for stored in evidence.get(store, [key]).values():
            if version == 1:
                format_1.upgrade_trial(stored["trial"], rollout.plan)
                stored = evidence.decode(evidence.encode(stored))
            format_2.upgrade_trial(stored["trial"], rollout)
            evidence.put(change, key, stored)
        for place, entry in ({} if rollout.final else feed.part(key).read(store)).items():
            if entry["arrivals"]:
                if version == 1:
                    format_1.upgrade_arrivals(entry["arrivals"], rollout.plan)
                format_2.upgrade_arrivals(entry["arrivals"])
                feed.part(key).put(change, place, entry)
    for name, release in format_2.releases_of(rollouts).items():
        Releases(store).put(change, name, release)
    known = [Alert(**alert) for alert in alerts.upgrade_stored(store, change)]
    for key, watch in service.get(store, [tables.WATCH.key]).items():
        if version == 1:
            format_1.upgrade_watch(watch, known)
        service.put(change, key, alerts.upgrade_watch(watch))
