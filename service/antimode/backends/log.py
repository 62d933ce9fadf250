"""The log: records in order, in shards that each belong to one worker at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Record(NamedTuple):
    offset: int
    time: float
    """When it reached the log."""
    value: bytes


@dataclass(frozen=True)
class Fetch:
    """The next records of one source in one shard. With none, it only says how far time has got."""

    shard: int
    source: str
    records: Sequence[Record]
    through: float
    """Nothing that reached this source earlier is still unread."""


Offsets = Callable[[int], Mapping[str, int]]
"""For a shard, the next offset of each source as it is committed in the store."""


class Log(Protocol):
    """Every method may raise UnavailableError."""

    @property
    def shards(self) -> int: ...

    def append(self, entries: Sequence[tuple[str | None, bytes]]) -> None:
        """Make all of these (key, value) durable. Those with one key go to one shard."""
        ...

    def poll(self, offsets: Offsets, timeout: float) -> list[Fetch]:
        """What follows the committed offsets, in each shard that this worker holds."""
        ...

    def acknowledge(self, shard: int, source: str, next_offset: int) -> None:
        """Everything before this offset is committed in the store."""
        ...

    def backlog(self) -> int:
        """Records that are not yet acknowledged."""
        ...

    def close(self) -> None: ...
