"""From the inbox of spans to events on the log. One replica at a time does this.

A piece stays in the inbox until its event is on the log, so a crash at worst sends an event twice,
and its id makes that count once.
"""

import logging
import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from antimode.backends.inbox import Inbox
from antimode.backends.log import Cursor, Record
from antimode.backends.store import Change, Store
from antimode.backends.table import Held
from antimode.config import Config
from antimode.errors import InputError, TooLargeError
from antimode.events.decode import MAX_EVENT_BYTES
from antimode.events.event import DEFAULT_VARIANT, Event
from antimode.events.otlp.endpoints import Endpoints
from antimode.events.otlp.evaluations import Evaluation
from antimode.events.otlp.piece import EVALUATION, NO_IDS, TRUNCATED, Piece, decode_pieces
from antimode.events.otlp.requests import Fields, Request, requests_of
from antimode.ingest.ingest import Ingest
from antimode.ingest.scoring import Scorer
from antimode.late_scores.score import read_late_score
from antimode.state.tables import TRACES
from antimode.state.watermark import log_watermark, read_positions
from antimode.traces.store import Sent, SentRequests
from antimode.traces.waiting import Assembly, Origin, Trace

logger = logging.getLogger(__name__)

_TRACES_AT_ONCE = 2000
_MAX_LEAD_SECONDS = 60
"""In a backlog a source pauses this far ahead of the slowest, or its halves of traces pile up."""
_MAX_UNDER_A_KEY = 16


class Assembler:
    def __init__(
        self, config: Config, inbox: Inbox, store: Store, ingest: Ingest, patience: float
    ) -> None:
        """A step waits up to `patience` seconds for spans."""
        self._patience = patience
        self._config, self._inbox, self._store, self._ingest = config, inbox, store, ingest
        self._scorer, self._sent = Scorer(config), SentRequests(store, config)
        self._assembly, self._endpoints = Assembly(config.otlp), Endpoints()
        self._held = Held(store, TRACES)
        self._state = self._held.value
        self._cursors = dict(self._state.floors)
        self._progress: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._is_full = self.is_behind = False

    def step(self) -> bool:
        """False if another replica has moved on from the state that this one holds."""
        state, assembly, change = self._state, self._assembly, Change()
        evaluations = [] if self._is_full else self._read()
        now = min(self._progress.values(), default=-math.inf)
        traces = assembly.due(now, _TRACES_AT_ONCE)
        self._is_full = len(traces) == _TRACES_AT_ONCE
        self._pass_on(change, traces, evaluations, now)
        self._counts["evaluations_unused"] += assembly.drop_unmatched(now)

        state.floors = {source: self._floor(source) for source in self._cursors}
        if not state.in_use:
            return True
        if state.handovers:
            clock = log_watermark(read_positions(self._store))
            state.handovers = [entry for entry in state.handovers if entry[0] >= clock]
        state.read_through, state.held_since = now, assembly.held_since()
        state.status |= {k: int(state.status.get(k, 0)) + n for k, n in self._counts.items()}
        state.status["waiting"] = len(assembly)
        self._counts.clear()
        self._held.save(change)
        if not self._store.commit(change):
            return False
        done = [origin.offset for origin in assembly.used if self._inbox.is_own(origin.source)]
        self._inbox.erase(done, state.floors)
        assembly.used.clear()
        return True

    def _floor(self, source: str) -> Cursor:
        cursor, needed = self._cursors[source], self._assembly.oldest_needed(source)
        if needed is None or needed.offset >= cursor.offset:
            return cursor
        return Cursor(needed.offset, min(needed.arrived - 1, cursor.through), cursor.life)

    def _read(self) -> list[Evaluation]:
        """Takes in the next records, and gives the evaluations among them."""
        lead = min(self._progress.values(), default=0) + _MAX_LEAD_SECONDS
        paused = {source for source, time in self._progress.items() if time > lead}
        fetches = self._inbox.read(self._cursors, paused, self._patience)
        self.is_behind = self._patience > 0 or any(fetch.records for fetch in fetches)
        # A source that is gone must not hold the clock.
        self._progress = {
            source: self._progress.get(source, -math.inf)
            for source in [*paused, *(fetch.source for fetch in fetches)]
        }
        evaluations = []
        for fetch in fetches:
            reached = min((record.time for record in fetch.records), default=-math.inf)
            self._progress[fetch.source] = max(
                self._progress[fetch.source], fetch.end.through, reached
            )
            self._cursors[fetch.source] = fetch.end
            self._state.in_use |= bool(fetch.records or fetch.loss)
            if fetch.loss:
                logger.warning("spans were lost: %s", fetch.loss)
                self._state.loss = self._store.now(), fetch.loss
            is_own = self._inbox.is_own(fetch.source)
            for record in fetch.records:
                evaluations += self._take(record, fetch.source, is_own)
        return evaluations

    def _take(self, record: Record, source: str, is_own: bool) -> list[Evaluation]:
        """Sets a record's pieces waiting, and gives the evaluations among them."""
        try:
            pieces = decode_pieces(record.value) if is_own else _exported(record.value)
        except InputError as error:
            self._reject(f"{source}, offset {record.offset}: {error}")
            return []

        def origin(count: int) -> Origin:
            size = len(record.value) // len(pieces) * count
            return Origin(source, record.offset, record.time, size, count)

        evaluations = []
        by_trace: dict[str, list[Piece]] = {}
        for piece in pieces:
            if piece is None:
                self._reject(f"{source}, offset {record.offset}: {NO_IDS}")
            elif piece.event == EVALUATION:
                evaluations.append(Evaluation.of(piece))
                self._assembly.add_evaluation(evaluations[-1], origin(1))
            else:
                # The trace whose span came last goes last in the queue.
                by_trace[piece.trace] = together = by_trace.pop(piece.trace, [])
                together.append(piece)
        for together in by_trace.values():
            self._assembly.add(together, origin(len(together)))
        return evaluations

    def _pass_on(
        self, change: Change, traces: list[Trace], evaluations: list[Evaluation], now: float
    ) -> None:
        unfinished = {trace.pieces[0].trace for trace in traces if not trace.is_whole}
        requests = [request for trace in traces for request in self._take_requests(trace)]
        keys_of = [*map(self._keys, requests)]
        keys = [key for own in keys_of for key in own]
        evaluations = list(dict.fromkeys(evaluations + self._assembly.evaluations_under(keys)))
        known = self._sent.get(self._state, keys + [k for e in evaluations for k in e.keys])
        earlier = {key: [*sent] for key, sent in known.items() if sent}
        events = self._scorer.parse_all([request.record for request in requests])
        outgoing: dict[int, tuple[Event, Fields]] = {}
        for request, event, own_keys in zip(requests, events, keys_of, strict=True):
            trace = request.ids.trace
            if isinstance(event, InputError):
                self._reject(f"trace {trace}: {event}")
            elif trace in earlier and _is_repeat(request, event, earlier[trace]):
                self._counts["repeats"] += 1
            else:
                self._count(request, event, trace in unfinished)
                sent = Sent(event.id, event.variant, request.ids)
                outgoing[id(sent)] = event, request.record
                for key in own_keys:
                    known[key].append(sent)

        late: list[bytes] = []
        for evaluation in evaluations:
            for key in evaluation.keys:
                if (index := evaluation.about([sent.ids for sent in known[key]])) is not None:
                    sent = known[key][index]
                    _, record = outgoing.get(id(sent), (None, None))
                    late += self._score(evaluation, sent, record)
                    self._assembly.drop_evaluation(evaluation)
                    break
        self._append([(event, _encoded(record)) for event, record in outgoing.values()], late)
        if outgoing:
            self._state.hand_over(self._store.now(), min(trace.last for trace in traces))
        self._sent.keep(change, self._state, {k: known[k][-_MAX_UNDER_A_KEY:] for k in keys}, now)

    def _take_requests(self, trace: Trace) -> list[Request]:
        if not trace.has_genai:
            has_logs = any(piece.event.startswith("gen_ai.") for piece in trace.pieces)
            self._counts["logs_without_span"] += has_logs and not trace.is_whole
        try:
            requests = requests_of(trace.pieces, self._endpoints)
        except Exception as error:
            # One odd trace must not stop a stream, and what went wrong may quote its text.
            self._reject(f"trace {trace.pieces[0].trace}: unreadable ({type(error).__name__})")
            return []
        self._counts["without_model"] += not requests
        if any(piece.truncated for piece in trace.pieces):
            self._state.status["last_truncation"] = TRUNCATED
        trace.pieces.clear()  # The next trace's texts take their memory.
        return requests

    def _keys(self, request: Request) -> list[str]:
        """Only an evaluation names a response, and only a `provided` criterion takes one."""
        return request.ids.keys if self._config.criteria.provided else [request.ids.trace]

    def _count(self, request: Request, event: Event, is_unfinished: bool) -> None:
        counts = self._counts
        counts["requests"] += 1
        counts["without_variant"] += event.variant == DEFAULT_VARIANT
        counts["truncated"] += request.truncated
        counts["unfinished"] += is_unfinished

    def _score(self, evaluation: Evaluation, sent: Sent, record: Fields | None) -> list[bytes]:
        """Adds the score to its request's record, or returns a late score if that has gone."""
        self._counts["evaluations"] += 1
        try:
            scores = self._scorer.parse({"scores": {evaluation.name: evaluation.score}}).scores
            given = {"id": sent.id, "variant": sent.variant, "scores": scores}
            score = read_late_score(given, self._config.plan.scales)
        except InputError:
            self._counts["evaluations_unused"] += 1
            return []
        if record is None:
            return [score.record()]
        evaluation.add_to(record)
        return []

    def _append(self, events: list[tuple[Event, bytes]], late_scores: list[bytes]) -> None:
        self._ingest.accept_read([pair for pair in events if len(pair[1]) <= MAX_EVENT_BYTES])
        # Ingest refuses these, and leaves the guard a sign that their variant had a request.
        too_large = [record for _, record in events if len(record) > MAX_EVENT_BYTES]
        try:
            receipt = self._ingest.accept(too_large + late_scores)
            reasons = [refused.reason for refused in receipt.rejected]
        except TooLargeError as error:
            reasons = [str(error)]
        for reason in reasons:
            self._reject(reason)

    def _reject(self, reason: str) -> None:
        self._counts["rejected"] += 1
        self._state.status["last_rejection"] = reason


def _is_repeat(request: Request, event: Event, earlier: list[Sent]) -> bool:
    """Spans that come again without the rest of their trace may have lost their variant."""
    spans = set(request.ids.spans)
    return any(
        (sent.id, sent.variant) == (event.id, event.variant) or not spans.isdisjoint(sent.ids.spans)
        for sent in earlier
    )


def _exported(value: bytes) -> Sequence[Piece | None]:
    from antimode.events.otlp import wire

    return list(wire.pieces_of(wire.from_either(value)))


def _encoded(record: Fields) -> bytes:
    """A request with too much text still counts, without it."""
    for bulky in ("input", "context", "output", "tool_calls"):
        if len(encoded := msgspec.json.encode(record)) <= MAX_EVENT_BYTES:
            return encoded
        record = record | {bulky: None}
    return msgspec.json.encode(record)
