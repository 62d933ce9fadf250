"""The worker loop: read, score, relay what belongs elsewhere, fold, commit, acknowledge."""

import threading
from collections.abc import Callable, Mapping, Sequence

from antimode.backends.kafka.partitioner import shards_of
from antimode.backends.log import Cursor, Fetch, Log
from antimode.backends.store import Store
from antimode.config import Config
from antimode.errors import InputError
from antimode.ingest.scoring import routing_key
from antimode.migrations import migrate
from antimode.rollouts.store import Rollouts
from antimode.state.watermark import read_positions
from antimode.worker.pool import Pool
from antimode.worker.relay import Parcels, Relay
from antimode.worker.scoring import SCORING_SECONDS, Scoring, dead_letter
from antimode.worker.shard import Intake, Shard

_RELAYED_AT_ONCE = 32_768
_LONGEST_GIVING_WAY = 0.25
"""Seconds. The guard must soon ask again whether another replica has found a broken gate."""


class Worker:
    def __init__(
        self,
        config: Config,
        log: Log,
        store: Store,
        rollouts: Rollouts,
        on_commit: Callable[[], None],
        processes: int = 0,
    ) -> None:
        self._config, self._log, self._store = config, log, store
        self._rollouts, self._on_commit = rollouts, on_commit
        self._pool = Pool(config, processes) if processes else None
        self._scoring = self._pool or Scoring(config)
        self._relay = Relay(config, log)
        self._shards: dict[int, Shard] = {}
        self._audiences: list[str] = []
        self._between_rounds = threading.Event()
        self._between_rounds.set()

    def run_once(self, patient: bool = True) -> bool:
        """Returns whether to run again at once. Unless `patient`, it does not wait for records."""
        timeout = patient * min(self._config.guard.interval / 2, 1.0)
        if self._pool and patient:
            self._pool.keep_ready()
        fetches = self._log.poll(self._committed, timeout)
        self._between_rounds.clear()
        try:
            self._work_on(fetches)
        finally:
            self._between_rounds.set()
        return patient or any(fetch.records for fetch in fetches)

    def _work_on(self, fetches: Sequence[Fetch]) -> None:
        self._shards = {fetch.shard: self._shards[fetch.shard] for fetch in fetches}
        parcels = {fetch.source: self._relay.parcels(fetch) for fetch in fetches}
        # Read after the records, so that a rollout started before them is among these.
        rollouts = self._rollouts.running()
        self._audiences = sorted({name for r in rollouts for name in r.named_audiences})
        intakes = self._take_in(fetches, parcels)
        # Before any offset commits, or a crash would lose them.
        self._relay.send(parcels.values())
        # This is asked after the shards were loaded, so it covers any eviction that they missed.
        evictions = self._store.evictions()
        for number, intake in intakes.items():
            shard = self._shards.pop(number)
            # A restart or a failover sets the count back to zero.
            if evictions and shard.position.evictions not in (None, evictions):
                shard.record_loss("Redis evicted keys; set its maxmemory-policy to noeviction")
            shard.position.evictions = evictions
            if shard.commit(intake, rollouts):
                self._shards[number] = shard
                offsets = {source: cursor.offset for source, cursor in intake.cursors.items()}
                self._log.acknowledge(number, offsets, shard.position.sequence)
        self._on_commit()
        if any(fetch.relayed for fetch in fetches):
            self._relay.note(read_positions(self._store), self._store.now())

    def give_way(self, seconds_taken: float) -> None:
        """Hold up another thread's routine work until this round ends, unless that work is late.

        Threads share one interpreter, so a round beside other work takes twice as long, and it may
        hold a broken gate.
        """
        if seconds_taken < min(self._config.guard.interval, self._config.limits.max_lag) / 2:
            self._between_rounds.wait(_LONGEST_GIVING_WAY)

    def interrupt(self) -> None:
        """End any wait for users' code."""
        self._scoring.interrupt()

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _committed(self, number: int) -> Mapping[str, Cursor]:
        if number not in self._shards:
            # The log is asked first, so the store can be behind it only if it has lost commits.
            acknowledged = self._log.acknowledged(number)
            shard = Shard(self._store, self._config, number, self._log.shards)
            if shard.position.sequence < acknowledged:
                migrate(self._store)
                if shard.position.sequence:
                    shard.record_loss("the store came back with an older state")
                else:
                    shard.record_loss("the store came back empty", store_emptied=True)
                shard.position.sequence = acknowledged
            self._shards[number] = shard
        return self._shards[number].position.cursors

    def _take_in(self, fetches: Sequence[Fetch], parcels: dict[str, Parcels]) -> dict[int, Intake]:
        intakes = {n: Intake(marks=dict(s.position.marks)) for n, s in self._shards.items()}
        busy = sum(1 for fetch in fetches if fetch.records and not fetch.relayed) or 1
        for fetch in sorted(fetches, key=lambda fetch: not fetch.relayed):
            intake = intakes[fetch.shard]
            if fetch.loss:
                self._shards[fetch.shard].record_loss(fetch.loss)
            if fetch.relayed:
                cursor = self._receive(fetch, intake)
            else:
                cursor = self._score(fetch, intake, parcels[fetch.source], SCORING_SECONDS / busy)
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
                intake.dead_letters.append(dead_letter(fetch, record, error))
        before = self._shards[fetch.shard].position.cursors.get(fetch.source, Cursor(0))
        through = max(self._relay.through(cursor.through), min(before.through, cursor.through))
        return cursor._replace(through=through)

    def _score(self, fetch: Fetch, intake: Intake, parcels: Parcels, seconds: float) -> Cursor:
        portions = self._scoring.score(fetch, seconds, self._audiences)
        offsets, events = [], []
        for portion in portions:
            intake.add(portion)
            offsets += portion.offsets
            events += portion.events
        cursor, done = fetch.end, sum(portion.done for portion in portions)
        if done < len(fetch.records):
            cursor = fetch.start._replace(offset=fetch.records[done].offset)
        homes = shards_of([*map(routing_key, events)], self._log.shards, fetch.shard)
        for offset, event, home in zip(offsets, events, homes, strict=True):
            if home == fetch.shard:
                intake.records.append(event)
            else:
                parcel = parcels[home]
                parcel.offsets.append(offset)
                parcel.events.append(event)
        return cursor
