"""Cumulative histograms, made by adding up how the store's hourly counts grow between scrapes."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family

from antimode.events.slices import ALL
from antimode.monitor.distribution import Metric, Series
from antimode.runtime.service import Service
from antimode.state.watermark import read_watermark
from antimode.stats.arrays import Floats
from antimode.web.metrics.families import busiest, gauge

MAX_SLICE_SERIES = 3000
_HOUR, _LATE_SECONDS = 3600, 900
_SECONDS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 20, 40, 80, 160)
_DOLLARS = (1e-5, 1e-4, 3e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.3, 1, 10)
_AMOUNTS = {"latency_ms": (_SECONDS, 0.001), "cost": (_DOLLARS, 1.0)}
_FAMILIES = {
    "latency_ms": ("request_duration_seconds", "How long the application's requests took"),
    "cost": ("request_cost_dollars", "What the application's requests cost"),
    "escalation": ("escalations", "Requests that were escalated"),
    "errors": ("request_errors", "Requests that ended in an error"),
}
_SCORES = "score", "Scores, each in its criterion's own range"
_REQUESTS = "requests", "The application's requests"


class _Buckets:
    """Turns a metric's many cells into a row: the cumulative buckets, the count, and the sum."""

    def __init__(self, metric: Metric) -> None:
        values = metric.grid.values()
        tenths = () if metric.kind == "rate" else np.linspace(values[0], values[-1], 11)[1:]
        edges, self._unit = _AMOUNTS.get(metric.name, (tenths, 1.0))
        self.labels = [*(repr(float(f"{edge:.9g}")) for edge in edges), "+Inf"]
        self._cells = np.append(metric.grid.cells(np.array(edges) / self._unit), len(values) - 1)
        self.has_sum = values[0] >= 0
        """Prometheus takes a sum that falls for a restart."""

    def row(self, counts: Floats, mean: float | None) -> Floats:
        cumulative = np.cumsum(counts)[self._cells]
        return np.append(cumulative, cumulative[-1] * (mean or 0) * self._unit)


class Histograms:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._buckets = {metric.name: _Buckets(metric) for metric in service.config.metrics}
        self._hours: dict[int, dict[Series, Floats]] = {}
        self._totals: dict[Series, Floats] = {}

    def _catch_up(self) -> None:
        now = self._service.store.now()
        # On the stream's clock, so that a backlog is counted when it is worked off.
        clock = read_watermark(self._service.store).counted
        clock = min(clock, now) if math.isfinite(clock) else now
        open_hours = {int((clock - _LATE_SECONDS) // _HOUR), int(clock // _HOUR)}
        for hour in open_hours | set(self._hours):
            found = self._service.windows.read(hour * _HOUR, (hour + 1) * _HOUR, now)
            rows = {s: self._buckets[s.metric].row(d.counts, d.mean) for s, d in found.items()}
            before = self._hours.get(hour, {})
            for series, row in rows.items():
                grown = np.maximum(row - before.get(series, 0), 0)
                self._totals[series] = self._totals.get(series, 0) + grown
            self._hours[hour] = rows
        self._hours = {hour: self._hours[hour] for hour in open_hours}
        self._totals = {s: self._totals[s] for rows in self._hours.values() for s in rows}

    def collect(self) -> Iterator[Family]:
        self._catch_up()
        recent: Counter[Series] = Counter()
        for rows in self._hours.values():
            recent.update({series: round(row[-2]) for series, row in rows.items()})
        chosen = busiest(recent, MAX_SLICE_SERIES)
        families: dict[str, Family] = {}
        for series in chosen:
            self._add(families, series)
        yield from families.values()
        omitted = gauge("series_omitted", "Series left out of the histograms, to bound the labels.")
        omitted.add_metric([], len(recent) - len(chosen))
        yield omitted

    def _add(self, families: dict[str, Family], series: Series) -> None:
        *counts, total = self._totals[series].tolist()
        labels = {"variant": series.variant}
        if series.metric not in _FAMILIES:
            labels["criterion"] = series.metric
        # Slices overlap, so they have families of their own, and a sum over the others is right.
        prefix, scope = "antimode_", "."
        if series.slice != ALL:
            prefix, scope, labels["slice"] = "antimode_slice_", ", by slice.", series.slice

        def family(
            kind: type[CounterMetricFamily | HistogramMetricFamily], name: str, meaning: str
        ) -> Family:
            if prefix + name not in families:
                families[prefix + name] = kind(prefix + name, meaning + scope, labels=list(labels))
            return families[prefix + name]

        buckets, about = self._buckets[series.metric], _FAMILIES.get(series.metric, _SCORES)
        if len(counts) == 1:
            counter = family(CounterMetricFamily, *about)
            counter.add_sample(f"{counter.name}_total", labels, round(total))
            if series.metric == "errors":
                counter = family(CounterMetricFamily, *_REQUESTS)
                counter.add_sample(f"{counter.name}_total", labels, counts[0])
            return
        histogram = family(HistogramMetricFamily, *about)
        for edge, count in zip(buckets.labels, counts, strict=True):
            histogram.add_sample(f"{histogram.name}_bucket", labels | {"le": edge}, count)
        histogram.add_sample(f"{histogram.name}_count", labels, counts[-1])
        if buckets.has_sum:
            histogram.add_sample(f"{histogram.name}_sum", labels, total)
