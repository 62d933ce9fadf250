"""The log: records in order, in shards that each belong to one worker at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import msgspec


class Record(msgspec.Struct, frozen=True, gc=False):
    offset: int
    time: float
    """When it reached the log, as well as the log knows."""
    value: bytes


class Cursor(NamedTuple):
    """A place in one of a shard's sources."""

    offset: int
    through: float = -math.inf
    """Nothing from this offset on reached the source earlier."""
    life: str = ""
    """Changes when the source's offsets go back, and so come to mean other records."""


@dataclass(frozen=True)
class Fetch:
    """The next records of one source in one shard. With none, it only says how far time has got."""

    shard: int
    source: str
    records: Sequence[Record]
    start: Cursor
    end: Cursor
    ceiling: float = -math.inf
    """No record arrived after this. It is set where the records' own times are estimates."""
    relayed: bool = False
    """The records came by `Log.relay`."""
    loss: str | None = None
    """Why `start` is not where the last commit ended."""


Cursors = Callable[[int], Mapping[str, Cursor]]
"""For a shard, each source's cursor as it is committed in the store."""


class Log(Protocol):
    """Every method may raise UnavailableError."""

    @property
    def shards(self) -> int: ...

    @property
    def topics(self) -> Sequence[str]:
        """The user's own topics that it reads."""
        ...

    @property
    def takes_records(self) -> bool:
        """Whether `append` can be expected to work, as far as is known without trying."""
        ...

    @property
    def trouble(self) -> str | None:
        """What is wrong with it, if that is known without asking it for anything."""
        ...

    def append(self, entries: Sequence[tuple[str | None, bytes]]) -> None:
        """Make all of these (key, value) durable, each in the shard of its key."""
        ...

    def relay(self, parcels: Sequence[tuple[int, bytes]]) -> None:
        """Make all of these (shard, value) durable. Never asked of a log with one shard."""
        ...

    def poll(self, committed: Cursors, timeout: float) -> list[Fetch]:
        """What follows the committed cursors, for every source of each shard held here."""
        ...

    def acknowledge(self, shard: int, offsets: Mapping[str, int], sequence: int) -> None:
        """The shard's commit of this number holds everything before these offsets."""
        ...

    def acknowledged(self, shard: int) -> int:
        """The number of a recent commit that the store once had, or zero if none is known."""
        ...

    def backlog(self, offsets: Mapping[str, int]) -> int:
        """Records past these offsets of all sources."""
        ...

    def close(self) -> None: ...
