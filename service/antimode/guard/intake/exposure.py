"""From when a unit takes part. Only a visit under way at the start, or at a rise, is left out."""

from dataclasses import replace

import numpy as np

from antimode.guard.intake.arms import NEW, NO_REQUEST, REPEATED, RETURNING, Arms, Exclusion
from antimode.guard.rollout import Rollout
from antimode.stats.arrays import Flags, Floats, Ints

LONGEST_VISIT = 6
"""A unit that never pauses takes part after this many unit windows."""
_LONG_AFTER = 60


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
    under_way = (arms.cause == Exclusion.NONE) & (arms.visitor != NEW) & (arms.batch.time < began)
    # A unit gets a new hash in each epoch. The low bits stay, as units are sampled by them.
    unit = arms.batch.unit ^ ((epoch * (arms.visitor != NEW)).astype(np.uint64) << np.uint64(32))
    return arms._replace(
        batch=replace(arms.batch, unit=unit),
        began=np.minimum(began, arms.batch.time),
        cause=np.where(under_way, Exclusion.VISIT_UNDER_WAY, arms.cause),
    )
