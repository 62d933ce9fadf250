"""Which of its two variants' events a rollout is judged on.

A shadow step is judged on pairs, and a share on the units whose arm this attempt has drawn. A
visit that is under way at the start, or at a rise in weight, is left out.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from antimode.events.event import Assignment
from antimode.events.owners import audience_hash
from antimode.guard.intake.arms import NEW, NO_REQUEST, REPEATED, RETURNING, Arms, Exclusion
from antimode.guard.plan import Plan
from antimode.guard.rollout import Rollout
from antimode.rubric.batch import Batch
from antimode.rubric.score import SKIPPED
from antimode.stats.arrays import Flags, Floats, Ints

LONGEST_VISIT = 6
"""A unit that never pauses takes part after this many unit windows."""
_LONG_AFTER = 60
"""An event from before the start is misdated if it took over this many seconds to arrive."""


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
    mirrored = batch.time < rollout.step_began(1)
    arms = arms.without(np.where(mirrored, batch.pair == 0, batch.shadow), Exclusion.OTHER_STEP)
    return arms._replace(batch=replace(batch, pair=np.where(mirrored, batch.pair, np.uint64(0))))


def is_comparable(
    rollout: Rollout, time: float, by: Assignment | None, fingerprints: Sequence[int], shadow: bool
) -> bool:
    """Whether one answer is of traffic that both arms serve alike. An audience's is not."""
    if _cause_of(by, rollout) != Exclusion.NONE or rollout.in_audience_step(np.array(time)):
        return False
    if any(audience_hash(audience) in fingerprints for audience in rollout.named_audiences):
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
        invited = in_audiences(batch, rollout.in_clear([*rollout.inherited, *spec.invited]))
        invited &= batch.time >= rollout.split_since
        excepted = in_audiences(batch, rollout.in_clear(spec.excepted))
        arms = arms.without(invited | excepted, Exclusion.AUDIENCE)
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


def by_epoch(arms: Arms, previous: Floats, rollout: Rollout) -> tuple[Arms, Ints, Flags]:
    """Sets aside what began too early. Also gives each event's epoch, and if it opens a visit."""
    batch, settings, epochs = arms.batch, rollout.plan.settings, np.array(rollout.epochs)
    arrived = batch.time + batch.duration + batch.delay
    misdated = (arrived >= rollout.started) & (batch.delay > max(settings.lateness, _LONG_AFTER))
    early = (batch.time < rollout.started) & ~np.isin(arms.cause, NO_REQUEST)
    cause = np.where(
        early, np.where(misdated, Exclusion.MISDATED, Exclusion.BEFORE_START), arms.cause
    )
    epoch = np.maximum(np.searchsorted(epochs, batch.time, side="right") - 1, 0)
    known = batch.has_unit & (arms.began < epochs[epoch])
    visitor = np.where(
        known, np.where(epoch > rollout.spec.unsplit_steps, REPEATED, RETURNING), NEW
    )
    opens = (batch.time - previous > settings.unit_window) | (
        batch.time >= epochs[epoch] + LONGEST_VISIT * settings.unit_window
    )
    return arms._replace(cause=cause, visitor=visitor), epoch, opens


def exposed(arms: Arms, began: Floats, epoch: Ints) -> Arms:
    """`began` is when each event's unit began to take part."""
    under_way = (arms.visitor != NEW) & (arms.batch.time < began)
    # A unit gets a new hash in each epoch. The low bits stay, as units are sampled by them.
    unit = arms.batch.unit ^ ((epoch * (arms.visitor != NEW)).astype(np.uint64) << np.uint64(32))
    arms = arms.without(under_way, Exclusion.VISIT_UNDER_WAY)
    batch = replace(arms.batch, unit=unit)
    return arms._replace(batch=batch, began=np.minimum(began, batch.time))
