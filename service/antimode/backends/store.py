"""The store: named tables of records, changed atomically and conditionally.

Counters, queues and lists are all built on this, above the backends, so no rule is written twice.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from antimode.errors import UnavailableError

Result = TypeVar("Result")
Clock = Callable[[], float]
"""Gives Unix seconds."""
_MAX_CONFLICTS = 100


@dataclass
class Change:
    """Writes that land together, and only if every expected record is still as it was read."""

    expected: dict[tuple[str, str], bytes | None] = field(default_factory=dict)
    """(table, key) to its exact bytes, or None for "absent"."""
    writes: dict[tuple[str, str], bytes | None] = field(default_factory=dict)
    """(table, key) to its new bytes, or None to delete it."""
    lifetimes: dict[str, float] = field(default_factory=dict)
    """Seconds from now after which a whole table is dropped, applied after the writes."""
    moves: dict[str, str] = field(default_factory=dict)
    """Tables to rename, after the writes. A replica that still uses the old name is refused."""
    urgent: bool = False
    """It moves users or tells a hook, so it may use the space that is kept for a full disk."""
    deferrable: bool = False
    """A revert depends on it, so it takes effect even if a shared store refuses to write it.
    Every replica then reads it as if it were stored, until it can be."""
    ends_erasure: bool = False
    """A store that has a file of its own first rids it of every trace of deleted records."""

    def expect(self, table: str, key: str, value: bytes | None) -> None:
        self.expected[table, key] = value

    def put(self, table: str, key: str, value: bytes) -> None:
        self.writes[table, key] = value

    def delete(self, table: str, key: str) -> None:
        self.writes[table, key] = None

    def expire(self, table: str, seconds: float) -> None:
        self.lifetimes[table] = seconds


class StoredRecord(NamedTuple):
    table: str
    key: str
    value: bytes
    until: float | None
    """When its table expires, by the store's clock."""


class Store(Protocol):
    """Safe to share between threads. Every method may raise UnavailableError."""

    now: Clock
    """Tables expire by this clock. It is the service's only one, so a test can set it."""

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def keys(self, table: str) -> list[str]: ...

    def read(self, table: str) -> dict[str, bytes]:
        """One consistent view of a whole table."""
        ...

    def commit(self, change: Change) -> bool:
        """Make the change durable, or return False and change nothing if an expectation fails."""
        ...

    def snapshot(self) -> Iterator[StoredRecord]:
        """Every record as it was when the first is asked for. Commits go on meanwhile."""
        ...

    def evictions(self) -> int:
        """How many tables the server has dropped for want of memory, since it started."""
        ...

    def close(self) -> None: ...


def transact(store: Store, attempt: Callable[[Change], Result]) -> Result:
    """Let `attempt` read and fill a change, again and again until the change commits."""
    for _ in range(_MAX_CONFLICTS):
        change = Change()
        result = attempt(change)
        if not change.writes or store.commit(change):
            return result
    raise UnavailableError("the store is too busy with other changes to the same record")
