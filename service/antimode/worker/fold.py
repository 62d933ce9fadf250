"""The one fold: a batch of scored events becomes counts, a sample, and rollouts' arrivals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.examples.sample import write_sample
from antimode.guard.intake.arms import Arms, Exclusion
from antimode.guard.intake.eligibility import by_epoch, eligible, exposed, with_shadows
from antimode.guard.rollout import Rollout
from antimode.monitor.counts import Labelled
from antimode.rubric.batch import Batch
from antimode.state.counts.windows import WindowWriter
from antimode.stats.arrays import Ints
from antimode.worker.seen import Seen


class Folded(NamedTuple):
    counted: Labelled
    """The batch without its resends."""
    arms: list[Arms]
    """For each rollout."""


class Fold:
    """The fold of one shard."""

    def __init__(self, store: Store, config: Config, seen: Seen, shard: int = 0) -> None:
        self._store, self._config, self._seen, self._shard = store, config, seen, shard
        self._windows = WindowWriter(store, config, shard)

    def add(
        self,
        change: Change,
        sequence: int,
        batch: Batch,
        latest: float,
        rollouts: Sequence[Rollout],
    ) -> Folded:
        """None of the batch arrived after `latest`."""
        causes = self.repeats(change, batch, latest)
        batch = with_shadows(batch, rollouts, self._config.plan)
        new = batch.take(causes == Exclusion.NONE) if causes.any() else batch
        counted = replace(self._windows.label(new.with_shadows_apart()), batch=new)
        self._windows.count(change, counted)
        write_sample(change, self._config, f"{self._shard}/{sequence}", new, self._store.now())
        return Folded(counted, self.arms(change, batch, causes, latest, rollouts))

    def repeats(self, change: Change, batch: Batch, latest: float) -> Ints:
        """For each event, why it is not counted, if it is not."""
        return np.where(batch.refused, Exclusion.REFUSED, self._seen.repeats(change, batch, latest))

    def arms(
        self, change: Change, batch: Batch, causes: Ints, latest: float, rollouts: Sequence[Rollout]
    ) -> list[Arms]:
        """What each rollout's guard is to see of the batch. Nothing is counted here."""
        visits, found = self._seen.visits(change, batch, causes == Exclusion.NONE, latest), []
        for rollout in rollouts:
            canary = batch.of_variant(rollout.spec.canary)
            ours = canary | batch.of_variant(rollout.spec.baseline)
            arms = Arms(batch, canary, visits.began, np.zeros_like(causes), causes).take(ours)
            arms, epoch, opens = by_epoch(eligible(arms, rollout), visits.previous[ours], rollout)
            began = self._seen.exposures(change, rollout.id, arms, opens, epoch, latest)
            found.append(exposed(arms, began, epoch))
        return found
