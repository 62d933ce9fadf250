"""How far each shard has got, which is also the stream's clock."""

import math
from collections import Counter
from datetime import datetime

import msgspec
from pydantic import BaseModel

from antimode.backends.store import Store
from antimode.packing import unpack

TABLE = "positions"


class DeadLetter(BaseModel):
    """A record that could not be read: where it is and why, never what it says."""

    shard: int
    source: str
    offset: int
    time: datetime
    reason: str


class Position(msgspec.Struct):
    """Committed with every change that a shard makes, on condition that it was as last read."""

    shards: int
    sequence: int = 0
    offsets: dict[str, int] = {}
    through: dict[str, float] = {}
    counts: dict[str, int] = {}
    dead_letters: list[DeadLetter] = []

    @property
    def clock(self) -> float:
        return min(self.through.values(), default=-math.inf)


def read_positions(store: Store) -> list[Position]:
    return [unpack(stored, Position) for stored in store.read(TABLE).values()]


def stream_clock(positions: list[Position]) -> float:
    """Every record that reached the log before this time is counted, in every shard."""
    if not positions or len(positions) < max(position.shards for position in positions):
        return -math.inf
    return min(position.clock for position in positions)


def total_counts(positions: list[Position]) -> Counter[str]:
    return sum((Counter(position.counts) for position in positions), Counter())
