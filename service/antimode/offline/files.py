"""Scoring, profiling and comparing a finite set of events."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel
from xxhash import xxh3_128_intdigest

from antimode.config import Config, load_config
from antimode.errors import InputError
from antimode.events.event import DEFAULT_VARIANT, Event
from antimode.events.files.chunks import Chunk, chunked, chunks_of, numbered
from antimode.events.files.read import TOOLS, read_chunks
from antimode.events.files.runs import HarnessRuns, read_runs
from antimode.events.spellings import TypedRecord
from antimode.garbage import collecting_seldom
from antimode.guard import comparison
from antimode.guard.decision import Decision, VariantNotes
from antimode.ingest.scoring import Scorer
from antimode.late_scores.score import late_scores_among
from antimode.monitor.counts import Labelled
from antimode.monitor.labels import Labels
from antimode.monitor.profile import Profile, exact_rows, in_order
from antimode.offline.harness import config_for, names_of_file
from antimode.offline.panel import JudgePanel
from antimode.offline.spool import Shelf, whole_batch
from antimode.rubric.batch import first_sightings
from antimode.rubric.scored import Scored
from antimode.schema import suggest
from antimode.stats.arrays import finite

Events = Iterable[Mapping[str, Any]]
_pack_into = msgspec.msgpack.Encoder(enc_hook=repr).encode_into


class FileEvents:
    """The records of some files, streamed. An error in one then names its file and line."""

    def __init__(
        self,
        *paths: str | os.PathLike[str],
        format: str | None = None,
        on_bytes: Callable[[str, int], None] = lambda path, read: None,
    ) -> None:
        self._paths, self._format, self._on_bytes = [os.fspath(p) for p in paths], format, on_bytes
        self.names: tuple[str, ...] = ()
        """What the file that is being read may be called, where there are several."""

    @cached_property
    def runs(self) -> HarnessRuns | None:
        """Another tool's files are read whole, as their scores make up the rubric."""
        if self._format is None or self._format not in TOOLS:
            return None
        return read_runs(self._paths, self._format, self._on_bytes)

    def config(self, path: str | os.PathLike[str] | None = None) -> Config:
        """The configuration, with the scores in another tool's files added to its rubric."""
        if self.runs:
            return config_for(self.runs, Path(path) if path else None)
        return load_config(path or "antimode.yaml")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return chain.from_iterable(chunk.records for chunk in self.chunks())

    def chunks(self) -> Iterator[Chunk]:
        if self.runs:
            yield from chunks_of(self.runs.records)
            return
        for path in self._paths:
            self.names = names_of_file(path) if len(self._paths) > 1 else ()
            yield from read_chunks(path, self._format, partial(self._on_bytes, path))


def _chunks(events: Events) -> Iterator[Chunk]:
    if isinstance(events, FileEvents):
        yield from events.chunks()
        return
    number = 1
    for records in chunked(events if isinstance(events, list | tuple) else map(_as_now, events)):
        yield Chunk(records, numbered("event", number))
        number += len(records)


def _as_now(value: Any, depth: int = 4) -> Any:
    """A copy, since a generator may change what it has yielded before that is parsed."""
    if depth and isinstance(value, dict) and type(value) is not TypedRecord:
        return {key: _as_now(item, depth - 1) for key, item in value.items()}
    if depth and type(value) is list:
        return [_as_now(item, depth - 1) for item in value]
    return value


class ScoredSource:
    """Parsed and scored events.

    With `arms`, judges are asked about those variants alone, and `panel` notes their failures.
    """

    def __init__(self, events: Events, config: Config, arms: Collection[str] = ()) -> None:
        self._events, self._rubric, self._arms = events, config.criteria, arms
        self.panel = JudgePanel(config, strict=not arms)
        self.scorer = Scorer(config, quote=True)

    def read(self) -> Iterator[Chunk]:
        """Chunks of events. Those before a bad record are given before it raises."""
        events: list[Any] = []
        for records, place in _chunks(self._events):
            events = self.scorer.parse_all(records)
            for row in late_scores_among(records):
                events[row] = InputError("a late score belongs in its event's `scores` in a file")
            good: list[Any] = (
                events if set(map(type, events)) == {Event} else [*takewhile(_is_event, events)]
            )
            self._name_after_file(good)
            if good:
                yield Chunk(good, place)
            if len(good) < len(events):
                raise InputError(f"{place(len(good))}: {events[len(good)]}")
        if not events:
            raise InputError("there are no events in the input")

    def _name_after_file(self, events: list[Event]) -> None:
        """A file that names no variant is one, and its ids name the items."""
        names = self._events.names if isinstance(self._events, FileEvents) else ()
        if DEFAULT_VARIANT not in self._arms and (arms := [n for n in names if n in self._arms]):
            for event in events:
                if event.variant == DEFAULT_VARIANT:
                    event.variant, event.pair = arms[-1], event.pair or event.id

    def score(
        self, chunks: Iterable[Sequence[Event]]
    ) -> Iterator[tuple[Sequence[Event], list[Scored]]]:
        """The events again, in chunks of any size, with their records."""
        if not self._rubric.judges:
            yield from ((events, self.scorer.score_all(events)) for events in chunks)
            return
        ask, arms = self._rubric.questions, self._arms
        events = chain.from_iterable(chunks)
        asking = ((e, ask(e) if not arms or e.variant in arms else {}) for e in events)
        for answered in chunked(self.panel.answered(asking)):
            judged, known = zip(*answered, strict=True)
            yield judged, self.scorer.score_all(judged, known)

    def with_records(self) -> Iterator[tuple[Sequence[Event], list[Scored]]]:
        return self.score(chunk.records for chunk in self.read())

    def scored(self) -> Iterator[Scored]:
        return chain.from_iterable(records for _, records in self.with_records())


class DataHash:
    """Of events, whatever their order."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, events: Sequence[Event]) -> Sequence[Event]:
        """Gives them back."""
        encoded = bytearray()
        for event in events:
            try:
                _pack_into(event, encoded)
            except (OverflowError, UnicodeEncodeError):
                # A tool's arguments are kept as they came, and may hold any number or text.
                encoded[:] = ascii(event).encode()
            self._sum += xxh3_128_intdigest(encoded)
        return events

    def __str__(self) -> str:
        return f"{self._sum % 2**128:032x}"


def _is_event(parsed: object) -> bool:
    return isinstance(parsed, Event)


class ScoredEvent(BaseModel):
    id: str | None
    variant: str
    pair: str | None
    scores: dict[str, float | None]
    """None where a criterion could not be scored. One that does not apply is left out."""
    reasons: dict[str, str]
    rubric: str


def score(events: Events, config: Config) -> Iterator[ScoredEvent]:
    """Each event's scores with their reasons, in the order given."""
    names = [scale.name for scale in config.criteria.scales]
    for record in ScoredSource(events, config).scored():
        values = zip(names, record.values, strict=False)
        yield ScoredEvent(
            id=record.id,
            variant=record.variant,
            pair=record.pair,
            scores={name: finite(value) for name, value in values if not math.isinf(value)},
            reasons=dict(zip(names, record.reasons, strict=True)),
            rubric=config.criteria.fingerprint,
        )


@collecting_seldom()
def profile(events: Events, config: Config) -> Profile:
    """Distributions by variant, slice and metric."""
    with closing(Shelf()) as shelf:
        batch = whole_batch(shelf, ScoredSource(events, config).scored(), zeroed=("time", "delay"))
    new = first_sightings(batch.attempts)
    batch, labels = batch if new.all() else batch.take(new), Labels()
    dimensions, cap = config.slicer.dimensions, config.limits.slice_values
    labelled = Labelled.of(batch, labels, config.metrics, dimensions, cap, 0)
    rows = in_order(list(exact_rows(labelled, labels)), config.metrics)
    return Profile(rubric=config.criteria.fingerprint, rows=rows, resends=int((~new).sum()))


@collecting_seldom()
def compare(
    events: Events,
    config: Config,
    *,
    baseline: str,
    canary: str,
    variants: VariantNotes | None = None,
) -> Decision:
    """The fixed-sample decision on an offline set. `variants` is recorded in the manifest."""
    baseline, canary = str(baseline), str(canary)
    if baseline == canary:
        raise InputError("baseline and canary must be different variants")
    source, data_hash = ScoredSource(events, config, (baseline, canary)), DataHash()
    parsed = (data_hash.add(chunk.records) for chunk in source.read())
    records = chain.from_iterable(_of_arms((r for _, r in source.score(parsed)), baseline, canary))
    with closing(Shelf()) as shelf:
        # The batch gets no name here, so that `decide` can free it.
        decision = comparison.decide(
            whole_batch(shelf, records, zeroed=("time", "duration", "delay")),
            config.plan,
            baseline,
            canary,
            [*source.panel.objections()],
        )
    decision.add_to_manifest(variants, str(data_hash))
    return decision


def _of_arms(chunks: Iterable[list[Scored]], *arms: str) -> Iterator[list[Scored]]:
    """Without other variants' records. It raises at the end if an arm had none."""
    seen = dict[str, None]()
    for records in chunks:
        seen |= dict.fromkeys([record.variant for record in records])
        yield [r for r in records if r.variant in arms] if seen.keys() - arms else records
    for name in arms:
        if name not in seen:
            raise InputError(
                f"no event has the variant '{name}'; {suggest(name, islice(seen, 20))}"
            )
