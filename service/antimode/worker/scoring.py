"""From a log's records to all that is kept of them. It needs neither the log nor the store."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from antimode.backends.log import Fetch, Record
from antimode.config import Config
from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.event import Event
from antimode.examples.collector import Collector
from antimode.examples.sampler import Sampler
from antimode.ingest.refusals import Refusals
from antimode.ingest.scoring import Scorer
from antimode.judging.questions import questions_of, stand_in_id
from antimode.rubric.late import LateScore, is_late_score, read_late_score
from antimode.rubric.score import Score
from antimode.rubric.scored import Scored
from antimode.schema import moment
from antimode.state.positions import DeadLetter
from antimode.worker.shard import Read

SCORING_SECONDS = 1.0
"""With a slow scorer, what is done by then is committed, so that progress stays visible."""
_PARSED_AT_ONCE = 512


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
        self._sampler = Sampler(config)
        self._collector = Collector(config, config.examples) if config.examples else None

    def score(self, fetch: Fetch, seconds: float, audiences: Collection[str] = ()) -> list[Portion]:
        """Of the first records: as many as there is time for, and at least one."""
        self._scorer.audiences = audiences
        portion, deadline = Portion(), time.monotonic() + seconds
        while portion.done < len(fetch.records):
            if (left := deadline - time.monotonic()) <= 0 and portion.done:
                break
            for record, item in self._read(fetch, portion.done, left, portion):
                portion.done += 1
                if isinstance(item, Scored):
                    portion.offsets.append(record.offset)
                    portion.events.append(item)
                elif isinstance(item, LateScore):
                    self._take_score(item, record, portion)
                else:
                    portion.dead_letters.append(item)
                    mark = self._refusals.mark(record.value) or b""
                    portion.records += filter(None, [self._refusals.stand_in(mark, record.time)])
        if self._collector:
            portion.examples += self._collector.take()
        return [portion]

    def interrupt(self) -> None:
        """End any wait for users' code."""
        self._config.criteria.interrupt()
        if self._collector:
            self._collector.interrupt()

    def _read(
        self, fetch: Fetch, start: int, seconds: float, portion: Portion
    ) -> Iterator[tuple[Record, Scored | LateScore | DeadLetter]]:
        """The next records, at least one. Whatever is wrong with one, it holds up no other."""
        records = fetch.records[start : start + _PARSED_AT_ONCE]
        parsed = [self._parse(record, fetch) for record in records]
        events = [item for item in parsed if isinstance(item, Event)]
        called = iter(self._config.criteria.call_functions(events, seconds))
        deadline = time.monotonic() + max(seconds, SCORING_SECONDS)
        for record, item in zip(records, parsed, strict=True):
            if not isinstance(item, Event):
                yield record, item
            elif (known := next(called, None)) is None:
                return
            else:
                try:
                    yield record, self._scored(item, known, record, fetch, portion)
                except Exception as error:
                    yield record, dead_letter(fetch, record, error)
            if time.monotonic() > deadline:
                return

    def _parse(self, record: Record, fetch: Fetch) -> Event | Scored | LateScore | DeadLetter:
        if refused := self._refusals.stand_in(record.value, record.time):
            return refused
        try:
            decoded = decode_record(record.value)
            if is_late_score(decoded):
                return read_late_score(decoded, self._config.plan.scales)
            event = self._scorer.parse(decoded, {})
        except Exception as error:
            return dead_letter(fetch, record, error)
        # A request cannot start after it was logged, whatever its sender's clock says.
        if event.time is None or (event.time > fetch.ceiling and event.time > record.time):
            event.time = record.time
        return event

    def _scored(
        self, event: Event, known: dict[int, Score], record: Record, fetch: Fetch, portion: Portion
    ) -> Scored:
        scored = self._scorer.score(event, known)
        scored.delay = max(record.time - (scored.time or 0) - scored.duration, 0)
        place = f"{fetch.source}/{fetch.end.life}/{record.offset}"
        if self._config.plan.feedback and scored.unit:
            # So that feedback on its unit can find it.
            scored.id = scored.id or stand_in_id(place)
        judges = self._config.criteria.judges
        # Questions and examples stay with this shard, since a relayed event has no text.
        questions = questions_of(self._config, event, scored, place) if judges else []
        portion.questions += questions
        scored.features = self._sampler.features(event, record.time, bool(questions))
        if self._collector:
            name = scored.id or stand_in_id(place)
            self._collector.add(event, scored, name, record.time, bool(questions))
        return scored

    def _take_score(self, score: LateScore, record: Record, portion: Portion) -> None:
        if self._collector:
            self._collector.add_score(score, record.time)
        portion.late_scores.append(score := score.without_words())
        if self._sampler.wants(score, record.time):
            portion.sampled_scores.append(score)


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
