"""One shard's fold: scored events become state, in the same commit as their offset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.guard.arrivals import OtherRubric, select_arrivals
from antimode.guard.rollout import Rollout
from antimode.packing import pack, unpack
from antimode.pipeline import feed, late, positions
from antimode.pipeline.positions import DeadLetter, Position
from antimode.pipeline.recall import Recall
from antimode.pipeline.sample import write_sample
from antimode.pipeline.windows import WindowWriter
from antimode.rubric.batch import Batch, columns_of
from antimode.rubric.late import LateScore
from antimode.rubric.scored import Scored

_DEAD_LETTERS_KEPT = 100


@dataclass
class Intake:
    """What was read from a shard's sources since its last commit."""

    records: list[Scored] = field(default_factory=list)
    late_scores: list[LateScore] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    offsets: dict[str, int] = field(default_factory=dict)
    through: dict[str, float] = field(default_factory=dict)


class Shard:
    """Once a commit has failed or raised, this object is ahead of the store: discard it."""

    def __init__(self, store: Store, config: Config, number: int, shards: int) -> None:
        self._store, self._config, self._number = store, config, number
        # Read first: if another worker commits while the rest loads, the next commit fails.
        (self._stored,) = store.get(positions.TABLE, [str(number)])
        self.position = unpack(self._stored, Position) if self._stored else Position(shards)
        self._recall = Recall(store, config.limits, number, shards)
        self._windows = WindowWriter(store, config, number)

    def commit(self, intake: Intake, rollouts: Sequence[Rollout]) -> bool:
        """False if another worker has moved this shard on, and then nothing is written."""
        change, position = Change(), self.position
        counts = Counter(dead_letters=len(intake.dead_letters))
        position.sequence += 1
        if intake.records:
            batch = columns_of(intake.records, f"{self._number}/{position.sequence}")
            counts += self._fold(change, batch, max(intake.through.values()), rollouts)
        late.post_scores(change, intake.late_scores, position.clock)
        position.offsets |= intake.offsets
        position.through |= intake.through
        position.counts = dict(counts + Counter(position.counts))
        position.dead_letters = [*position.dead_letters, *intake.dead_letters][-_DEAD_LETTERS_KEPT:]

        change.expect(positions.TABLE, str(self._number), self._stored)
        self._stored = pack(position)
        change.put(positions.TABLE, str(self._number), self._stored)
        return self._store.commit(change)

    def _fold(
        self, change: Change, read: Batch, clock: float, rollouts: Sequence[Rollout]
    ) -> Counter[str]:
        batch = self._recall.without_resends(change, read, clock)
        began = self._recall.beginnings(change, batch, clock)
        labelled = self._windows.add(change, batch, clock)
        late.post_events(change, self._config, labelled, self.position.clock)
        write_sample(change, self._config, f"{self._number}/{self.position.sequence}", batch, clock)
        ours = self._config.plan
        for rollout in rollouts:
            arms = self._recall.arms(change, rollout, batch, began, clock)
            if len(arms.batch):
                entry = (
                    select_arrivals(*arms, rollout.plan, rollout.sample)
                    if ours.measures_like(rollout.plan)
                    else OtherRubric(ours.fingerprint)
                )
                feed.publish(change, rollout.id, self._number, self.position.sequence, entry)
        prompt = [column for column, scale in enumerate(ours.scales) if not scale.wait]
        unscored = np.isnan(batch.values[:, prompt]).any(axis=1).sum()
        return Counter(counted=len(batch), resends=len(read) - len(batch), unscored=int(unscored))
