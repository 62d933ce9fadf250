"""A shadow step is judged on pairs, and the steps after it on what users saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from antimode.guard.intake.arms import Arms, Exclusion
from antimode.guard.plan import Plan
from antimode.guard.rollout import Rollout
from antimode.rubric.batch import Batch
from antimode.rubric.score import SKIPPED


def with_shadows(batch: Batch, rollouts: Sequence[Rollout], plan: Plan) -> Batch:
    """Where a rollout has a shadow step, its canary's half of a pair is a shadow answer."""
    canaries = [batch.of_variant(r.spec.canary) for r in rollouts if r.spec.has_shadow]
    if not canaries:
        return batch
    shadow, values = (
        batch.shadow | (np.any(canaries, axis=0) & (batch.pair > 0)),
        batch.values.copy(),
    )
    values[np.ix_(shadow, plan.feedback)] = SKIPPED
    return replace(batch, shadow=shadow, values=values)


def for_its_step(arms: Arms, rollout: Rollout) -> Arms:
    """Sets aside what is not the kind of evidence that the step of its time is judged on."""
    if not rollout.spec.has_shadow:
        return arms
    batch = arms.batch
    mirrored = batch.time < (rollout.rises[0] if rollout.rises else np.inf)
    other = np.where(mirrored, batch.pair == 0, batch.shadow) & (arms.cause == Exclusion.NONE)
    return arms._replace(
        batch=replace(batch, pair=np.where(mirrored, batch.pair, np.uint64(0))),
        cause=np.where(other, Exclusion.OTHER_STEP, arms.cause),
    )
