"""Rollouts on made-up traffic, through the same guard as live ones."""

from collections.abc import Iterable

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.config import Config
from antimode.engine.fold import Fold
from antimode.guard.rollout import Rollout, RolloutSpec
from antimode.offline.playback import Playback
from antimode.rubric.batch import Batch


def simulate(
    batches: Iterable[Batch],
    config: Config,
    spec: RolloutSpec,
    until_halted: bool = False,
    growth: float = 0.01,
) -> Rollout:
    """Play batches, in order of arrival from time 0, until the verdict is final or they run out."""
    rollout = Rollout.begin("simulated", spec, config.plan, 0)
    playback = Playback(rollout, keep_history=False, growth=growth)
    fold = Fold(MemoryStore(), config)
    clock = 0.0
    for batch in batches:
        clock = float(batch.time[-1] + batch.duration[-1])
        playback.feed(*fold.arms(Change(), batch, clock, [rollout]))
        if rollout.final or (until_halted and rollout.verdict == "stop"):
            return rollout
    playback.end(clock)
    return rollout
