"""The one fold: a batch of scored events becomes counts, a sample, and rollouts' arrivals."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.guard.intake.arrivals import Arms
from antimode.guard.rollout import Rollout
from antimode.monitor.counts import Labelled
from antimode.rubric.batch import Batch
from antimode.state.sample import write_sample
from antimode.state.seen import Seen
from antimode.state.windows import WindowWriter


class Folded(NamedTuple):
    counted: Labelled
    """The batch without its resends."""
    arms: list[Arms]
    """For each rollout."""


class Fold:
    """One shard's. `watermark` gives the earliest arrival that is still to be folded."""

    def __init__(
        self,
        store: Store,
        config: Config,
        watermark: Callable[[], float] = lambda: math.inf,
        shard: int = 0,
        shards: int = 1,
    ) -> None:
        self._store, self._config, self._shard = store, config, shard
        self._seen = Seen(store, config.limits, shard, shards, watermark)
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
        batch = self._seen.without_resends(change, batch, latest)
        self._windows.count(change, counted := self._windows.label(batch))
        write_sample(change, self._config, f"{self._shard}/{sequence}", batch, self._store.now())
        return Folded(counted, self.arms(change, batch, latest, rollouts))

    def arms(
        self, change: Change, batch: Batch, latest: float, rollouts: Sequence[Rollout]
    ) -> list[Arms]:
        """The guard's part alone."""
        began, found = self._seen.beginnings(change, batch, latest), []
        for rollout in rollouts:
            canary = batch.of_variant(rollout.spec.canary)
            ours = canary | batch.of_variant(rollout.spec.baseline)
            rows = ours & (batch.time >= rollout.started)
            arms = Arms(batch.take(rows), began[rows], canary[rows], int(ours.sum() - rows.sum()))
            self._seen.pair_beginnings(change, rollout.id, arms.batch, arms.began, latest)
            found.append(arms)
        return found
