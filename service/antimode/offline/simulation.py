"""Rollouts on made-up traffic, through the same guard as live ones."""

from collections.abc import Callable, Iterable

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.config import Config
from antimode.guard.assessment import Assessment
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.guard.trial import Trial
from antimode.offline.playback import Playback
from antimode.rubric.batch import Batch
from antimode.worker.fold import Fold
from antimode.worker.seen import Seen


def simulate(
    batches: Iterable[Batch],
    config: Config,
    spec: RolloutSpec,
    until_halted: bool = False,
    growth: float = 0.01,
    on_look: Callable[[Assessment], object] | None = None,
) -> Rollout:
    """A rollout that begins at time 0, and runs until its verdict is final or the batches run out.

    They come in order of arrival. With `steps`, they hold both arms' answers to each request.
    """
    rollout = Rollout.begin("simulated", spec, config.plan, 0)
    playback = Playback(Trial(rollout), keep_history=False, growth=growth, on_look=on_look)
    fold, clock = Fold(MemoryStore(), config, Seen(None, config.limits)), 0.0
    for batch in batches:
        clock = float(batch.time[-1] + batch.duration[-1])
        for served in playback.serve(batch):
            causes = fold.repeats(change := Change(), served, clock)
            playback.feed(*fold.arms(change, served, causes, clock, [rollout]))
            if rollout.final or (until_halted and rollout.verdict == "stop"):
                return rollout
    playback.end(clock)
    return rollout
