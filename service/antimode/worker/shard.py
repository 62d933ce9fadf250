"""One shard's fold: scored events become state, in the same commit as their offset."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np
from msgspec import structs

from antimode.backends.log import Cursor
from antimode.backends.store import Change, Store
from antimode.backends.table import Held, StoredValue
from antimode.config import Config
from antimode.examples.sample import write_scores
from antimode.examples.store import Kept, write_examples
from antimode.guard.health.gates import GateEvents, gate_events
from antimode.guard.intake.arms import Arms
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.intake.traits import without_private_values
from antimode.guard.rollout import Rollout
from antimode.judging import questions as judging_queue
from antimode.judging.tables import Question
from antimode.late_scores import inbox as late_scores
from antimode.late_scores.score import LateScore
from antimode.rollouts import feed, withheld
from antimode.rubric.batch import Batch, columns_of
from antimode.rubric.score import SKIPPED, Scale, Score
from antimode.rubric.scored import OPERATIONAL_COLUMNS, Scored
from antimode.schema import moment
from antimode.state.counts.counters import CounterRuns
from antimode.state.positions import DeadLetter, Loss, Mark, Position
from antimode.state.tables import POSITIONS
from antimode.worker.fold import Fold
from antimode.worker.seen import Seen

logger = logging.getLogger(__name__)

_DEAD_LETTERS_KEPT = 100


@dataclass
class Read:
    """What records leave with the shard that they were read in."""

    records: list[Scored] = field(default_factory=list)
    late_scores: list[LateScore] = field(default_factory=list)
    sampled_scores: list[LateScore] = field(default_factory=list)
    examples: list[Kept] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)

    def add(self, other: "Read") -> None:
        for part in fields(Read):
            getattr(self, part.name).extend(getattr(other, part.name))


@dataclass
class Intake(Read):
    """What was read from a shard's sources since its last commit."""

    cursors: dict[str, Cursor] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    scored_without: dict[str, list[Scored]] = field(default_factory=lambda: defaultdict(list))
    """By criterion or slice: those of the records that came from a replica that lacks it."""
    new_gates: dict[str, tuple[Scale, dict[int, Score]]] = field(default_factory=dict)
    """Hard gates that only other replicas have, each with its scores by index of the records."""
    scored_through: float = math.inf
    latest: float = -math.inf
    """No record in this intake reached the log after this time."""


class Shard:
    """Once a commit has failed or raised, this object is ahead of the store: discard it."""

    def __init__(self, store: Store, config: Config, number: int, shards: int) -> None:
        self._store, self._config, self._number = store, config, number
        # Read first: if another worker commits while the rest loads, the next commit fails.
        self._held = Held(store, StoredValue(POSITIONS, str(number), lambda: Position(shards)))
        self.position = self._held.value
        seen = Seen(store, config.limits, number, shards, lambda: self.position.clock)
        self._fold, self._counters = Fold(store, config, seen, number), CounterRuns(store, number)

    def record_loss(self, reason: str, store_emptied: bool = False) -> None:
        """It is stored by the next commit."""
        logger.warning("events were lost: %s", reason)
        time = moment(self._store.now())
        self.position.loss = Loss(
            shard=self._number, time=time, reason=reason, store_emptied=store_emptied
        )

    def commit(self, intake: Intake, rollouts: Sequence[Rollout]) -> bool:
        """False if another worker has moved this shard on, and then nothing is written."""
        change, position = Change(), self.position
        counts = Counter(dead_letters=len(intake.dead_letters))
        position.sequence += 1
        if intake.records:
            batch = columns_of(intake.records, f"{self._number}/{position.sequence}")
            counts += self._count(change, batch, intake, rollouts)
        counts += judging_queue.enqueue(change, self._store, self._config, intake.questions)
        late_scores.post_scores(change, intake.late_scores, position.clock)
        key = f"{self._number}/{position.sequence}"
        write_scores(change, self._config, key, intake.sampled_scores, self._store.now())
        write_examples(change, intake.examples)
        position.cursors |= intake.cursors
        position.marks |= intake.marks
        position.clock = min(cursor.through for cursor in intake.cursors.values())
        position.scored_through = intake.scored_through
        position.counts = dict(counts + Counter(position.counts))
        position.dead_letters = [*position.dead_letters, *intake.dead_letters][-_DEAD_LETTERS_KEPT:]

        self._held.save(change)
        return self._store.commit(change)

    def _count(
        self, change: Change, read: Batch, intake: Intake, rollouts: Sequence[Rollout]
    ) -> Counter[str]:
        # Each rollout has a cost in every commit, even one that has no event here.
        variants = set(read.variant_names)
        rollouts = [r for r in rollouts if variants & {r.spec.baseline, r.spec.canary}]
        folded = self._fold.add(change, self.position.sequence, read, intake.latest, rollouts)
        self._counters.count(change, folded.counted)
        batch, ours = folded.counted.batch, self._config.plan
        late_scores.post_events(change, self._config, folded.counted, self.position.clock)
        for rollout, arms in zip(rollouts, folded.arms, strict=True):
            if len(arms.batch):
                absent = _absent(intake, rollout)
                entry = select_arrivals(arms, rollout.plan, ours, rollout.sample, absent=absent)
                for gate, scores in intake.new_gates.values():
                    entry.gates |= _events_of(gate, scores, arms)
                entry.traits, values = without_private_values(entry.traits, rollout.plan)
                withheld.remember(change, values, self._store.now())
                feed.publish(change, rollout, self._number, self.position.sequence, entry)
        prompt = [column for column, scale in enumerate(ours.scales) if not scale.wait]
        unscored = np.isnan(batch.values[:, prompt]).any(axis=1).sum()
        resends = int((~read.refused).sum()) - len(batch)
        counts = Counter(counted=len(batch), resends=resends, unscored=int(unscored))
        return counts + judging_queue.unasked(self._config, batch)


def _events_of(gate: Scale, scores: Mapping[int, Score], arms: Arms) -> dict[str, GateEvents]:
    batch, unseen = arms.batch, Score(SKIPPED, "")
    column = [scores.get(index, unseen).value for index in batch.source.tolist()]
    values = np.column_stack([column, batch.values[:, -OPERATIONAL_COLUMNS:]])
    records = [
        structs.replace(record, reasons=[scores.get(index, unseen).reason])
        for index, record in enumerate(batch.records)
    ]
    return gate_events(arms._replace(batch=replace(batch, values=values, records=records)), [gate])


def _absent(intake: Intake, rollout: Rollout) -> set[str]:
    arms = rollout.spec.baseline, rollout.spec.canary
    return {
        name
        for name, records in intake.scored_without.items()
        if any(r.variant in arms and (r.time or 0) >= rollout.started for r in records)
    }
