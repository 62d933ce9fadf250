"""What the metrics of traffic have in common: how series are chosen, and a short way to a gauge."""

from collections import Counter
from collections.abc import Mapping

from prometheus_client.core import GaugeMetricFamily

from antimode.events.slices import ALL
from antimode.monitor.distribution import Series

MAX_VARIANTS = 10


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"antimode_{name}", meaning, labels=labels)


def busiest(sizes: Mapping[Series, float], most_slices: int) -> list[Series]:
    """Of the busiest variants, the series of all traffic and the largest series of slices."""
    variants: Counter[str] = Counter()
    for series, size in sizes.items():
        variants[series.variant] += round(size)
    kept = {variant for variant, _ in variants.most_common(MAX_VARIANTS)}
    ranked = sorted((s for s in sizes if s.variant in kept), key=lambda s: (-sizes[s], s))
    return [s for s in ranked if s.slice == ALL] + [s for s in ranked if s.slice != ALL][
        :most_slices
    ]
