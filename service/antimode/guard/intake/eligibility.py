"""Which of its two variants' events a rollout is judged on.

A shadow step is judged on pairs, and a share on the units whose arm this attempt has drawn.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from antimode.events.event import Assignment
from antimode.guard.intake.arms import Arms, Exclusion
from antimode.guard.plan import Plan
from antimode.guard.rollout import Rollout
from antimode.rubric.batch import Batch
from antimode.rubric.score import SKIPPED
from antimode.stats.arrays import Flags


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


def eligible(arms: Arms, rollout: Rollout) -> Arms:
    arms = _of_its_flag(arms, rollout) if arms.batch.records else arms
    if not rollout.spec.has_shadow:
        return arms
    batch = arms.batch
    mirrored = batch.time < (rollout.rises[0] if rollout.rises else np.inf)
    arms = arms.without(np.where(mirrored, batch.pair == 0, batch.shadow), Exclusion.OTHER_STEP)
    return arms._replace(batch=replace(batch, pair=np.where(mirrored, batch.pair, np.uint64(0))))


def is_comparable(
    rollout: Rollout, time: float, by: Assignment | None, audiences: Sequence[str], shadow: bool
) -> bool:
    """Whether one answer is of traffic that both arms serve alike. An audience's is not."""
    if _cause_of(by, rollout) != Exclusion.NONE or rollout.in_audience_step(np.array(time)):
        return False
    if not set(audiences).isdisjoint(rollout.named_audiences):
        return False
    return rollout.was_in_shadow(time) or not (shadow and rollout.spec.has_shadow)


def _of_its_flag(arms: Arms, rollout: Rollout) -> Arms:
    batch, spec = arms.batch, rollout.spec
    found = batch.by_tags(lambda tags: _cause_of(tags.assigned_by, rollout))
    if found.any():
        # Another rollout's event is set aside as that, whatever else is wrong with it.
        theirs = (found == Exclusion.OTHER_ROLLOUT) | (arms.cause == Exclusion.NONE)
        arms = arms._replace(cause=np.where(theirs, found, arms.cause))
    if rollout.named_audiences:
        invited = in_audiences(batch, [*rollout.inherited, *spec.invited])
        invited &= batch.time >= rollout.split_since
        arms = arms.without(invited | in_audiences(batch, spec.excepted), Exclusion.AUDIENCE)
    return arms


def _cause_of(by: Assignment | None, rollout: Rollout) -> Exclusion:
    # A controller moves whole deploys, whatever flags the application asks for within them.
    if by is None or rollout.control:
        return Exclusion.NONE
    if by.name != rollout.spec.name:
        return Exclusion.OTHER_ROLLOUT
    if by.fallback:
        return Exclusion.FALLBACK
    return Exclusion.NONE if by.attempt in (None, rollout.id) else Exclusion.OTHER_STEP


def in_audiences(batch: Batch, audiences: Sequence[str]) -> Flags:
    if not (audiences and batch.records):
        return np.zeros(len(batch), bool)
    return batch.by_tags(lambda tags: not set(audiences).isdisjoint(tags.audiences))
