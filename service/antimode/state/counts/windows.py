"""Rolling counts in the store, bucketed by request time at two or three widths."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.monitor.counts import (
    Labelled,
    Wanted,
    count,
    distributions,
    key_ranges,
    regrouped,
    series_in,
)
from antimode.monitor.distribution import Distribution, Metric, Series
from antimode.monitor.labels import Labels
from antimode.monitor.profile import profile_order
from antimode.rubric.batch import SHADOW, Batch, overflow_slice
from antimode.state.counts.blocks import BlockTable
from antimode.state.counts.runs import Runs
from antimode.state.tables import COUNTS, LABELS
from antimode.stats.arrays import Floats
from antimode.stats.sparse import Ranges, Sparse

EVERY_VARIANT = "(all)"
"""Stands for all variants together, where a reader asks for one."""
_HOUR = 3600
_OPEN_BUCKETS = 16
_BUCKETS_OVER_TIME = 400
_SERIES_AT_ONCE = 10_000


class Tier(NamedTuple):
    width: int
    retention: float


class Period(NamedTuple):
    start: int
    end: int
    seen: Distribution | None


def tiers_of(config: Config) -> list[Tier]:
    """Widest first. Seconds are counted only for a drift window too short for minutes."""
    window, reference = config.drift.window, config.drift.reference
    tiers = [
        Tier(_HOUR, max(config.limits.history, 2 * (window + reference))),
        Tier(60, max(3 * _HOUR, min(2 * window + _HOUR, 26 * _HOUR))),
    ]
    return [*tiers, Tier(1, 1800)] if window < 600 else tiers


class WindowWriter:
    """One shard's part of the counts."""

    def __init__(self, store: Store, config: Config, shard: int = 0) -> None:
        self._store, self._config, self._shard = store, config, shard
        self._tiers = tiers_of(config)
        self._open: dict[BlockTable, Runs] = {}

    def label(self, batch: Batch) -> Labelled:
        """All shards agree on the ids, so new names are committed first and by themselves."""
        config, now = self._config, self._store.now()
        dimensions, cap = config.slicer.dimensions, config.limits.slice_values

        def label(labels: Labels, _: Change) -> Labelled:
            labels.forget(now - self._tiers[0].retention - _HOUR)
            return Labelled.of(batch, labels, config.metrics, dimensions, cap, now)

        return LABELS.update(self._store, label)

    def count(self, change: Change, labelled: Labelled, instead_of: Floats | None = None) -> None:
        """Call it once for a change. `instead_of` is what the events were counted with before."""
        # The wider buckets are sums of the narrowest, so the events are counted only once.
        narrowest, now = self._tiers[-1].width, self._store.now()
        buckets = (labelled.batch.time // narrowest).astype(np.int64)
        counted = list(count(labelled, buckets))
        if instead_of is not None:
            before = replace(labelled, batch=replace(labelled.batch, values=instead_of))
            counted += [(at, Sparse(n.keys, -n.values)) for at, n in count(before, buckets)]
            counted.sort(key=itemgetter(0))
        for width, retention in self._tiers:
            widened = [(bucket * narrowest // width, counts) for bucket, counts in counted]
            for bucket, parts in groupby(widened, itemgetter(0)):
                if (lifetime := (bucket + 1) * width + retention - now) > 0:
                    table = COUNTS.part(width, bucket)
                    runs = self._open.pop(table, None) or Runs(
                        self._store, table, self._shard, np.add
                    )
                    runs.add(change, Sparse.merged([counts for _, counts in parts]), now)
                    change.expire(table.name, lifetime)
                    self._open[table] = runs
        self._open = dict(list(self._open.items())[-_OPEN_BUCKETS:])


class Windows:
    """All shards' counts, added up."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._tiers = tiers_of(config)

    @property
    def retention(self) -> float:
        return self._tiers[0].retention

    def span(self, start: float, end: float, now: float) -> tuple[int, int]:
        """The span widened to whole buckets of the narrowest width that is still kept there."""
        start = max(start, now - self._tiers[0].retention)
        first, last = self._width_at(start, now), self._width_at(end, now)
        return math.floor(start / first) * first, math.ceil(end / last) * last

    def read(
        self,
        start: float,
        end: float,
        now: float,
        variant: str | None = None,
        slice: str | None = None,
        metric: str | None = None,
        groups: Mapping[str, str] | None = None,
    ) -> dict[Series, Distribution]:
        """The distributions of requests that started within the `span`.

        A variant in `groups` is counted under the name given there, with any others of that name.
        """
        labels, metrics = LABELS.read(self._store), self._config.metrics
        ranges, together = _selected(labels, metrics, variant, slice, metric)
        found = _grouped(self._sum(start, end, now, ranges), labels, metrics, groups or together)
        return {series: seen for series, seen in found.items() if slice in (None, series.slice)}

    def of_variant(
        self, variant: str, start: float, end: float, now: float
    ) -> dict[str, Distribution]:
        """By metric, over all of its traffic."""
        read = self.read(start, end, now, variant, ALL)
        return {series.metric: distribution for series, distribution in read.items()}

    def read_series(
        self, start: float, end: float, now: float, wanted: Collection[Series]
    ) -> dict[Series, Distribution]:
        labels, metrics = LABELS.read(self._store), self._config.metrics
        total = self._sum(start, end, now, key_ranges(labels, metrics, wanted))
        found = distributions(total, labels, metrics)
        return {series: found[series] for series in wanted if series in found}

    def read_in_order(
        self, start: float, now: float, wanted: Wanted, after: Series | None, most: int | None
    ) -> Iterator[tuple[Series, Distribution]]:
        """The `most` that follow `after` in a profile. It holds a few variants at a time."""
        labels, metrics = LABELS.read(self._store), self._config.metrics
        (variant, slice, metric), place = wanted, profile_order(metrics)
        variants = sorted(
            name
            for name in labels.variants().values()
            if variant in (None, name) and not (after and name < after.variant)
        )
        each = (1 if slice else len(labels.slices())) * (1 if metric else len(metrics))
        step = math.ceil((most or _SERIES_AT_ONCE) / each)
        for at in range(0, len(variants), step):
            some = [(name, slice, metric) for name in variants[at : at + step]]
            total = self._sum(start, now, now, key_ranges(labels, metrics, some))
            there = [s for s in series_in(total, labels, metrics) if slice in (None, s.slice)]
            there = sorted(there, key=place)
            there = there[bisect_right(there, place(after), key=place) if after else 0 :][:most]
            found = distributions(total.within(key_ranges(labels, metrics, there)), labels, metrics)
            yield from ((series, found[series]) for series in there)
            if most is not None and not (most := most - len(there)):
                return

    def counted_under(self, slice: str) -> str | None:
        """Where the events of a slice are, if its attribute had no room left for it."""
        known, rest = LABELS.read(self._store).slices().values(), slice.partition("=")[0]
        return (
            overflow_slice(rest) if slice not in known and overflow_slice(rest) in known else None
        )

    def membership(self) -> Callable[[str, Collection[str | None]], bool]:
        """A test of whether an event with the given slices is counted in a slice."""
        known = {*LABELS.read(self._store).slices().values()}

        def is_in(slice: str, own: Collection[str | None]) -> bool:
            if slice == ALL or slice in own:
                return True
            placeless = (name for name in own if name and name not in known)
            return any(overflow_slice(name.partition("=")[0]) == slice for name in placeless)

        return is_in

    def over_time(
        self, series: Series, start: float, now: float, most: int, end: float = math.inf
    ) -> list[Period]:
        """From its variant's first event to the end, in about `most` even periods or fewer."""
        labels, metrics = LABELS.read(self._store), self._config.metrics
        start, end = self.span(start, min(end, now), now)
        width = self._width_at(start, now)
        while (end - start) / width > _BUCKETS_OVER_TIME and width < _HOUR:
            width *= 60
        ranges, together = _selected(labels, metrics, *series)
        buckets = range(start // width, -(-end // width))
        parts = {
            bucket: [*filter(len, COUNTS.part(width, bucket).within(self._store, ranges))]
            for bucket in buckets
        }
        first = next((bucket for bucket in buckets if parts[bucket]), buckets.stop)
        step = math.ceil((buckets.stop - first) / most) or 1
        periods = []
        for at in range(first - first % step, buckets.stop, step):
            total = Sparse.merged([p for b in range(at, at + step) for p in parts.get(b, [])])
            seen = _grouped(total, labels, metrics, together).get(series)
            periods.append(Period(at * width, (at + step) * width, seen))
        return periods

    def _sum(self, start: float, end: float, now: float, ranges: Ranges) -> Sparse:
        total, parts, size = Sparse.merged([]), list[Sparse](), 0
        for table in self._tables(*self.span(start, end, now)):
            for run in table.within(self._store, ranges):
                parts.append(run)
                size += len(run)
            if size > max(4 * len(total), 500_000):
                total, parts, size = Sparse.merged([total, *parts]), [], 0
        return Sparse.merged([total, *parts])

    def _width_at(self, time: float, now: float) -> int:
        kept = [width for width, retention in self._tiers if time >= now - retention]
        return min(kept, default=_HOUR)

    def _tables(self, start: int, end: int) -> Iterator[BlockTable]:
        while start < end:
            fitting = [w for w, _ in self._tiers if start % w == 0 and start + w <= end]
            yield COUNTS.part(fitting[0], start // fitting[0])
            start += fitting[0]


def _selected(
    labels: Labels,
    metrics: Sequence[Metric],
    variant: str | None,
    slice: str | None,
    metric: str | None,
) -> tuple[Ranges, dict[str, str]]:
    """Where the counts are, and the variants that are to be added up."""
    if variant != EVERY_VARIANT:
        return key_ranges(labels, metrics, [(variant, slice, metric)]), {}
    served = [name for name in labels.variants().values() if not name.endswith(SHADOW)]
    ranges = key_ranges(labels, metrics, [(name, slice, metric) for name in served])
    return ranges, dict.fromkeys(served, EVERY_VARIANT)


def _grouped(
    counts: Sparse, labels: Labels, metrics: Sequence[Metric], groups: Mapping[str, str]
) -> dict[Series, Distribution]:
    """The counts are added before they are unpacked, so a long line costs what one variant does."""
    if not len(counts):
        return {}
    if not groups:
        return distributions(counts, labels, metrics)
    # A group's name may be that of a variant which is forgotten, so a member's id stands for it.
    first: dict[str, int] = {}
    ids = {n: first.setdefault(groups.get(v, v), n) for n, v in labels.variants().items()}
    found = distributions(regrouped(counts, ids), labels, metrics)
    return {s._replace(variant=groups.get(s.variant, s.variant)): d for s, d in found.items()}
