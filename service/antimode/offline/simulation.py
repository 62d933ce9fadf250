"""Rollouts on made-up traffic, through the same guard as live ones."""

from collections.abc import Iterable

import numpy as np

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.config import Config
from antimode.engine.fold import Fold
from antimode.guard.rollout import Rollout, RolloutSpec
from antimode.guard.trial import Trial
from antimode.offline.playback import Playback
from antimode.rubric.batch import Batch


def simulate(
    batches: Iterable[Batch],
    config: Config,
    spec: RolloutSpec,
    until_halted: bool = False,
    growth: float = 0.01,
) -> Rollout:
    """A rollout that begins at time 0."""
    return play(
        batches, config, Rollout.begin("simulated", spec, config.plan, 0), until_halted, growth
    )


def play(
    batches: Iterable[Batch], config: Config, rollout: Rollout, until_halted: bool, growth: float
) -> Rollout:
    """Batches in order of arrival, until the verdict is final or they run out."""
    playback = Playback(Trial(rollout), keep_history=False, growth=growth)
    fold = Fold(MemoryStore(), config)
    clock = 0.0
    for batch in batches:
        clock = float(batch.time[-1] + batch.duration[-1])
        playback.feed(*fold.arms(Change(), batch, np.zeros(len(batch), np.int64), clock, [rollout]))
        if rollout.final or (until_halted and rollout.verdict == "stop"):
            return rollout
    playback.end(clock)
    return rollout
