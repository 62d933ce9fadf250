"""Traces that wait for the rest of their spans. Time here is that of arrival, never the spans'."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from antimode.events.otlp.config import OtlpConfig
from antimode.events.otlp.conventions import is_genai
from antimode.events.otlp.evaluations import Evaluation
from antimode.events.otlp.piece import Piece
from antimode.events.otlp.requests import is_whole

MAX_HELD_BYTES = 128 << 20
_OVERHEAD_BYTES = 1024
"""What a piece takes in memory beyond its encoded size, roughly."""
_MAX_PATIENCES = 12
"""A trace that never falls quiet is still given up on, after this many times `patience`."""


class Origin(msgspec.Struct, gc=False):
    """The record that some pieces were read from, which must be kept until they are used."""

    source: str
    offset: int
    arrived: float
    size: int
    """Their share of the record's bytes."""
    pieces: int = 1

    @property
    def memory(self) -> int:
        return self.size + self.pieces * _OVERHEAD_BYTES


@dataclass(slots=True)
class Trace:
    first: float
    last: float
    pieces: list[Piece] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    has_genai: bool = False
    is_whole: bool = False
    """No span is known to be missing. It is set when the trace falls due."""


class Assembly:
    def __init__(self, config: OtlpConfig) -> None:
        self._config = config
        # Each in the order of its latest arrival.
        self._settling: OrderedDict[str, Trace] = OrderedDict()
        self._incomplete: OrderedDict[str, Trace] = OrderedDict()
        self._evaluations: OrderedDict[Evaluation, list[Origin]] = OrderedDict()
        self._by_key: dict[str, dict[Evaluation, None]] = defaultdict(dict)
        self._needed: dict[str, OrderedDict[int, list[Origin]]] = defaultdict(OrderedDict)
        self._bytes = 0
        self.used: list[Origin] = []
        """The records that no waiting trace needs any longer. The caller empties this list."""

    def __len__(self) -> int:
        return len(self._settling) + len(self._incomplete)

    def add(self, pieces: list[Piece], origin: Origin) -> None:
        """Pieces of one trace that came in one record."""
        self._keep(origin)
        name, arrived = pieces[0].trace, origin.arrived
        trace = self._settling.get(name) or self._incomplete.get(name) or Trace(arrived, arrived)
        trace.pieces += pieces
        trace.origins.append(origin)
        trace.has_genai = trace.has_genai or any(map(is_genai, pieces))
        if arrived - trace.first <= _MAX_PATIENCES * self._config.patience:
            trace.last = max(trace.last, arrived)
            self._incomplete.pop(name, None)
            self._settling[name] = trace
            self._settling.move_to_end(name)

    def due(self, now: float, limit: int) -> list[Trace]:
        """Up to `limit` traces that are done waiting. All that arrived by `now` has been added."""
        return list(islice(self._due(now), limit))

    def _due(self, now: float) -> Iterator[Trace]:
        for queue, wait in (
            (self._incomplete, self._config.patience),
            (self._settling, self._config.settle),
        ):
            while queue:
                name, trace = next(iter(queue.items()))
                crowded = self._bytes > MAX_HELD_BYTES
                if trace.last + wait > now and not crowded:
                    break
                del queue[name]
                trace.is_whole = is_whole(trace.pieces)
                if queue is self._settling and not crowded and not trace.is_whole:
                    self._incomplete[name] = trace
                    continue
                self._let_go(trace.origins)
                yield trace

    def held_since(self) -> float:
        """When the request that has waited longest last grew. Evidence must not settle past it."""
        return min(
            next((trace.last for trace in queue.values() if trace.has_genai), math.inf)
            for queue in (self._settling, self._incomplete)
        )

    def add_evaluation(self, evaluation: Evaluation, origin: Origin) -> None:
        """It waits for the request that it is about."""
        self._keep(origin)
        self._evaluations.setdefault(evaluation, []).append(origin)
        for key in evaluation.keys:
            self._by_key[key][evaluation] = None

    def evaluations_under(self, keys: list[str]) -> list[Evaluation]:
        return list({e: None for key in keys for e in self._by_key.get(key, ())})

    def drop_evaluation(self, evaluation: Evaluation) -> None:
        self._let_go(self._evaluations.pop(evaluation))
        for key in evaluation.keys:
            del self._by_key[key][evaluation]
            if not self._by_key[key]:
                del self._by_key[key]

    def drop_unmatched(self, now: float) -> int:
        """Evaluations whose request would have been given up on by now."""
        dropped = 0
        while self._evaluations:
            evaluation, origins = next(iter(self._evaluations.items()))
            expired = origins[0].arrived + 2 * self._config.patience <= now
            if self._bytes <= MAX_HELD_BYTES and (not expired or self._holds(evaluation.trace)):
                break
            self.drop_evaluation(evaluation)
            dropped += 1
        return dropped

    def _holds(self, trace: str) -> bool:
        return trace in self._settling or trace in self._incomplete

    def oldest_needed(self, source: str) -> Origin | None:
        return next((origins[0] for origins in self._needed[source].values()), None)

    def _keep(self, origin: Origin) -> None:
        self._needed[origin.source].setdefault(origin.offset, []).append(origin)
        self._bytes += origin.memory

    def _let_go(self, origins: list[Origin]) -> None:
        for origin in origins:
            self._bytes -= origin.memory
            needed = self._needed[origin.source]
            needed[origin.offset].pop()
            if not needed[origin.offset]:
                del needed[origin.offset]
                self.used.append(origin)
