"""Histograms and counters of the application's traffic."""

from collections.abc import Iterator

import numpy as np
from prometheus_client.core import Metric as Family
from prometheus_client.samples import Sample

from antimode.events.slices import ALL
from antimode.monitor.counters import SUM, buckets_of
from antimode.runtime.service import Service
from antimode.state.counts.counters import read_counters
from antimode.web.metrics.busiest import Busiest
from antimode.web.metrics.families import gauge

MAX_SLICE_SERIES = 3000
_FAMILIES = {
    "latency_ms": ("request_duration_seconds", "How long the application's requests took"),
    "cost": ("request_cost_dollars", "What the application's requests cost"),
    "escalation": ("escalations", "Requests that were escalated"),
    "errors": ("request_errors", "Requests that ended in an error"),
}
_SCORES = "score", "Scores, each in its criterion's own range"
_REQUESTS = "requests", "The application's requests"


def traffic_metrics(service: Service, busiest: Busiest) -> Iterator[Family]:
    chosen = busiest.series(MAX_SLICE_SERIES)
    rows = read_counters(service.store, np.array([*chosen.values()], np.uint64))
    rows[:, :SUM] = rows[:, :SUM].cumsum(axis=1)
    layouts = {metric.name: buckets_of(metric) for metric in service.config.metrics}
    edges = {name: [*map(repr, of.edges.tolist()), "+Inf"] for name, of in layouts.items()}
    families: dict[str, Family] = {}

    def family(kind: str, name: str, meaning: str, sliced: bool) -> Family:
        # Slices overlap, so they have families of their own, and a sum over the others is right.
        name = "antimode_" + "slice_" * sliced + name
        if name not in families:
            families[name] = Family(name, meaning + (", by slice." if sliced else "."), kind)
        return families[name]

    for series, (*counts, steps) in zip(chosen, rows.tolist(), strict=True):
        labels, buckets = {"variant": series.variant}, layouts[series.metric]
        if series.metric not in _FAMILIES:
            labels["criterion"] = series.metric
        if sliced := series.slice != ALL:
            labels["slice"] = series.slice
        about = _FAMILIES.get(series.metric, _SCORES)
        if not len(buckets.edges):
            totals = [(about, steps)] + [(_REQUESTS, counts[-1])] * (series.metric == "errors")
            for about, total in totals:
                counter = family("counter", *about, sliced)
                counter.add_sample(f"{counter.name}_total", labels, total)
            continue
        histogram = family("histogram", *about, sliced)
        name = f"{histogram.name}_bucket"
        histogram.samples += [
            Sample(name, labels | {"le": edge}, count)
            for edge, count in zip(edges[series.metric], counts, strict=False)
        ]
        histogram.add_sample(f"{histogram.name}_count", labels, counts[-1])
        if buckets.has_sum:
            histogram.add_sample(f"{histogram.name}_sum", labels, steps / buckets.steps_per_unit)
    yield from families.values()
    omitted = gauge("series_omitted", "Series left out of the histograms, to bound the labels.")
    omitted.add_metric([], busiest.count - len(chosen))
    yield omitted
