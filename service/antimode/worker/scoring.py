"""From a log's records to all that is kept of them. It needs neither the log nor the store."""

import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import TypeVar

from antimode.backends.log import Fetch, Record
from antimode.config import Config
from antimode.errors import InputError
from antimode.events.event import Event
from antimode.events.owners import fingerprints
from antimode.examples.collector import Collector
from antimode.examples.sampler import Sampler
from antimode.examples.screen import Redactor, Screen
from antimode.ingest.refusals import Refusals
from antimode.ingest.scoring import Scorer
from antimode.isolation.function import UserFunction
from antimode.judging.questions import questions_of, stand_in_id
from antimode.late_scores.score import LateScore
from antimode.rubric.score import Score
from antimode.rubric.scored import Scored
from antimode.schema import moment
from antimode.state.positions import DeadLetter
from antimode.worker.shard import Read

SCORING_SECONDS = 1.0
"""With a slow scorer, what is done by then is committed, so that progress stays visible."""
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 256, 1 << 20
"""The time is checked only between such chunks, and while users' functions run."""

Item = TypeVar("Item")
Result = TypeVar("Result")


_Logged = tuple[Event, Record, dict[int, Score]]
"""An event, its record, and by column what users' functions said of it."""


@dataclass
class Portion(Read):
    """What came of the first `done` records."""

    done: int = 0
    offsets: list[int] = field(default_factory=list)
    events: list[Scored] = field(default_factory=list)
    """One for each offset. Unlike the rest, they may belong to other shards."""


class Scoring:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._scorer, self._refusals = Scorer(config), Refusals(config)
        redact = config.examples and config.examples.redact
        self._redactor = Redactor(UserFunction(redact, config.base_dir)) if redact else None
        screen = Screen(config, self._redactor)
        self._sampler = Sampler(config, screen)
        self._collector = Collector(config, screen, self._redactor) if config.examples else None
        self._judges_reasons = {
            reason for judge in config.criteria.judges.values() for reason in judge.prompt.reasons
        }

    def score(self, fetch: Fetch, seconds: float, audiences: Collection[str] = ()) -> list[Portion]:
        """Scores the first records: as many as there is time for, and at least one."""
        self._scorer.audiences = audiences
        portion, deadline = Portion(), time.monotonic() + seconds
        while portion.done < len(fetch.records):
            if (left := deadline - time.monotonic()) <= 0 and portion.done:
                break
            self._add_chunk(portion, fetch, left)
        if self._collector:
            portion.examples += self._collector.take()
        return [portion]

    def interrupt(self) -> None:
        """End any wait for users' code."""
        self._config.criteria.interrupt()
        if self._redactor:
            self._redactor.interrupt()

    def _add_chunk(self, portion: Portion, fetch: Fetch, seconds: float) -> None:
        """The next records, at least one. Whatever is wrong with one, it holds up no other."""
        records = fetch.records[portion.done : portion.done + _RECORDS_AT_ONCE]
        sizes = list(accumulate([len(record.value) for record in records]))
        records = records[: bisect_left(sizes, _BYTES_AT_ONCE) + 1]
        items = _apart(lambda some: self._scorer.read([r.value for r in some], {}), records)
        both = zip(items, records, strict=True)
        logged = [(item, record) for item, record in both if isinstance(item, Event)]
        for event, record in logged:
            # A request cannot start after it was logged, whatever its sender's clock says.
            if event.time is None or (event.time > fetch.ceiling and event.time > record.time):
                event.time = record.time
        known = self._config.criteria.call_functions([event for event, _ in logged], seconds)
        called = [(*pair, scores) for pair, scores in zip(logged, known, strict=False)]
        scored = iter(_apart(lambda some: self._scored(some, fetch, portion), called))
        for record, item in zip(records, items, strict=True):
            result = next(scored, None) if isinstance(item, Event) else item
            if result is None:
                # Users' functions ran out of time before this event.
                return
            portion.done += 1
            if isinstance(result, Exception):
                result = self._refusals.stand_in(record.value, record.time) or result
            if isinstance(result, Scored):
                portion.offsets.append(record.offset)
                portion.events.append(result)
            elif isinstance(result, LateScore):
                self._take_score(result, record, portion)
            else:
                portion.dead_letters.append(dead_letter(fetch, record, result))
                mark = self._refusals.mark(record.value) or b""
                portion.records += filter(None, [self._refusals.stand_in(mark, record.time)])

    def _scored(self, logged: Sequence[_Logged], fetch: Fetch, portion: Portion) -> list[Scored]:
        events, records, known = zip(*logged, strict=True)
        scored, arrivals = self._scorer.score_all(events, known), [r.time for r in records]
        sent = [record.value for record in records]
        for each, arrived in zip(scored, arrivals, strict=True):
            delay = arrived - (each.time or 0) - each.duration
            each.delay = delay if delay > 0 else 0.0

        def place(row: int) -> str:
            return f"{fetch.source}/{fetch.end.life}/{records[row].offset}"

        for row, each in enumerate(scored if self._config.plan.feedback else ()):
            if each.unit:
                # So that feedback on its unit can find it.
                each.id = each.id or stand_in_id(place(row))
        asked = {
            row: questions
            for row, event in enumerate(events if self._config.criteria.judges else ())
            if (questions := questions_of(self._config, event, scored[row], place(row), sent[row]))
        }
        for row, features in self._sampler.features(events, arrivals, asked):
            scored[row].features, scored[row].fingerprints = (
                features,
                fingerprints(events[row], sent[row]),
            )
        # Questions and examples stay with this shard, since a relayed event has no text.
        if self._collector:
            for row, each in enumerate(scored):
                name = each.id or stand_in_id(place(row))
                self._collector.add(events[row], each, name, arrivals[row], row in asked, sent[row])
        portion.questions += chain.from_iterable(asked.values())
        return scored

    def _take_score(self, score: LateScore, record: Record, portion: Portion) -> None:
        if self._collector:
            self._collector.add_score(score, record.time)
        portion.late_scores.append(score := score.as_stored(self._judges_reasons))
        if self._sampler.wants(score, record.time):
            portion.sampled_scores.append(score)


def _apart(
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> list[Result | Exception]:
    """A result for each item. If `work` fails on them together, it gets them one at a time."""
    try:
        return [*work(items)] if items else []
    except Exception as error:
        return [error] if len(items) == 1 else [_apart(work, [item])[0] for item in items]


def dead_letter(fetch: Fetch, record: Record, error: Exception) -> DeadLetter:
    # Only our own errors are known not to quote the record.
    known = isinstance(error, InputError)
    return DeadLetter(
        shard=fetch.shard,
        source=fetch.source,
        offset=record.offset,
        time=moment(record.time),
        reason=str(error) if known else f"reading it failed with {type(error).__name__}",
    )
