"""Scored events on their way to the shard in which they meet their unit, their pair and resends.

They travel without text, many to a log record, and are sent before their origin's offset commits.
So a crash sends some again, and the receiver drops what is not past its mark for that origin.
"""

import math
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import zip_longest

import msgspec
import zstandard

from antimode.backends.log import Fetch, Log
from antimode.config import Config
from antimode.errors import InputError
from antimode.packing import pack, unpack
from antimode.rubric.score import SKIPPED, Scale, Score
from antimode.rubric.scored import Scored, rearranged
from antimode.state.positions import Mark, Position
from antimode.state.rubrics import criteria_of
from antimode.state.watermark import relay_watermark
from antimode.worker.shard import Intake

_PARCEL_BYTES = 512 << 10
_CLOCKS_KEPT = 4096


class _Layout(msgspec.Struct):
    """What the columns of a scored event mean."""

    rubric: str
    criteria: list[str]
    dimensions: list[str]
    gates: dict[int, Scale] = {}
    """The hard gates, by their column."""


class _Parcel(msgspec.Struct):
    origin: str
    life: str
    layout: _Layout
    offsets: list[int]
    events: list[Scored]


Parcels = dict[int, _Parcel]


class Relay:
    def __init__(self, config: Config, log: Log) -> None:
        self._log, plan = log, config.plan
        gates = {column: plan.scales[column] for column in plan.gates}
        self._layout = _Layout(plan.fingerprint, criteria_of(config), list(plan.dimensions), gates)
        self._clocks: deque[tuple[float, float]] = deque(maxlen=_CLOCKS_KEPT)

    def parcels(self, fetch: Fetch) -> Parcels:
        """Empty parcels for the caller to fill, by the shard that they go to."""
        return defaultdict(lambda: _Parcel(fetch.source, fetch.end.life, self._layout, [], []))

    def send(self, unsent: Iterable[Parcels]) -> None:
        pieces = [
            [(shard, piece) for piece in _packed(parcel)]
            for parcels in unsent
            for shard, parcel in parcels.items()
        ]
        # A mark would pass over a piece that failed, so each waits until the one before is in.
        for wave in zip_longest(*pieces):
            self._log.relay([piece for piece in wave if piece])

    def receive(self, value: bytes, intake: Intake) -> None:
        try:
            parcel = unpack(value, _Parcel)
        except (msgspec.DecodeError, zstandard.ZstdError):
            raise InputError("not written by Antimode, which keeps this topic to itself") from None
        mark, events = intake.marks.get(parcel.origin), parcel.events
        if mark and mark.life == parcel.life:
            events = events[bisect_right(parcel.offsets, mark.offset) :]
        if not events:
            return
        intake.marks[parcel.origin] = Mark(parcel.life, parcel.offsets[-1])
        if parcel.layout != self._layout:
            scored = events
            events = [_in_our_layout(event, parcel.layout, self._layout) for event in events]
            for column, gate in parcel.layout.gates.items():
                if gate.name not in {ours.name for ours in self._layout.gates.values()}:
                    _, scores = intake.new_gates.setdefault(gate.name, (gate, {}))
                    for row, event in enumerate(scored, len(intake.records)):
                        scores[row] = Score(event.values[column], event.reasons[column])
            theirs = {*parcel.layout.criteria, *parcel.layout.dimensions}
            for name in set(self._layout.dimensions) - theirs:
                intake.scored_without[name] += events
            for criterion in set(self._layout.criteria) - theirs:
                intake.scored_without[criterion.rpartition("/")[0]] += events
        intake.records += events

    def note(self, positions: list[Position], now: float) -> None:
        """Remembers how far all shards had relayed by `now`. The positions must be fresh."""
        self._clocks.append((now, relay_watermark(positions)))

    def through(self, read_through: float) -> float:
        """Events that reached the log before the result were relayed before `read_through`."""
        earlier = (clock for noted, clock in reversed(self._clocks) if noted <= read_through)
        return next(earlier, -math.inf)


def _packed(parcel: _Parcel) -> Iterator[bytes]:
    whole, half = pack(parcel), len(parcel.events) // 2
    if len(whole) <= _PARCEL_BYTES or not half:
        yield whole
        return
    for part in (slice(half), slice(half, None)):
        offsets, events = parcel.offsets[part], parcel.events[part]
        yield from _packed(msgspec.structs.replace(parcel, offsets=offsets, events=events))


def _in_our_layout(event: Scored, theirs: _Layout, ours: _Layout) -> Scored:
    """While replicas differ, an event still counts for the criteria and slices that they share."""
    return msgspec.structs.replace(
        event,
        values=rearranged(event.values, theirs.criteria, ours.criteria, SKIPPED),
        reasons=rearranged(event.reasons, theirs.criteria, ours.criteria, ""),
        slices=rearranged(event.slices, theirs.dimensions, ours.dimensions, None),
        outside=(),
    )
