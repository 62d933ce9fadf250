"""Events from a request body into the log. Each bad one is refused by itself."""

import operator
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from pydantic import BaseModel, Field

from antimode.backends.log import Log
from antimode.backends.store import Store
from antimode.config import Config
from antimode.errors import InputError, TooLargeError, UnavailableError
from antimode.events.event import Event
from antimode.events.files.chunks import chunked
from antimode.events.mapping import Dropped
from antimode.ingest.refusals import Refusals
from antimode.ingest.scoring import Scorer, routing_key
from antimode.late_scores.score import LateScore
from antimode.state.tables import INGESTED

_REFUSED, _BECAUSE = "refused", "because "
_MOST_CAUSES, _CAUSE_CHARS = 50, 200
_Read = Event | LateScore | InputError


class Rejection(BaseModel):
    index: int
    """Its place among the body's events, from 0."""
    reason: str


class Receipt(BaseModel):
    accepted: int
    rejected: list[Rejection]
    dropped_fields: list[Rejection] = Field(default=[], exclude_if=operator.not_)
    """Events that were accepted without a field that could not be read."""


class Refusal(BaseModel):
    """Requests that were refused whole, or with 200 for spans of no application."""

    route: str
    status: int
    count: int


def refusals_in(counts: Mapping[str, int]) -> list[Refusal]:
    named = [(name.split(), n) for name, n in sorted(counts.items()) if name.startswith(_REFUSED)]
    return [Refusal(route=route, status=int(status), count=n) for (_, route, status), n in named]


def rejections_in(counts: Counter[str]) -> dict[str, int]:
    """By cause, the commonest first."""
    causes = [(name, n) for name, n in counts.most_common() if name.startswith(_BECAUSE)]
    return {name.removeprefix(_BECAUSE): n for name, n in causes}


def _cause(reason: str) -> str:
    """Without its place, and without anything that it quotes of the event."""
    general = re.sub(r"(?<!\w)(?<!field )(['\"]).*\1", "…", reason, flags=re.DOTALL)
    return _BECAUSE + re.sub(r"( at)? \(?(line|column|byte) \d+\)?", "", general)[:_CAUSE_CHARS]


def _add(counts: dict[str, int], more: Counter[str]) -> None:
    counts.update(total := more + Counter(counts))
    for cause in list(rejections_in(total))[_MOST_CAUSES:]:
        del counts[_BECAUSE + cause]


class Ingest:
    def __init__(
        self, config: Config, log: Log, store: Store, earlier: "Ingest | None" = None
    ) -> None:
        """Requests under way in an `earlier` one are counted with this one's."""
        self._log, self._store = log, store
        self._scorer, self._refusals = Scorer(config), Refusals(config)
        self._keeps_text = config.examples is not None
        self._unsaved: Counter[str] = earlier._unsaved if earlier else Counter()
        self._lock: threading.Lock = earlier._lock if earlier else threading.Lock()

    def accept(self, records: Iterable[bytes]) -> Receipt:
        """Returns once the good ones are durable. If it raises, send them all again."""
        return self._append(records, self._scorer.read, self._refusals.mark)

    def accept_read(self, events: Sequence[tuple[Event, bytes]]) -> None:
        """Records that the caller has made, and has already read as these events."""
        if events:
            self._log.append([(routing_key(event), record) for event, record in events])
        with self._lock:
            self._unsaved += Counter(accepted=len(events))

    def accept_scores(self, records: Iterable[bytes]) -> Receipt:
        return self._append(records, self._scorer.read_scores)

    def _entry(self, item: _Read, record: bytes) -> tuple[str | None, bytes] | InputError:
        """What goes on the log, with its key."""
        if isinstance(item, Event):
            return routing_key(item), record
        if isinstance(item, InputError):
            return item
        if item.comment and not (item.scores or self._keeps_text or item.escalated is not None):
            return InputError("comment: it is kept only with `examples` in the configuration")
        # A sender's own words might quote the answer.
        item.reasons = {}
        return item.subject, (item if self._keeps_text else item.without_words()).record()

    def _append(
        self,
        records: Iterable[bytes],
        read: Callable[[list[bytes], Dropped], list[_Read]],
        mark: Callable[[bytes], bytes | None] = lambda _: None,
    ) -> Receipt:
        entries: list[tuple[str | None, bytes]] = []
        rejected: list[Rejection] = []
        marks, incomplete = [], []
        excess: TooLargeError | None = None
        for some in chunked(records, len):
            first, dropped = len(entries) + len(rejected), Dropped()
            for row, entry in enumerate(map(self._entry, read(some, dropped), some)):
                if isinstance(entry, InputError):
                    rejected.append(Rejection(index=first + row, reason=str(entry)))
                    excess = entry if isinstance(entry, TooLargeError) else excess
                    marks += [(None, marked)] if (marked := mark(some[row])) else []
                    continue
                entries.append(entry)
                if row in dropped:
                    incomplete += [Rejection(index=first + row, reason=why) for why in dropped[row]]
        if entries or marks:
            self._log.append(entries + marks)
        causes = Counter(_cause(rejection.reason) for rejection in rejected)
        with self._lock:
            self._unsaved.update(dict(causes.most_common(_MOST_CAUSES)))
            self._unsaved += Counter(
                accepted=len(entries), rejected=len(rejected), dropped_fields=len(incomplete)
            )
        if excess and not entries:
            raise excess
        return Receipt(accepted=len(entries), rejected=rejected, dropped_fields=incomplete)

    def count_rejected(self, count: int, reason: str) -> None:
        with self._lock:
            self._unsaved += Counter({"rejected": count, _cause(reason): count})

    def count_refused(self, route: str, status: int) -> None:
        with self._lock:
            self._unsaved[f"{_REFUSED} {route} {status}"] += 1

    def save_counts(self) -> None:
        """Now and then, so that a request waits for the log alone."""
        with self._lock:
            unsaved = self._unsaved.copy()
            self._unsaved.clear()

        try:
            if unsaved:
                INGESTED.update(self._store, lambda n, _: _add(n, unsaved))
        except UnavailableError:
            with self._lock:
                self._unsaved += unsaved
            raise

    def counts(self) -> Counter[str]:
        """Over all replicas. A crash can leave out the last second's."""
        self.save_counts()
        return Counter(INGESTED.read(self._store))
