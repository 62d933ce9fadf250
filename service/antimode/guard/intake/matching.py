"""Everything becomes a paired difference: true pairs where there are any, else matched sets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from antimode.guard.intake.arrivals import Rows
from antimode.stats.arrays import Flags, Floats, Ints, ratio, run_means, run_starts, summed

BLOCK = 64
"""Units are matched in blocks of this many. A change of weight or of quality within so short a
block biases it little."""
WAITING = 8
"""Places for one arm's units that wait for the next block. Few, since they may go stale."""


@dataclass(frozen=True)
class Units:
    """One entry a unit, in order of start: who took part, whatever they scored."""

    began: Floats
    paired: Flags
    answered: Floats
    """By arm: the share of the unit's pairs that it answered. Unpaired, 1 for the unit's arm."""
    requests: Ints
    crossed: Flags
    """An unpaired unit was served by both arms."""

    def unanswered(self) -> Floats:
        """By arm: the pairs that it has no answer to."""
        return np.rint((self.requests * self.paired) @ (1 - self.answered))


@dataclass(frozen=True)
class Cohort:
    """Rows that can be evidence, by unit in order of start. A pair's baseline rows come first."""

    rows: Rows
    unit: Ints
    """Each row's index in `members`."""
    pair: Ints
    """The same for the rows of one pair, and different for every unpaired row."""
    members: Units
    served_by_canary: Flags
    """Unlike `rows.canary`, which is the arm of an unpaired unit's first event."""
    unmatched: Rows | None = None
    """The canary's answers that have nothing to be compared with."""

    @property
    def served(self) -> Floats:
        return np.bincount(self.served_by_canary, minlength=2).astype(float)

    def units(self, start: int, stop: int) -> "Cohort":
        rows = slice(*np.searchsorted(self.unit, [start, stop]))
        members = Units(*[column[start:stop] for column in vars(self.members).values()])
        return Cohort(
            self.rows.take(rows),
            self.unit[rows] - start,
            self.pair[rows],
            members,
            self.served_by_canary[rows],
        )


class Observations(NamedTuple):
    """One observation each: the two arms' values in one series and slice."""

    slice: Ints
    series: Ints
    values: Floats
    units: Floats
    """How many units of each arm stand behind the values."""


def cohort_of(rows: Rows) -> Cohort:
    """Arrange whole units, each row of which carries its unit's true beginning."""
    rows = rows.take(
        np.lexsort((rows.time, rows.canary & (rows.pair > 0), rows.pair, rows.unit, rows.began))
    )
    unit, pair = _indices(rows)
    unit_has_pairs = (np.bincount(unit, rows.pair > 0) > 0)[unit]
    arranged, kept = rows, unit_has_pairs == (rows.pair > 0)
    rows = rows.take(kept)
    unit, pair = _indices(rows)

    first, pair_first = np.flatnonzero(run_starts(unit)), np.flatnonzero(run_starts(pair))
    paired = rows.pair > 0
    # The arm of an unpaired unit is that of its first event, wherever the later ones went.
    canary = np.where(paired, rows.canary, rows.canary[first][unit])
    crossed = np.bincount(unit, canary != rows.canary) > 0
    has_arm = summed(pair * 2 + canary, None, len(pair_first), 2) > 0
    answered = run_means(has_arm.astype(float), run_starts(unit[pair_first]))
    members = Units(
        rows.began[first], paired[first], answered, np.bincount(unit[pair_first]), crossed
    )
    # The baseline's attributes place a pair, so that the canary cannot move a request's slice.
    served, rows.canary, rows.slices = rows.canary, canary, rows.slices[pair_first][pair]
    usable = ~paired | (has_arm[:, 0] & has_arm[:, 1])[pair]
    kept[kept] = usable
    lone = arranged.canary & ~kept
    unmatched = arranged.take(lone) if lone.any() else None
    return Cohort(rows.take(usable), unit[usable], pair[usable], members, served[usable], unmatched)


def _indices(rows: Rows) -> tuple[Ints, Ints]:
    unit_starts = run_starts(rows.unit)
    pair_starts = unit_starts | run_starts(rows.pair) | (rows.pair == 0)
    return np.cumsum(unit_starts) - 1, np.cumsum(pair_starts) - 1


def paired_sets(
    values: Floats, slices: Ints, unit: Ints, pair: Ints, canary: Flags
) -> Observations:
    """One observation a unit: the mean over its pairs that have a value in both arms.

    Repeated runs of a pair are averaged. Rows are by slice, then as in a Cohort.
    """
    halves = run_starts(slices, pair, canary)
    first = np.flatnonzero(halves)[::2]
    both = run_means(values, halves).reshape(len(first), 2, values.shape[1])
    joined = np.where(np.isnan(both).any(axis=1, keepdims=True), np.nan, both)
    units = run_starts(slices[first], unit[first])
    means = run_means(joined, units)
    row, series = np.nonzero(~np.isnan(means[:, 0]))
    return Observations(
        slices[first][units][row], series, means[row, :, series], np.ones((len(row), 2))
    )


def matched_sets(
    values: Floats, slices: Ints, unit: Ints, canary: Flags, leftovers: Floats
) -> Observations:
    """Within each short block, deal the larger arm's units round the smaller arm's.

    `leftovers` holds, by slice, series, arm and place, the mean and the number of units that
    found no match of their own. Each place joins the next block as a single member, so however
    many go stale, they sway few observations. It is updated in place.
    """
    units = run_starts(slices, unit)
    means = np.ascontiguousarray(run_means(values, units).T)
    slices, canary, known = slices[units], canary[units], ~np.isnan(means)
    # Most series have a value for the same units, and so can share one deal.
    alike: dict[bytes, list[int]] = {}
    for series, layout in enumerate(known):
        alike.setdefault(layout.tobytes() + leftovers[:, series, ..., 1].tobytes(), []).append(
            series
        )
    found = [Observations(*np.zeros((2, 0), np.int64), *np.zeros((2, 0, 2)))]
    for shared in alike.values():
        if (rows := known[shared[0]]).any():
            waiting = leftovers[:, shared]
            own = means[shared] if rows.all() else means[shared].compress(rows, axis=1)
            sets = _deal(own, slices[rows], canary[rows], waiting)
            leftovers[:, shared] = waiting
            found.append(sets._replace(series=np.array(shared)[sets.series]))
    return Observations(*map(np.concatenate, zip(*found, strict=True)))


def _deal(means: Floats, slices: Ints, canary: Flags, leftovers: Floats) -> Observations:
    """`means` is by series and unit, and has no NaN."""
    slice_count, series_count, _, places, _ = leftovers.shape
    held_slice, held_arm, held_place = np.nonzero(leftovers[:, 0, ..., 1])
    held = leftovers[held_slice, :, held_arm, held_place]
    order = np.argsort(group := np.append(held_slice, slices), kind="stable")
    group, arm = group[order], np.append(held_arm, canary).astype(np.int64)[order]
    value = np.hstack([held[..., 0].T, means])
    weight = np.append(held[:, 0, 1], np.ones(len(slices)))[order]

    block = _blocks(group)
    block_first = np.flatnonzero(run_starts(block))
    members = summed(block * 2 + arm, None, len(block_first), 2).astype(np.int64)
    sets, block_group = members.min(axis=1), group[block_first]
    canaries_before = np.cumsum(arm) - arm
    canary_rank = canaries_before - canaries_before[block_first][block]
    rank = np.where(arm, canary_rank, np.arange(len(arm)) - block_first[block] - canary_rank)
    # The last few of a surplus wait, since a match of their own is worth more than a shared one.
    first_waiting = (np.maximum(sets, members.max(axis=1) - places + 1) * (sets > 0))[block]
    waits = (rank >= first_waiting) & run_starts(block_group[::-1])[::-1][block]
    dealt = (sets[block] > 0) & ~waits
    matched = ((np.cumsum(sets) - sets)[block] + rank % np.maximum(sets[block], 1))[dealt]
    set_values, set_units = _weighted_means(
        matched * 2 + arm[dealt],
        value.take(order[dealt], axis=1),
        weight[dealt],
        int(sets.sum()),
        2,
    )

    place = (group * 2 + arm)[waits] * places + (rank - first_waiting)[waits] % places
    mean, count = _weighted_means(
        place, value.take(order[waits], axis=1), weight[waits], slice_count, 2, places
    )
    leftovers[..., 0], leftovers[..., 1] = mean.swapaxes(0, 1), np.minimum(count, BLOCK)[:, None]
    # By set and then by series, since adding to one total many times in a row is slow.
    return Observations(
        np.repeat(block_group, sets * series_count),
        np.tile(np.arange(series_count), len(set_units)),
        set_values.T.reshape(2, -1).T,
        np.repeat(set_units.T, series_count, axis=1).T,
    )


def _blocks(group: Ints) -> Ints:
    """Cut each group's run into even blocks of at most BLOCK, numbered throughout."""
    starts = run_starts(group)
    first, run = np.flatnonzero(starts), np.cumsum(starts) - 1
    size = np.diff(first, append=len(group))
    blocks = -(-size // BLOCK)
    within = (np.arange(len(group)) - first[run]) * blocks[run] // size[run]
    block: Ints = (np.cumsum(blocks) - blocks)[run] + within
    return block


def _weighted_means(
    index: Ints, value: Floats, weight: Floats, *shape: int
) -> tuple[Floats, Floats]:
    """The means for each series, which are the rows of `value`, and the total weights."""
    total = summed(index, weight, *shape)
    # Errors and missing scores are mostly all zero.
    sums = [summed(index, row * weight, *shape) if row.any() else 0 * total for row in value]
    return ratio(np.array(sums), total), total
