"""What a worker tells the guard about one batch of events."""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from antimode.guard.health.gates import GateEvents, gate_events
from antimode.guard.intake.arms import Arms, Exclusion
from antimode.guard.intake.traits import Trait, traits_of
from antimode.guard.plan import Plan
from antimode.rubric.batch import Batch, columns_of
from antimode.rubric.scored import OPERATIONAL_COLUMNS, Scored
from antimode.stats.arrays import Codes, Flags, Floats, Hashes, Ints, distinct, hash_rows, stacked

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
    visitor: Ints
    traits: Codes

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Flags | Ints | slice) -> "Rows":
        if isinstance(rows, slice):
            return Rows(*[column[rows] for column in msgspec.structs.astuple(self)])
        at = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Rows(*[column.take(at, axis=0) for column in msgspec.structs.astuple(self)])

    def by_arm(self, chosen: Flags | slice = slice(None)) -> Floats:
        return np.bincount(self.canary[chosen], minlength=2).astype(float)

    def units(self, chosen: Flags) -> list[list[int]]:
        """By arm, those of the chosen rows."""
        return [distinct(self.unit[chosen & (self.canary == arm)]).tolist() for arm in (0, 1)]

    def digest(self) -> int:
        """A hash of evidence that does not depend on its order or on how it was batched."""
        return int(hash_rows(self.values, self.unit + self.canary).sum())

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        columns = zip(*map(msgspec.structs.astuple, parts), strict=True)
        return parts[0] if len(parts) == 1 else Rows(*map(stacked, columns))


class Note(msgspec.Struct):
    """What a person needs to look one event up."""

    id: str | None
    pair: str | None
    reasons: list[str]


class Arrivals(msgspec.Struct):
    rows: Rows
    slice_names: list[list[str]]
    notes: list[Note]
    durations: Floats
    ranged: Floats
    """By criterion: the numbers given for it, and those outside its range. Never sampled."""
    gates: dict[str, GateEvents] = {}
    """Never sampled."""
    set_aside: dict[str, Floats] = {}
    """By cause and arm: the events that are not among the rows."""
    suspect: Rows | None = None
    """Those of them that could be read, and whose cause may hide harm."""
    traits: dict[int, Trait] = {}
    """What the rows' codes stand for."""
    changed: list[str] = []
    """The criteria and slices of the rollout that these events were not scored with."""
    late_scores: bool = False
    """The rows are not new events, but scores for the earlier rows of the same identity."""
    lists_tools: bool = False
    """Some event of the canary's says which tools were called."""
    audiences: list[str] = []
    """Those that some event is in, whether or not it is among the rows."""


class OtherRubric(msgspec.Struct):
    """Sent in place of scores by a judge whose model has changed."""

    fingerprint: str


def select_arrivals(
    arms: Arms,
    plan: Plan,
    scored_as: Plan | None = None,
    sample: float = 1.0,
    late: bool = False,
    absent: Collection[str] = (),
) -> Arrivals:
    """`scored_as` is the plan of the worker's own configuration, which may be a later one.

    `absent` names the criteria and slices that another worker scored some of the events without.
    """
    scored_as = scored_as or plan
    gates, changed = gate_events(arms, scored_as.scales, late), plan.lacking_in(scored_as, absent)
    tags = distinct(arms.batch.tag) if arms.batch.records else ()
    audiences = {name for tag in tags for name in arms.batch.tags[tag].audiences}
    if changed:
        arms = arms._replace(cause=np.where(arms.cause, arms.cause, Exclusion.OTHER_RUBRIC))
    ranged = _count_outside(arms.batch.take(arms.cause == Exclusion.NONE), plan, scored_as)
    unsampled = (arms.cause == Exclusion.NONE) & ~in_sample(arms.batch.unit, sample)
    cause = np.where(unsampled, Exclusion.SAMPLED_OUT, arms.cause)
    set_aside = {
        Exclusion(c).name.lower(): arms.by_arm(cause == c) for c in set(cause.tolist()) if c
    }
    if changed:
        arms, cause = _nothing(plan), cause[:0]
    elif scored_as is not plan:
        arms = arms.laid_out(scored_as, plan)
    kept, suspect = arms.take(cause == Exclusion.NONE), cause >= Exclusion.MISDATED
    rows, batch, traits = _rows(kept), kept.batch, dict[int, Trait]()
    if not late:
        rows.traits, traits = traits_of(batch, plan)
    noted = _worst_answers(batch, kept.canary, plan) if batch.records else np.zeros(0, np.int64)
    rows.note[noted], columns = np.arange(len(noted)), plan.columns_in(scored_as)
    notes = [
        Note(
            record.id, record.pair_label, ["" if c is None else record.reasons[c] for c in columns]
        )
        for record in map(batch.records.__getitem__, batch.source[noted])
    ]
    return Arrivals(
        rows,
        batch.slice_names,
        notes,
        batch.duration,
        ranged,
        gates,
        {} if late else set_aside,
        _rows(arms.take(suspect)) if suspect.any() else None,
        traits,
        changed,
        late,
        any(scale.reads_tool_calls for scale in plan.scales)
        and bool(batch.by_tags(lambda tags: tags.lists_tools)[kept.canary].any()),
        sorted(audiences),
    )


def _rows(arms: Arms) -> Rows:
    batch = arms.batch
    return Rows(
        batch.time,
        arms.began,
        batch.identity,
        batch.unit,
        batch.has_unit,
        batch.pair,
        arms.canary,
        batch.slices,
        batch.values,
        np.full(len(batch), NO_NOTE),
        arms.visitor,
        np.zeros((len(batch), 0), np.uint32),
    )


def _nothing(plan: Plan) -> Arms:
    values = [0.0] * (len(plan.scales) + OPERATIONAL_COLUMNS)
    blank = Scored(None, 0, "", None, None, [None] * len(plan.dimensions), values, [], 0)
    return Arms.of(columns_of([blank]).take(slice(0)), np.zeros(0, bool))


def in_sample(unit: Hashes, share: float | Floats) -> Flags:
    """The same units for everyone, and a smaller share keeps a subset of a larger one."""
    return (unit & np.uint64(0xFFFFFFFF)) < share * 2**32


def _count_outside(batch: Batch, plan: Plan, scored_as: Plan) -> Floats:
    scores = batch.values[:, : len(scored_as.scales)]
    outside = np.zeros(len(scored_as.scales))
    for tags, rows in zip(batch.tags, np.bincount(batch.tag), strict=False):
        outside[[*tags.outside]] += rows * bool(batch.records)
    counts = np.column_stack([np.isfinite(scores).sum(axis=0) + outside, outside])
    return np.array([(0, 0) if c is None else counts[c] for c in plan.columns_in(scored_as)], float)


def _worst_answers(batch: Batch, canary: Flags, plan: Plan) -> Ints:
    noted = np.zeros(len(batch), dtype=bool)
    for column, scale in enumerate(plan.scales):
        badness = scale.badness(batch.values[:, column])
        flawed = np.flatnonzero(canary & np.isfinite(badness) & (badness > 0))
        # Among equals, those that will be evidence first, since a verdict may come on those alone.
        order = np.lexsort((batch.unit[flawed], batch.time[flawed], -badness[flawed]))
        noted[flawed[order[:_NOTES_A_CRITERION]]] = True
    return np.flatnonzero(noted)
