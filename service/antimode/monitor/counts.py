"""Distributions as counts that add, so that workers, windows and batches merge with a sum.

A key is a variant, a slice and a metric, then a cell: a piece of the metric's grid, or one of those
below, which hold the sums behind the pieces' values, the mean and its standard error.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution, Metric, Series
from antimode.monitor.labels import ID_BITS, Labels
from antimode.rubric.batch import Batch, memberships, recoded
from antimode.stats.arrays import (
    Flags,
    Floats,
    Hashes,
    Ints,
    finite,
    numbered,
    ratio,
    run_starts,
    stable_order,
    summed,
)
from antimode.stats.detail import Detail, pieces_of
from antimode.stats.sparse import Ranges, Sparse

_CELL_BITS = 12
# How far a piece's values are from its own, summed. Kept over all slices, which then share it.
_OFFSETS = 2000
_MISSING, _LONE_COUNT, _LONE_SUM, _LONE_SQUARES = range(4000, 4004)
# Events with a unit are summed in random groups of whole units. The spread of those sums gives a
# clustered standard error (Wolter's random groups) without remembering any unit.
_GROUPS = 40
_GROUP_COUNT, _GROUP_SUM = 4004, 4004 + _GROUPS
_VIOLATIONS = _GROUP_SUM + _GROUPS


@dataclass(frozen=True)
class Labelled:
    """A batch with the ids under which it is counted."""

    batch: Batch
    variant: Ints
    slices: Ints
    metrics: Sequence[Metric]
    metric_ids: Ints

    @classmethod
    def of(
        cls,
        batch: Batch,
        labels: Labels,
        metrics: Sequence[Metric],
        dimensions: Sequence[str],
        max_slice_values: int,
        now: float,
    ) -> "Labelled":
        """Adds new names to `labels`."""
        slice_ids = [
            labels.slice_ids(dimension, names, now, max_slice_values)
            for dimension, names in zip(dimensions, batch.slice_names, strict=True)
        ]
        return cls(
            batch,
            np.array(labels.variant_ids(batch.variant_names, now))[batch.variant],
            recoded(batch.slices, slice_ids),
            metrics,
            np.array(labels.metric_ids(metrics, now)),
        )


def count(labelled: Labelled, bucket: Ints) -> Iterator[tuple[int, Sparse]]:
    """The counts of a batch, for each distinct value in its `bucket` column."""
    batch = labelled.batch
    row, member_of = memberships(labelled.slices)
    buckets, bucket_index = np.unique(bucket, return_inverse=True)
    places, place_index = places_of((bucket_index << ID_BITS) | labelled.variant, row, member_of)
    overall, grouped = place_index[: len(batch)], batch.has_unit[row]
    group = (batch.unit >> np.uint64(32)).astype(np.int64) % _GROUPS
    group = place_index * _GROUPS + group[row]

    keys, amounts, owners = [], [], []
    for column, metric in enumerate(labelled.metrics):
        values = batch.values[:, column]
        known = np.isfinite(values)
        pieces, present = pieces_of(metric.grid), np.where(known, values, 0)
        cells = pieces.of(present)
        offsets, cells = present - pieces.values[cells], np.where(known, cells, _MISSING)
        applies, has = _of_rows(known | np.isnan(values), row), _of_rows(known, row)
        used, cell_index = numbered(cells)
        at, which = numbered((place_index * len(used) + cell_index[row])[applies])
        at, counted = at // len(used) << _CELL_BITS | used[at % len(used)], np.bincount(which)
        sums_at, sums = _sums(place_index[has], values[row][has], grouped[has], group[has])
        if metric.gate_at is not None:
            beyond = values > metric.gate_at if metric.lower_is_better else values < metric.gate_at
            broken, times = np.unique(place_index[(known & beyond)[row]], return_counts=True)
            sums_at = np.append(sums_at, broken << _CELL_BITS | _VIOLATIONS)
            sums = np.append(sums, times)
        off = np.flatnonzero(known & (offsets != 0))
        moved, which = numbered(overall[off] << _CELL_BITS | cells[off])
        sums = np.append(sums, np.bincount(which, offsets[off]))
        at = np.concatenate([at, sums_at, moved + _OFFSETS])
        owner = places[at >> _CELL_BITS]
        series = ((owner % 2 ** (2 * ID_BITS)) << ID_BITS) | labelled.metric_ids[column]
        keys.append((series << _CELL_BITS) | (at % 2**_CELL_BITS))
        amounts.append(np.append(counted, sums))
        owners.append(owner >> (2 * ID_BITS))

    owner = np.concatenate(owners)
    order = stable_order(owner)
    key, amount = np.concatenate(keys).astype(np.uint64)[order], np.concatenate(amounts)[order]
    bounds = np.searchsorted(owner[order], np.arange(len(buckets) + 1))
    for index, number in enumerate(buckets.tolist()):
        part = slice(bounds[index], bounds[index + 1])
        yield number, Sparse.of(key[part], amount[part].astype(float))


def _of_rows(chosen: Flags, row: Ints) -> Flags | slice:
    """Selects the memberships of the chosen rows. Mostly that is all, and nothing is copied."""
    return slice(None) if chosen.all() else chosen[row]


def places_of(owner: Ints, row: Ints, member_of: Ints) -> tuple[Ints, Ints]:
    """The distinct keys of a row's owner and a slice, and each membership's index among them."""
    (owners, owner_index), slices = numbered(owner), int(member_of.max(initial=0)) + 1
    places, index = numbered(owner_index[row] * slices + member_of)
    return owners[places // slices] << ID_BITS | places % slices, index


def _sums(place: Ints, value: Floats, grouped: Flags, group: Ints) -> tuple[Ints, Floats]:
    lone, alone = place[~grouped], value[~grouped]
    places = int(lone.max(initial=-1)) + 1
    moments = np.column_stack([summed(lone, alone**k, places) for k in range(3)])
    used = np.flatnonzero(moments[:, 0])
    lone_at = (used[:, None] << _CELL_BITS) | np.arange(_LONE_COUNT, _LONE_SQUARES + 1)
    if len(lone):
        group, value = group[grouped], value[grouped]
    groups, index = numbered(group)
    group_at = groups // _GROUPS << _CELL_BITS | groups % _GROUPS
    return (
        np.concatenate([lone_at.ravel(), group_at + _GROUP_COUNT, group_at + _GROUP_SUM]),
        np.concatenate([moments[used].ravel(), np.bincount(index), np.bincount(index, value)]),
    )


Wanted = tuple[str | None, str | None, str | None]
"""A variant, a slice and a metric. None stands for any."""


def key_ranges(labels: Labels, metrics: Sequence[Metric], wanted: Iterable[Wanted]) -> Ranges:
    """Where their counts are. All of `wanted` have None in the same places.

    The slice of everything comes too, since it says what the pieces of the others stand for.
    """
    metric_names = {number: metric.name for number, metric in labels.metrics(metrics).items()}
    ids = [
        {name: number for number, name in names.items()}
        for names in (labels.variants(), labels.slices(), metric_names)
    ]
    firsts, free_bits = [np.zeros(0, np.int64)], 0
    for variant, slice, metric in wanted:
        depth = 3 if metric is not None else 2 if slice is not None else 1
        names = [variant], [slice, ALL], [metric]
        prefixes, free_bits = np.zeros(1, np.int64), _CELL_BITS + (3 - depth) * ID_BITS
        for known, asked in zip(ids[:depth], names, strict=False):
            found = [*known.values()] if None in asked else [known[n] for n in asked if n in known]
            prefixes = (prefixes[:, None] << ID_BITS | np.array(found, np.int64)).ravel()
        firsts.append(prefixes << free_bits)
    first = np.unique(np.concatenate(firsts)).astype(np.uint64)
    return first, first + np.uint64(2**free_bits - 1)


def series_in(counts: Sparse, labels: Labels, metrics: Sequence[Metric]) -> list[Series]:
    """Those that `distributions` would give, at a small part of its cost."""
    variants, slices, by_id = labels.variants(), labels.slices(), labels.metrics(metrics)
    series = counts.keys >> np.uint64(_CELL_BITS)
    return [
        Series(variants[variant], slices[slice], by_id[metric].name)
        for variant, slice, metric in ids_in(series[run_starts(series)]).T.tolist()
        if variant in variants and slice in slices and metric in by_id
    ]


def ids_in(series: Hashes) -> Ints:
    """Three rows: the variant, slice and metric of each."""
    ids: Ints = (series.astype(np.int64) >> ID_BITS * np.array([[2], [1], [0]])) % 2**ID_BITS
    return ids


def regrouped(counts: Sparse, variants: Mapping[int, int]) -> Sparse:
    """With the counts of these variant ids added up under the ids given for them."""
    shift = np.uint64(2 * ID_BITS + _CELL_BITS)
    own, place = np.unique(counts.keys >> shift, return_inverse=True)
    new = np.array([variants.get(number, number) for number in own.tolist()], np.uint64)
    return Sparse.of(counts.keys ^ ((own ^ new) << shift)[place], counts.values)


def distributions(
    counts: Sparse, labels: Labels, metrics: Sequence[Metric]
) -> dict[Series, Distribution]:
    """Every series in the counts whose metric is one of these."""
    variants, slices, by_id = labels.variants(), labels.slices(), labels.metrics(metrics)
    series, cell = np.divmod(counts.keys.astype(np.int64), 2**_CELL_BITS)
    starts = run_starts(series)
    row, extra = np.cumsum(starts) - 1, cell >= _MISSING
    sums = np.zeros((int(starts.sum()), _VIOLATIONS + 1 - _MISSING))
    sums[row[extra], cell[extra] - _MISSING] = counts.values[extra]
    moments = _moments(sums)
    first = np.flatnonzero(starts)
    last, end = (
        (first + np.bincount(row[cell < limit], minlength=len(first))).tolist()
        for limit in (_OFFSETS, _MISSING)
    )
    spans = zip(series[first].tolist(), first.tolist(), last, end, moments, strict=True)
    found, overall = {}, {}
    for number, start, stop, after, (missing, violations, n, mean, error, cautious) in spans:
        rest, metric_id = divmod(number, 2**ID_BITS)
        variant_id, slice_id = divmod(rest, 2**ID_BITS)
        if metric_id in by_id and variant_id in variants and slice_id in slices:
            metric = by_id[metric_id]
            own = cell[start:stop], counts.values[start:stop]
            cells = summed(pieces_of(metric.grid).cell[own[0]], own[1], metric.grid.size)
            # A variant's slice of everything has the lowest id, and so comes first.
            if (variant_id, metric_id) not in overall:
                offsets = cell[stop:after] - _OFFSETS, counts.values[stop:after]
                overall[variant_id, metric_id] = *own, *offsets
            effect = max(n, 1.0) if math.isnan(error) else 1.0
            if cautious > 0:
                effect = design_effect(metric, cells, cautious)
            found[Series(variants[variant_id], slices[slice_id], metric.name)] = Distribution(
                metric,
                cells,
                round(missing),
                finite(mean),
                finite(error),
                effect,
                round(violations),
                Detail(*own, overall[variant_id, metric_id]),
            )
    return found


def _moments(cells: Floats) -> list[list[float]]:
    """For each series: missing, violations, events, mean, its error, and a cautious error.

    NaN where there are too few events or units. The last is NaN too where no event has a unit.
    """
    missing, lone, lone_sum, lone_squares = cells[:, : _GROUP_COUNT - _MISSING].T
    sizes, sums = np.split(cells[:, _GROUP_COUNT - _MISSING : -1], 2, axis=1)
    n, clusters = lone + sizes.sum(axis=1), lone + np.count_nonzero(sizes, axis=1)
    mean = ratio(lone_sum + sums.sum(axis=1), n)
    residuals = sums - mean[:, None] * sizes
    between = (residuals**2).sum(axis=1)
    spread = np.maximum(lone_squares - 2 * mean * lone_sum + lone * mean**2, 0) + between
    error = ratio(np.sqrt(ratio(spread * clusters, clusters - 1)), n)
    # A unit that is much of the data pulls the mean to itself and hides its own residual, so
    # that one long conversation would pass for many. The jackknife undoes that.
    apart = (ratio(residuals * n[:, None], n[:, None] - sizes) ** 2).sum(axis=1)
    cautious = np.where(lone == n, np.nan, np.sqrt(error**2 + ratio(apart - between, n**2)))
    rows: list[list[float]] = np.column_stack(
        [missing, cells[:, -1], n, mean, error, cautious]
    ).tolist()
    return rows


def design_effect(metric: Metric, counts: Floats, clustered_error: float) -> float:
    values, n = metric.grid.values(), counts.sum()
    variance = counts @ (values - counts @ values / n) ** 2 / max(n - 1, 1)
    if np.count_nonzero(counts) < 2 or math.isnan(clustered_error):
        return 1.0
    return float(np.clip(clustered_error**2 * n / variance, 1, n))
