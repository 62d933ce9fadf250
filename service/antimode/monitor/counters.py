"""What a batch adds to the counters that Prometheus reads. They only ever rise.

They are whole numbers, so the order in which shards and runs are added cannot make one fall.
A key is a cell and then a series: its variant, slice and metric.
"""

from functools import cache
from typing import cast

import numpy as np

from antimode.monitor.counts import Labelled, places_of
from antimode.monitor.distribution import Metric
from antimode.monitor.labels import ID_BITS
from antimode.rubric.batch import memberships
from antimode.stats.arrays import Floats, Ints
from antimode.stats.sparse import Sparse

SERIES_BITS = 3 * ID_BITS
SUM, SIZE, CELLS = 14, 15, 16
"""The cells before these are buckets. The size includes events that have no value."""
_SECONDS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 20, 40, 80, 160)
_DOLLARS = (1e-5, 1e-4, 3e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.3, 1, 10)


class Buckets:
    """A metric's histogram, in Prometheus's units: seconds, dollars, or the criterion's own."""

    def __init__(self, metric: Metric) -> None:
        low, high = metric.grid.values()[[0, -1]]
        tenths = () if metric.kind == "rate" else np.linspace(low, high, 11)[1:]
        self.steps_per_unit: float
        edges, self._per_unit, self.steps_per_unit = {
            "latency_ms": (_SECONDS, 1000, 1e6),
            "cost": (_DOLLARS, 1, 1e9),
        }.get(metric.name, (tenths, 1, 1 if metric.kind == "rate" else 1e6))
        self.edges = np.array([float(f"{edge:.9g}") for edge in edges])
        self.has_sum = low >= 0
        """Prometheus takes a sum that falls for a restart."""
        self._high = max(high, 0)

    def of(self, values: Floats) -> Ints:
        return np.searchsorted(self.edges, values / self._per_unit)

    def steps(self, values: Floats) -> Floats:
        steps: Floats = values.clip(0, self._high) * (self.steps_per_unit / self._per_unit)
        return steps.round()


@cache
def buckets_of(metric: Metric) -> Buckets:
    return Buckets(metric)


def increments(labelled: Labelled, instead_of: Floats | None = None) -> Sparse:
    """A score that replaces another adds nothing, but a late escalation is one more."""
    row, member_of = memberships(labelled.slices)
    places, place = places_of(labelled.variant, row, member_of)
    added = np.zeros((CELLS, len(places), len(labelled.metrics)), np.int64)
    columns = np.argsort(labelled.metric_ids)
    for at, column in enumerate(columns.tolist()):
        metric, values = labelled.metrics[column], labelled.batch.values[:, column]
        buckets, known, applies = buckets_of(metric), np.isfinite(values), ~np.isinf(values)
        steps = buckets.steps(np.where(known, values, 0))
        if instead_of is not None:
            before = instead_of[:, column]
            replaced = np.isfinite(before)
            steps[replaced] = metric.kind == "rate" and (values > before)[replaced]
            known, applies = known & ~replaced, applies & np.isinf(before)
        cells = np.where(known, buckets.of(values), SUM)[row] * len(places) + place
        added[:, :, at] = np.bincount(cells, minlength=CELLS * len(places)).reshape(CELLS, -1)
        for total, weights in ((SUM, steps), (SIZE, applies)):
            added[total, :, at] = np.bincount(place, weights[row], len(places))
    cell, owner, metric_at = np.nonzero(added)
    series = (places[owner] << ID_BITS) | labelled.metric_ids[columns[metric_at]]
    amounts = cast("Floats", added[cell, owner, metric_at])  # A map adds integers just as well.
    return Sparse(((cell << SERIES_BITS) | series).astype(np.uint64), amounts)
