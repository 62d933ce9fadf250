"""The part of a batch that belongs to one rollout, and why some of it cannot be evidence."""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from antimode.guard.plan import Plan
from antimode.rubric.batch import Batch
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import OPERATIONAL_COLUMNS
from antimode.stats.arrays import Flags, Floats, Ints, distinct

BASELINE, CANARY = 0, 1
NEW, RETURNING, REPEATED = range(3)
"""A unit is new, or was known before the start, or before the latest rise in weight."""


class Exclusion(IntEnum):
    """Why an event is set aside before it has waited."""

    NONE = 0
    RESEND = 1
    BEFORE_START = 2
    VISIT_UNDER_WAY = 3
    SAMPLED_OUT = 4
    OTHER_RUBRIC = 5
    OTHER_STEP = 6
    OTHER_ROLLOUT = 7
    FALLBACK = 8
    AUDIENCE = 9
    """Its arm was not drawn: it is in an audience that always gets one of them."""
    REFUSED = 10
    MISDATED = 11
    """Dated before the start, though it arrived long after."""
    ID_REUSED = 12


NO_REQUEST = Exclusion.RESEND, Exclusion.OTHER_ROLLOUT
"""Such an event tells of no further request to this rollout's arms, not even to its gates."""


class Arms(NamedTuple):
    batch: Batch
    canary: Flags
    began: Floats
    """The earliest start known of the event's unit since the last rise in weight."""
    visitor: Ints
    cause: Ints

    @classmethod
    def of(cls, batch: Batch, canary: Flags) -> "Arms":
        """Events that are all new, and each the first of its unit."""
        return cls(batch, canary, batch.time, *np.zeros((2, len(batch)), np.int64))

    def take(self, rows: Flags | Ints | slice) -> "Arms":
        columns = self.canary[rows], self.began[rows], self.visitor[rows], self.cause[rows]
        return Arms(self.batch.take(rows), *columns)

    def without(self, chosen: Flags, cause: Exclusion) -> "Arms":
        """Sets the chosen events aside for this cause, unless they have one already."""
        return self._replace(cause=np.where(chosen & (self.cause == 0), cause, self.cause))

    def by_arm(self, chosen: Flags) -> Floats:
        return np.bincount(self.canary[chosen], minlength=2).astype(float)

    def units(self, chosen: Flags) -> list[list[int]]:
        """By arm, those of the chosen events."""
        return [distinct(self.batch.unit[chosen & (self.canary == a)]).tolist() for a in (0, 1)]

    def laid_out(self, scored_as: Plan, plan: Plan) -> "Arms":
        """With the columns of `plan`, which must lack nothing in `scored_as`."""
        batch, blank = self.batch, len(scored_as.scales) + OPERATIONAL_COLUMNS
        columns = [blank if c is None else c for c in plan.columns_in(scored_as)]
        columns += range(len(scored_as.scales), blank)
        dimensions = [scored_as.dimensions.index(name) for name in plan.dimensions]
        return self._replace(
            batch=replace(
                batch,
                values=np.column_stack([batch.values, np.full(len(batch), SKIPPED)])[:, columns],
                slices=batch.slices[:, dimensions],
                slice_names=[batch.slice_names[dimension] for dimension in dimensions],
            )
        )
