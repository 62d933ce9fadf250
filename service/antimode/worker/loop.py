"""The worker loop: read, score, relay what belongs elsewhere, fold, commit, acknowledge."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from antimode.backends.kafka.partitioner import shards_of
from antimode.backends.log import Cursor, Fetch, Log, Record
from antimode.backends.store import Store
from antimode.config import Config
from antimode.engine.collector import Collector
from antimode.engine.refusals import Refusals
from antimode.engine.sampler import Sampler
from antimode.engine.scoring import Scorer, routing_key
from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.event import Event
from antimode.rubric.late import LateScore, is_late_score, read_late_score
from antimode.rubric.score import Score
from antimode.rubric.scored import Scored
from antimode.schema import moment
from antimode.state.migrations import migrate
from antimode.state.positions import DeadLetter
from antimode.state.questions import questions_of, stand_in_id
from antimode.state.rollouts import Rollouts
from antimode.state.watermark import read_positions
from antimode.worker.relay import Parcels, Relay
from antimode.worker.shard import Intake, Shard

logger = logging.getLogger(__name__)

_SCORING_SECONDS = 1.0
"""With a slow scorer, what is done by then is committed, so that progress stays visible."""
_PARSED_AT_ONCE = 512
_RELAYED_AT_ONCE = 32_768


class Worker:
    def __init__(
        self,
        config: Config,
        log: Log,
        store: Store,
        rollouts: Rollouts,
        on_commit: Callable[[], None],
    ) -> None:
        self._config, self._log, self._store = config, log, store
        self._rollouts, self._on_commit = rollouts, on_commit
        self._scorer, self._refusals = Scorer(config), Refusals(config)
        self._sampler = Sampler(config)
        self._collector = Collector(config, config.examples) if config.examples else None
        self._relay = Relay(config, log)
        self._shards: dict[int, Shard] = {}

    def run_once(self, patient: bool = True) -> bool:
        """Whether to run again at once. Unless `patient`, it does not wait for any."""
        timeout = patient * min(self._config.guard.interval / 2, 1.0)
        fetches = self._log.poll(self._committed, timeout)
        self._shards = {fetch.shard: self._shards[fetch.shard] for fetch in fetches}
        parcels = {fetch.source: self._relay.parcels(fetch) for fetch in fetches}
        intakes = self._take_in(fetches, parcels)
        # Before any offset commits, or a crash would lose them.
        self._relay.send(parcels.values())
        # Read after the records, so that a rollout started before them is among these.
        rollouts = self._rollouts.running()
        # Asked after the shards were loaded, so that what they count comes with word of the loss.
        evictions = self._store.evictions()
        for number, intake in intakes.items():
            shard = self._shards.pop(number)
            # A restart or a failover sets the count back to zero.
            if evictions and shard.position.evictions not in (None, evictions):
                _report(shard, "Redis evicted keys; set its maxmemory-policy to noeviction")
            shard.position.evictions = evictions
            if shard.commit(intake, rollouts):
                self._shards[number] = shard
                offsets = {source: cursor.offset for source, cursor in intake.cursors.items()}
                self._log.acknowledge(number, offsets, shard.position.sequence)
        self._on_commit()
        if any(fetch.relayed for fetch in fetches):
            self._relay.note(read_positions(self._store), self._store.now())
        return patient or any(fetch.records for fetch in fetches)

    def interrupt(self) -> None:
        """End any wait for users' code."""
        self._config.criteria.interrupt()
        if self._collector:
            self._collector.interrupt()

    def _committed(self, number: int) -> Mapping[str, Cursor]:
        if number not in self._shards:
            # In this order the store can be behind only if it has gone back.
            acknowledged = self._log.acknowledged(number)
            shard = Shard(self._store, self._config, number, self._log.shards)
            if shard.position.sequence < acknowledged:
                migrate(self._store)
                state = "with an older state" if shard.position.sequence else "empty"
                _report(shard, f"the store came back {state}")
                shard.position.sequence = acknowledged
            self._shards[number] = shard
        return self._shards[number].position.cursors

    def _take_in(self, fetches: Sequence[Fetch], parcels: dict[str, Parcels]) -> dict[int, Intake]:
        intakes = {n: Intake(marks=dict(s.position.marks)) for n, s in self._shards.items()}
        busy = sum(1 for fetch in fetches if fetch.records and not fetch.relayed) or 1
        for fetch in sorted(fetches, key=lambda fetch: not fetch.relayed):
            intake = intakes[fetch.shard]
            if fetch.loss:
                _report(self._shards[fetch.shard], fetch.loss)
            if fetch.relayed:
                cursor = self._receive(fetch, intake)
            else:
                cursor = self._score(fetch, intake, parcels[fetch.source], _SCORING_SECONDS / busy)
                intake.scored_through = min(intake.scored_through, cursor.through)
            intake.cursors[fetch.source] = cursor
            intake.latest = max(intake.latest, fetch.ceiling, fetch.end.through)
        return intakes

    def _receive(self, fetch: Fetch, intake: Intake) -> Cursor:
        cursor = fetch.end
        for record in fetch.records:
            if len(intake.records) * len(self._shards) >= _RELAYED_AT_ONCE:
                cursor = fetch.start._replace(offset=record.offset)
                break
            try:
                self._relay.receive(record.value, intake)
            except InputError as error:
                intake.dead_letters.append(_dead_letter(fetch, record, error))
        before = self._shards[fetch.shard].position.cursors.get(fetch.source, Cursor(0))
        through = max(self._relay.through(cursor.through), min(before.through, cursor.through))
        return cursor._replace(through=through)

    def _score(self, fetch: Fetch, intake: Intake, parcels: Parcels, seconds: float) -> Cursor:
        cursor, deadline, done = fetch.end, time.monotonic() + seconds, 0
        offsets, events = [], []
        while done < len(fetch.records):
            if (left := deadline - time.monotonic()) <= 0 and done:
                cursor = fetch.start._replace(offset=fetch.records[done].offset)
                break
            for record, item in self._read(fetch, done, left, intake):
                done += 1
                if isinstance(item, Scored):
                    offsets.append(record.offset)
                    events.append(item)
                elif isinstance(item, LateScore):
                    self._take_score(item, record, intake)
                else:
                    intake.dead_letters.append(item)
                    mark = self._refusals.mark(record.value) or b""
                    intake.records += filter(None, [self._refusals.stand_in(mark, record.time)])
        if self._collector:
            intake.examples += self._collector.take()
        homes = shards_of([*map(routing_key, events)], self._log.shards, fetch.shard)
        for offset, event, home in zip(offsets, events, homes, strict=True):
            if home == fetch.shard:
                intake.records.append(event)
            else:
                parcel = parcels[home]
                parcel.offsets.append(offset)
                parcel.events.append(event)
        return cursor

    def _read(
        self, fetch: Fetch, start: int, seconds: float, intake: Intake
    ) -> Iterator[tuple[Record, Scored | LateScore | DeadLetter]]:
        """The next records, at least one. Whatever is wrong with one, it holds up no other."""
        records = fetch.records[start : start + _PARSED_AT_ONCE]
        parsed = [self._parse(record, fetch) for record in records]
        events = [item for item in parsed if isinstance(item, Event)]
        called = iter(self._config.criteria.call_functions(events, seconds))
        deadline = time.monotonic() + max(seconds, _SCORING_SECONDS)
        for record, item in zip(records, parsed, strict=True):
            if not isinstance(item, Event):
                yield record, item
            elif (known := next(called, None)) is None:
                return
            else:
                try:
                    yield record, self._scored(item, known, record, fetch, intake)
                except Exception as error:
                    yield record, _dead_letter(fetch, record, error)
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
            return _dead_letter(fetch, record, error)
        # A request cannot start after it was logged, whatever its sender's clock says.
        if event.time is None or (event.time > fetch.ceiling and event.time > record.time):
            event.time = record.time
        return event

    def _scored(
        self, event: Event, known: dict[int, Score], record: Record, fetch: Fetch, intake: Intake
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
        intake.questions += questions
        scored.features = self._sampler.features(event, record.time, bool(questions))
        if self._collector:
            name = scored.id or stand_in_id(place)
            self._collector.add(event, scored, name, record.time, bool(questions))
        return scored

    def _take_score(self, score: LateScore, record: Record, intake: Intake) -> None:
        if self._collector:
            self._collector.add_score(score, record.time)
        intake.late_scores.append(score := score.without_words())
        if self._sampler.wants(score, record.time):
            intake.sampled_scores.append(score)


def _report(shard: Shard, loss: str) -> None:
    logger.warning("events were lost: %s", loss)
    shard.record_loss(loss)


def _dead_letter(fetch: Fetch, record: Record, error: Exception) -> DeadLetter:
    # Only our own errors are known not to quote the record.
    known = isinstance(error, InputError)
    return DeadLetter(
        shard=fetch.shard,
        source=fetch.source,
        offset=record.offset,
        time=moment(record.time),
        reason=str(error) if known else f"reading it failed with {type(error).__name__}",
    )
