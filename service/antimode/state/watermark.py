"""The time up to which everything has been read. It comes from the log, never from events."""

import math
from typing import NamedTuple

from antimode.backends.store import Store
from antimode.schema import moment
from antimode.state.positions import Loss, Position
from antimode.state.tables import LATE_INBOX_NAME, POSITIONS, TRACES

STALE_SECONDS = 5.0
"""Further behind the log than this, the backlog could hold a broken gate."""


class Watermark(NamedTuple):
    counted: float
    """Every event, late score and trace that arrived before this is counted, in every shard."""
    lag: float
    """Seconds of backlog. A trace that waits for its last span holds `counted`, but is no lag."""
    positions: list[Position]

    @property
    def stale(self) -> bool:
        return self.lag > STALE_SECONDS


def read_watermark(store: Store) -> Watermark:
    positions = read_positions(store)
    counted = read = min(log_watermark(positions), _late_scores_watermark(store))
    if (traces := TRACES.read(store)).in_use:
        unread = [arrived for logged, arrived in traces.handovers if logged >= read]
        read = min(read, traces.read_through)
        counted = min(read, traces.held_since, *unread)
    return Watermark(counted, max(store.now() - read, 0), positions)


def read_positions(store: Store) -> list[Position]:
    return list(POSITIONS.read(store).values())


def read_losses(store: Store, since: float = -math.inf) -> list[Loss]:
    """The latest of each shard and of the traces, newest first. Read the watermark before them."""
    found = [position.loss for position in read_positions(store) if position.loss]
    if lost := TRACES.read(store).loss:
        found.append(Loss(shard=None, time=moment(lost[0]), reason=lost[1]))
    recent = [loss for loss in found if loss.time.timestamp() >= since]
    return sorted(recent, key=lambda loss: loss.time, reverse=True)


def log_watermark(positions: list[Position]) -> float:
    """Every event that reached the log before this is counted. Traces and late scores may wait."""
    return min(p.clock for p in positions) if _are_all(positions) else -math.inf


def relay_watermark(positions: list[Position]) -> float:
    """Nothing that reached the log before this time is still to be relayed."""
    return min(p.scored_through for p in positions) if _are_all(positions) else -math.inf


def arrival_of(late_inbox_key: str) -> float:
    return float(late_inbox_key.partition("/")[0])


def _late_scores_watermark(store: Store) -> float:
    """Late scores that reached the log before this time have been passed on to the guard."""
    return min(map(arrival_of, store.keys(LATE_INBOX_NAME)), default=math.inf)


def _are_all(positions: list[Position]) -> bool:
    return bool(positions) and len(positions) >= max(position.shards for position in positions)
