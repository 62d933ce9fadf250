"""How far each shard has got, and what it could not read."""

import math
from collections import Counter
from datetime import datetime
from typing import NamedTuple

import msgspec
from pydantic import BaseModel

from antimode.backends.log import Cursor


class DeadLetter(BaseModel):
    """A record that could not be read: where it is and why, never what it says."""

    shard: int
    source: str
    offset: int
    time: datetime
    reason: str


class Loss(BaseModel):
    """Events or state are gone, and no rollout that began before `time` can be trusted."""

    shard: int | None
    """None for spans, which have no shard yet."""
    time: datetime
    reason: str
    store_emptied: bool = False
    """The store came back with nothing in it, not even which rollouts were running."""


class Mark(NamedTuple):
    """The last event that a shard was relayed from one source."""

    life: str
    offset: int


class Position(msgspec.Struct):
    """Committed with every change that a shard makes, on condition that it was as last read."""

    shards: int
    sequence: int = 0
    cursors: dict[str, Cursor] = {}
    marks: dict[str, Mark] = {}
    clock: float = -math.inf
    """Every event that belongs in this shard and reached the log before this is counted."""
    scored_through: float = -math.inf
    """Every record that reached this shard before this is counted, or relayed to its own."""
    counts: dict[str, int] = {}
    dead_letters: list[DeadLetter] = []
    loss: Loss | None = None
    evictions: int | None = None
    """The store's count of them at this commit."""


def offsets(positions: list[Position]) -> dict[str, int]:
    return {source: at.offset for p in positions for source, at in p.cursors.items()}


def total_counts(positions: list[Position]) -> Counter[str]:
    return sum((Counter(position.counts) for position in positions), Counter())
