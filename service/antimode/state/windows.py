"""Rolling counts in the store, bucketed by request time at two or three widths."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.monitor.counts import Labelled, count, distributions, only
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.labels import Labels
from antimode.packing import unpack
from antimode.rubric.batch import Batch
from antimode.state.runs import Run, Runs
from antimode.stats.sparse import Sparse

_LABELS = "service", "labels"
_HOUR = 3600
_OPEN_BUCKETS = 16
_BUCKETS_OVER_TIME = 400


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


def read_labels(store: Store) -> Labels:
    return _labels(store.get(_LABELS[0], [_LABELS[1]])[0])


def _labels(stored: bytes | None) -> Labels:
    return msgspec.json.decode(stored, type=Labels) if stored else Labels()


def _table(width: int, bucket: int) -> str:
    return f"counts/{width}/{bucket}"


class WindowWriter:
    """One shard's part of the counts."""

    def __init__(self, store: Store, config: Config, shard: int = 0) -> None:
        self._store, self._config, self._shard = store, config, shard
        self._tiers = tiers_of(config)
        self._open: dict[str, Runs] = {}

    def add(self, change: Change, batch: Batch, clock: float) -> Labelled:
        """Call it, or `count`, once for a change."""
        labelled = self.label(batch, clock)
        self.count(change, labelled, clock)
        return labelled

    def label(self, batch: Batch, clock: float) -> Labelled:
        return transact(self._store, partial(self._label, batch, clock))

    def count(
        self, change: Change, labelled: Labelled, clock: float, in_place_of_missing: bool = False
    ) -> None:
        # The wider buckets are sums of the narrowest, so the events are counted only once.
        narrowest = self._tiers[-1].width
        buckets = (labelled.batch.time // narrowest).astype(np.int64)
        counted = list(count(labelled, buckets, in_place_of_missing))
        for width, retention in self._tiers:
            widened = [(bucket * narrowest // width, counts) for bucket, counts in counted]
            for bucket, parts in groupby(widened, itemgetter(0)):
                if (lifetime := (bucket + 1) * width + retention - clock) > 0:
                    table = _table(width, bucket)
                    runs = self._open.pop(table, None) or Runs(
                        self._store, table, self._shard, np.add
                    )
                    runs.add(change, Sparse.merged([counts for _, counts in parts]), clock)
                    change.expire(table, lifetime)
                    self._open[table] = runs
        self._open = dict(list(self._open.items())[-_OPEN_BUCKETS:])

    def _label(self, batch: Batch, clock: float, change: Change) -> Labelled:
        """All shards agree on the ids, so new names are committed first and by themselves."""
        config = self._config
        (stored,) = self._store.get(_LABELS[0], [_LABELS[1]])
        labels = _labels(stored)
        labels.forget(clock - self._tiers[0].retention - _HOUR)
        labelled = Labelled.of(
            batch,
            labels,
            config.metrics,
            config.slicer.dimensions,
            config.limits.slice_values,
            clock,
        )
        if (updated := msgspec.json.encode(labels)) != stored:
            change.expect(*_LABELS, stored)
            change.put(*_LABELS, updated)
        return labelled


class Windows:
    """All shards' counts, added up."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._tiers = tiers_of(config)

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
    ) -> dict[Series, Distribution]:
        """The distributions of requests that started within the `span`."""
        total, labels, metrics = Sparse.merged([]), read_labels(self._store), self._config.metrics
        pick = only(labels, metrics, (variant, slice, metric))
        parts: list[Sparse] = []
        for table in self._tables(*self.span(start, end, now)):
            parts += map(pick, self._runs(table))
            if sum(map(len, parts)) > max(4 * len(total), 500_000):
                total, parts = Sparse.merged([total, *parts]), []
        total = Sparse.merged([total, *parts])
        return distributions(total, read_labels(self._store), metrics)

    def over_time(self, series: Series, start: float, now: float, most: int) -> list[Period]:
        """From its first event to now, in about `most` even periods or fewer."""
        labels, metrics = read_labels(self._store), self._config.metrics
        start, end = self.span(start, now, now)
        width = self._width_at(start, now)
        while (end - start) / width > _BUCKETS_OVER_TIME and width < _HOUR:
            width *= 60
        pick, buckets = only(labels, metrics, series), range(start // width, -(-end // width))
        parts = {b: [*filter(len, map(pick, self._runs(_table(width, b))))] for b in buckets}
        first = next((bucket for bucket in buckets if parts[bucket]), buckets.stop)
        step = math.ceil((buckets.stop - first) / most) or 1
        periods = []
        for at in range(first - first % step, buckets.stop, step):
            total = Sparse.merged([p for b in range(at, at + step) for p in parts.get(b, [])])
            seen = distributions(total, labels, metrics).get(series)
            periods.append(Period(at * width, (at + step) * width, seen))
        return periods

    def _runs(self, table: str) -> list[Sparse]:
        return [unpack(run, Run).entries for run in self._store.read(table).values()]

    def _width_at(self, time: float, now: float) -> int:
        kept = [width for width, retention in self._tiers if time >= now - retention]
        return min(kept, default=_HOUR)

    def _tables(self, start: int, end: int) -> Iterator[str]:
        while start < end:
            fitting = [w for w, _ in self._tiers if start % w == 0 and start + w <= end]
            yield _table(fitting[0], start // fitting[0])
            start += fitting[0]
