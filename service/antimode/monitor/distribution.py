"""What one metric looked like for one variant and slice over some span of time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

from antimode.rubric.score import Scale
from antimode.stats.arrays import Floats
from antimode.stats.detail import Detail
from antimode.stats.grids import Grid, LinearGrid, LogGrid


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["score", "amount", "rate"]
    grid: Grid
    lower_is_better: bool = True
    fingerprint: str = ""
    gate_at: float | None = None
    """For a hard gate: a value worse than this is a violation."""


OPERATIONAL = (
    Metric("latency_ms", "amount", LogGrid(0.01, 1e8)),
    Metric("cost", "amount", LogGrid(1e-9, 1e5)),
    Metric("escalation", "rate", LinearGrid(steps=1)),
    Metric("errors", "rate", LinearGrid(steps=1)),
)


UNSCORED_SHARE = ".missing"
"""Ends the name of a criterion's unscored share. No criterion's own name has a dot."""


@cache
def unscored_share(criterion: Metric) -> Metric:
    name = criterion.name + UNSCORED_SHARE
    return Metric(name, "rate", LinearGrid(steps=1), True, criterion.fingerprint)


def metrics_of(scales: list[Scale]) -> list[Metric]:
    """Every metric, in the order of a batch's value columns."""
    criteria = [
        Metric(
            s.name, "score", LinearGrid(s.low, s.high), s.lower_is_better, s.fingerprint, s.gate_at
        )
        for s in scales
    ]
    return [*criteria, *OPERATIONAL]


class Series(NamedTuple):
    variant: str
    slice: str
    metric: str


@dataclass(frozen=True)
class Distribution:
    metric: Metric
    counts: Floats
    """Events in each cell of the metric's grid."""
    missing: int
    """Events to which the metric applies but that have no value."""
    mean: float | None
    standard_error: float | None
    """Of the mean, clustered by unit."""
    design_effect: float = 1.0
    """How many events carry the information of one independent event. At least 1."""
    violations: int = 0
    """Of a hard gate. They are counted exactly, since a cell may straddle the gate."""
    detail: Detail | None = None
    """For people to read. It is there only as long as the counts are as they were read."""

    @property
    def n(self) -> int:
        return round(float(self.counts.sum()))

    def with_counts(self, counts: Floats) -> "Distribution":
        mean = float(counts @ self.metric.grid.values() / max(counts.sum(), 1e-12))
        return replace(self, counts=counts, mean=mean, detail=None)

    def __add__(self, other: "Distribution") -> "Distribution":
        """Of two spans that share no unit."""
        n = self.n + other.n
        weight = other.n / n if n else 0.0
        return Distribution(
            self.metric,
            self.counts + other.counts,
            self.missing + other.missing,
            (1 - weight) * (self.mean or 0.0) + weight * (other.mean or 0.0) if n else None,
            None,
            (1 - weight) * self.design_effect + weight * other.design_effect,
            self.violations + other.violations,
        )


def unscored_answers(seen: Mapping[str, Distribution], criterion: str) -> float:
    """`seen` is by metric. A request that failed has nothing to score."""
    return max(seen[criterion].missing - float(seen["errors"].counts[-1]), 0)
