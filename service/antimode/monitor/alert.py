"""An alert, as people and hooks see it."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from antimode.monitor.discovery.findings import Discovery
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.cause import Cause, Explanation
from antimode.monitor.drift.detector import Comparison, DriftKind, Finding, cut_value, p95, tally
from antimode.schema import format_duration, moment
from antimode.stats.histogram import Histogram, bars

_RATE_NAMES = {"errors": "the share of errors", "escalation": "the share escalated"}


class Level(BaseModel):
    """One side of an alert's comparison. Both sides have the same histogram edges."""

    n: int
    mean: float | None
    bad_share: float
    """The share beyond the alert's `threshold`."""
    histogram: Histogram


class Alert(BaseModel):
    id: str
    kind: DriftKind | Literal["service", "no_data"]
    state: Literal["firing", "resolved"] = "firing"
    variant: str
    slice: str
    """The declared slice that best explains it, or `all`."""
    metric: str | None = None
    time: datetime
    """When it started."""
    summary: str
    cause: Cause | None = None
    also_in: list[str] = []
    """Other slices in which the same change shows."""
    measured_in: str | None = None
    """The slice of `reference` and `now`: `all` where traffic moved, else `slice`."""
    threshold: float | None = None
    """An event counts as bad when its value is on the worse side of this."""
    reference: Level | None = None
    reference_source: str | None = None
    now: Level | None = None
    examples: list[str] = []
    """Ids of recent bad events."""
    discovery: Discovery | None = None
    resolved_at: datetime | None = None
    resolution: str | None = None

    @property
    def title(self) -> str:
        if self.kind == "service":
            return f"Antimode cannot see: {self.metric}"
        what = {"bimodal_drift": "Bimodal drift in", "shift": "Shift in", "no_data": "No"}
        return f"{what[self.kind]} {self.metric or 'data'}: {self.variant}, {self.slice}"

    @property
    def explanation(self) -> str:
        """The summary, and the rule behind it where discovery adds to that."""
        found = self.discovery
        adds = found and found.found and found.slices[0].rule != self.slice
        return f"{self.summary} Discovery: {found.summary}" if found and adds else self.summary

    def with_figures_of(self, other: "Alert") -> "Alert":
        figures = {"summary": other.summary, "reference": other.reference, "now": other.now}
        return self.model_copy(update=figures)

    def resolved(self, now: float, resolution: str) -> "Alert":
        ending = {"state": "resolved", "resolved_at": moment(now), "resolution": resolution}
        return self.model_copy(update=ending)


def drift_alert(
    series: Series, comparison: Comparison, finding: Finding, why: Explanation, now: float
) -> Alert:
    return Alert(
        id=_identity(*series, now),
        kind=finding.kind,
        variant=series.variant,
        slice=why.slice,
        metric=series.metric,
        time=moment(now),
        summary=f"{_change(series, comparison, finding)}. {why.sentence}",
        cause=why.cause,
        measured_in=series.slice,
        threshold=cut_value(comparison.now.metric, finding.cut),
        reference=_level(comparison.reference, comparison, finding.cut),
        now=_level(comparison.now, comparison, finding.cut),
    )


def silence_alert(variant: str, slices: list[str], usual: float, span: float, now: float) -> Alert:
    return Alert(
        id=_identity(variant, slices[0], now),
        kind="no_data",
        variant=variant,
        slice=slices[0],
        also_in=slices[1:],
        time=moment(now),
        summary=f"No events for {format_duration(span)}, where a window had about {usual:,.0f}.",
    )


def _level(seen: Distribution, comparison: Comparison, cut: int) -> Level:
    both = comparison.now.counts + comparison.reference.counts
    histogram = bars(seen.metric.grid, seen.counts, spanning=both)
    return Level(n=seen.n, mean=seen.mean, bad_share=tally(seen, cut).share, histogram=histogram)


def _identity(*parts: str | float) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _span(*values: float) -> str:
    return " to ".join(f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in values)


def _change(series: Series, comparison: Comparison, finding: Finding) -> str:
    before, now = comparison.reference, comparison.now
    metric, name = now.metric, series.metric
    shares = " to ".join(f"{tally(seen, finding.cut).share:.1%}" for seen in (before, now))
    means = _span(before.mean or 0.0, now.mean or 0.0)
    rose, grew = ("rose", "grew") if comparison.growth(finding.cut) > 0 else ("went", "went")
    if metric.kind == "rate":
        unscored = f"the unscored share of {name.removesuffix('.missing')}"
        change = f"{_RATE_NAMES.get(name, unscored)} {rose} from {shares}"
    elif metric.kind == "amount":
        change = f"mean {name} went from {means}, and p95 from {_span(p95(before), p95(now))}"
    elif finding.kind == "shift":
        change = f"mean {name} went from {means}"
    elif comparison.is_pass_fail:
        change = f"the share that fails {name} {rose} from {shares}"
    else:
        side = "above" if metric.lower_is_better else "below"
        change = (
            f"a separate population with {name} {side} {cut_value(metric, finding.cut):.2g} "
            f"{grew} from {shares}, while the mean went from {means}"
        )
    return f"In {'all traffic' if series.slice == 'all' else series.slice}, {change}"
