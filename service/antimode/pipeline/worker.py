"""The worker loop: read, score, fold, commit, acknowledge."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from antimode.backends.log import Fetch, Log
from antimode.backends.store import Store
from antimode.config import Config
from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.pipeline.positions import DeadLetter
from antimode.pipeline.rollouts import Rollouts
from antimode.pipeline.sample import Sampler
from antimode.pipeline.scoring import Scorer
from antimode.pipeline.shard import Intake, Shard
from antimode.rubric.late import is_late_score, read_late_score
from antimode.schema import moment

_SCORING_SECONDS = 0.5
"""With a slow scorer, what is done by then is committed, so that progress stays visible."""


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
        self._scorer = Scorer(config)
        self._sampler = Sampler(config)
        self._shards: dict[int, Shard] = {}

    def run_once(self) -> bool:
        intakes: dict[int, Intake] = defaultdict(Intake)
        for fetch in self._log.poll(self._offsets, min(self._config.guard.interval / 2, 1.0)):
            self._score(fetch, intakes[fetch.shard])
        # Read after the records, so that a rollout started before them is among these.
        rollouts = self._rollouts.running()
        for number, intake in intakes.items():
            shard = self._shards.pop(number)
            if shard.commit(intake, rollouts):
                self._shards[number] = shard
                self._on_commit()
                for source, offset in intake.offsets.items():
                    self._log.acknowledge(number, source, offset)
        return True

    def _offsets(self, number: int) -> Mapping[str, int]:
        if number not in self._shards:
            self._shards[number] = Shard(self._store, self._config, number, self._log.shards)
        return self._shards[number].position.offsets

    def _score(self, fetch: Fetch, intake: Intake) -> None:
        parse, score = self._scorer.parse, self._scorer.score
        intake.through[fetch.source] = fetch.through
        deadline = time.monotonic() + _SCORING_SECONDS
        for offset, arrived, value in fetch.records:
            if time.monotonic() > deadline:
                intake.through[fetch.source] = arrived
                break
            intake.offsets[fetch.source] = offset + 1
            try:
                decoded = decode_record(value)
                if is_late_score(decoded):
                    intake.late_scores.append(read_late_score(decoded, self._config.plan.scales))
                    continue
                event = parse(decoded)
                # A request cannot start after it was logged, whatever its sender's clock says.
                event.time = arrived if event.time is None else min(event.time, arrived)
                record = score(event)
            except InputError as error:
                place = {"shard": fetch.shard, "source": fetch.source, "offset": offset}
                letter = DeadLetter.model_validate(
                    place | {"time": moment(arrived), "reason": str(error)}
                )
                intake.dead_letters.append(letter)
                continue
            record.features = self._sampler.features(event, arrived)
            intake.records.append(record)
