"""What a worker tells the guard about one batch of events."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from antimode.guard.plan import Plan
from antimode.rubric.batch import Batch
from antimode.stats.arrays import Flags, Floats, Hashes, Ints, summed

BASELINE, CANARY = 0, 1
NO_NOTE = -1
_NOTES_A_CRITERION = 128


class Rows(msgspec.Struct):
    """The events of a rollout's two arms, as columns."""

    time: Floats
    began: Floats
    """The earliest start known in the event's unit."""
    identity: Hashes
    unit: Hashes
    has_unit: Flags
    pair: Hashes
    canary: Flags
    slices: Ints
    values: Floats
    note: Ints
    """The key of the event's Note, or NO_NOTE."""

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Flags | Ints | slice) -> "Rows":
        return Rows(*[column[rows] for column in msgspec.structs.astuple(self)])

    def digest(self) -> int:
        """A hash of evidence that does not depend on its order or on how it was batched."""
        bits = np.nan_to_num(self.values, nan=-1.5).view(np.uint64)
        mixed = self.unit + self.canary
        for column in bits.T:
            mixed = (mixed ^ column ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        return int(mixed.sum())

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        columns = zip(*map(msgspec.structs.astuple, parts), strict=True)
        return parts[0] if len(parts) == 1 else Rows(*map(np.concatenate, columns))


class Note(msgspec.Struct):
    """What a person needs to look one event up."""

    id: str | None
    pair: str | None
    reasons: list[str]


class Breach(msgspec.Struct):
    criterion: str
    event: str | None
    reason: str


class Arrivals(msgspec.Struct):
    rows: Rows
    slice_names: list[list[str]]
    notes: list[Note]
    durations: Floats
    gated: Floats
    """By gate and arm: the events scored, and those that broke it. Never sampled."""
    breach: Breach | None
    ranged: Floats
    """By criterion: the numbers given for it, and those outside its range. Never sampled."""
    before_start: int = 0
    """Events that are not among the rows because they started before the rollout."""
    late_scores: bool = False
    """The rows are not new events, but scores for the earlier rows of the same identity."""


class OtherRubric(msgspec.Struct):
    """In place of arrivals, from a worker that scores or slices differently from the plan."""

    fingerprint: str


class Arms(NamedTuple):
    """The part of a batch that concerns one rollout."""

    batch: Batch
    began: Floats
    canary: Flags
    before_start: int


def select_arrivals(
    batch: Batch, began: Floats, canary: Flags, plan: Plan, sample: float = 1.0
) -> Arrivals:
    """The arrivals in a batch that holds only a rollout's two arms."""
    gated, breach = _count_gates(batch, canary, plan)
    ranged = _count_outside(batch, plan)
    if sample < 1:
        kept = in_sample(batch.unit, sample)
        batch, began, canary = batch.take(kept), began[kept], canary[kept]
    noted = _worst_answers(batch, canary, plan) if batch.records else np.zeros(0, np.int64)
    note = np.full(len(batch), NO_NOTE)
    note[noted] = np.arange(len(noted))
    records = [batch.records[index] for index in batch.source[noted]]
    rows = Rows(
        batch.time,
        began,
        batch.identity,
        batch.unit,
        batch.has_unit,
        batch.pair,
        canary,
        batch.slices,
        batch.values,
        note,
    )
    notes = [Note(record.id, record.shown_pair, record.reasons) for record in records]
    return Arrivals(rows, batch.slice_names, notes, batch.duration, gated, breach, ranged)


def in_sample(unit: Hashes, share: float) -> Flags:
    """The same units for everyone, and a smaller share keeps a subset of a larger one."""
    return (unit & np.uint64(0xFFFFFFFF)) < share * 2**32


def _count_gates(batch: Batch, canary: Flags, plan: Plan) -> tuple[Floats, Breach | None]:
    gated = np.zeros((len(plan.gates), 2, 2))
    breach = None
    for gate, column in enumerate(plan.gates):
        scale, scores = plan.scales[column], batch.values[:, column]
        broken = scale.breaks_gate(scores)
        gated[gate, :, 0] = np.bincount(canary[np.isfinite(scores)], minlength=2)
        gated[gate, :, 1] = np.bincount(canary[broken], minlength=2)
        if breach is None and gated[gate, CANARY, 1]:
            breach = Breach(scale.name, None, "")
            if batch.records:
                record = batch.records[batch.source[np.argmax(broken & canary)]]
                breach = Breach(scale.name, record.id or record.shown_pair, record.reasons[column])
    return gated, breach


def _count_outside(batch: Batch, plan: Plan) -> Floats:
    scores = batch.values[:, : len(plan.scales)]
    unscored = batch.source[np.nonzero(np.isnan(scores).sum(axis=1))] if batch.records else ()
    columns = [column for index in unscored for column in batch.records[index].outside]
    outside = summed(np.array(columns, np.int64), None, len(plan.scales))
    return np.column_stack([np.isfinite(scores).sum(axis=0) + outside, outside])


def _worst_answers(batch: Batch, canary: Flags, plan: Plan) -> Ints:
    noted = np.zeros(len(batch), dtype=bool)
    for column, scale in enumerate(plan.scales):
        badness = scale.badness(batch.values[:, column])
        flawed = np.flatnonzero(canary & np.isfinite(badness) & (badness > 0))
        # Among equals, those that will be evidence first, since a verdict may come on those alone.
        order = np.lexsort((batch.unit[flawed], batch.time[flawed], -badness[flawed]))
        noted[flawed[order[:_NOTES_A_CRITERION]]] = True
    return np.flatnonzero(noted)
