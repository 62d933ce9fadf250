"""An alert, as people and hooks see it."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, computed_field

from antimode.events.slices import ALL
from antimode.monitor import summary
from antimode.monitor.discovery.findings import Discovery
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.cause import Cause, Explanation
from antimode.monitor.drift.detector import Comparison, DriftKind, Finding, cut_value, tally
from antimode.schema import format_duration, moment
from antimode.stats.histogram import Histogram, bars

ACCEPTED = "Accepted"
_TITLES = {
    "bimodal_drift": "Bimodal drift in",
    "shift": "Shift in",
    "no_data": "No",
    "gate": "Broken gate",
}


class Level(BaseModel):
    """One side of an alert's comparison. Both sides have the same histogram edges."""

    n: int
    mean: float | None
    bad_share: float
    """The share beyond the alert's `threshold`."""
    histogram: Histogram


class Alert(BaseModel):
    id: str
    kind: DriftKind | Literal["no_data", "gate", "service", "still_serving"]
    state: Literal["firing", "resolved"] = "firing"
    variant: str
    slice: str
    """The declared slice that best explains it, or `all`."""
    metric: str | None = None
    time: datetime
    """When it was raised."""
    since: datetime | None = None
    """About when the change began."""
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
    usual_share: float = 0.0
    """The reference's share beyond `threshold`, over all of the variant's traffic."""
    now: Level | None = None
    examples: list[str] = []
    """Ids of recent bad events."""
    discovery: Discovery | None = None
    worsened: bool = False
    """It got much worse, and was sent again."""
    worsened_at: datetime | None = None
    first_slice: str | None = None
    """The slice that it was first sent with, where later events located it better."""
    rollout: str | None = None
    """The rollout that promoted the variant within the day before."""
    previous_variant: str | None = None
    """The variant that this rollout replaced."""
    resolved_at: datetime | None = None
    resolution: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accepted(self) -> bool:
        return (self.resolution or "").startswith(ACCEPTED)

    @property
    def status(self) -> str:
        if self.state == "firing":
            return "worsened" if self.worsened else self.state
        return "accepted" if self.accepted else self.state

    @property
    def title(self) -> str:
        if self.kind == "service":
            return f"Antimode cannot see: {self.metric}"
        if self.kind == "still_serving":
            return f"Reverted {self.variant} still gets traffic"
        return f"{_TITLES[self.kind]} {self.metric or 'data'}: {self.variant}, {self.slice}"

    @property
    def explanation(self) -> str:
        """The summary, the rule behind it where discovery adds to that, and a recent promotion."""
        found, sentences = self.discovery, [self.summary]
        if found and found.found and found.slices[0].rule != self.slice:
            sentences.append(f"Discovery: {found.summary}")
        if self.rollout:
            sentences.append(
                f"The rollout {self.rollout} had just promoted {self.variant} "
                f"in place of {self.previous_variant}."
            )
        return " ".join(sentences)

    @property
    def advice(self) -> str:
        """What to look at first."""
        if self.kind == "service":
            return ""
        if self.rollout:
            return f"Consider going back to {self.previous_variant}."
        if self.kind == "still_serving":
            return (
                "Move its traffic by hand. Then look at the hook, flag or controller that did not."
            )
        if self.kind == "no_data":
            return "Check whether the application or its reporting is down."
        if self.cause == "traffic_moved":
            return f"Look first at why the share of {self.slice} changed."
        if self.examples:
            return f"Look first at these requests in your logs: {', '.join(self.examples[:3])}."
        return "Look first at what was deployed or changed around then."

    def worsen(self, now: float) -> "Alert":
        return self.model_copy(update={"worsened": True, "worsened_at": moment(now)})

    def blaming(self, why: Explanation) -> "Alert":
        place = {"slice": why.slice, "measured_in": why.slice, "first_slice": self.slice}
        also_in = [name for name in self.also_in if name != why.slice]
        return self.model_copy(update={**place, "cause": why.cause, "also_in": also_in})

    def with_figures_of(self, other: "Alert") -> "Alert":
        figures = {"summary": other.summary, "reference": other.reference, "now": other.now}
        return self.model_copy(update=figures)

    def resolved(self, now: float, resolution: str) -> "Alert":
        ending = {"state": "resolved", "resolved_at": moment(now), "resolution": resolution}
        return self.model_copy(update=ending)


def drift_alert(
    series: Series,
    comparison: Comparison,
    finding: Finding,
    why: Explanation,
    since: float,
    now: float,
) -> Alert:
    return Alert(
        id=_identity(*series, now),
        kind=finding.kind,
        variant=series.variant,
        slice=why.slice,
        metric=series.metric,
        time=moment(now),
        since=moment(since),
        summary=f"{summary.of_drift(series, comparison, finding, since)} {why.sentence}",
        cause=why.cause,
        measured_in=series.slice,
        threshold=cut_value(comparison.now.metric, finding.cut),
        reference=_level(comparison.reference, comparison, finding.cut),
        now=_level(comparison.now, comparison, finding.cut),
    )


def gate_alert(
    subject: tuple[str, str], slices: Mapping[str, Distribution], since: float, now: float
) -> Alert:
    series, seen = Series(subject[0], ALL, subject[1]), slices[ALL]
    share, histogram = seen.violations / seen.n, bars(seen.metric.grid, seen.counts)
    return Alert(
        id=_identity("gate", *series, now),
        kind="gate",
        variant=series.variant,
        slice=ALL,
        metric=series.metric,
        time=moment(now),
        since=moment(since),
        summary=summary.of_gate(series, seen, since),
        measured_in=ALL,
        threshold=seen.metric.gate_at,
        now=Level(n=seen.n, mean=seen.mean, bad_share=share, histogram=histogram),
    )


def silence_alert(variant: str, slices: list[str], usual: float, span: float, now: float) -> Alert:
    return Alert(
        id=_identity(variant, slices[0], now),
        kind="no_data",
        variant=variant,
        slice=slices[0],
        also_in=slices[1:],
        time=moment(now),
        since=moment(now - span),
        summary=f"No events for {format_duration(span)}, where a window had about {usual:,.0f}.",
    )


def _level(seen: Distribution, comparison: Comparison, cut: int) -> Level:
    both = comparison.now.counts + comparison.reference.counts
    histogram = bars(seen.metric.grid, seen.counts, spanning=both)
    return Level(n=seen.n, mean=seen.mean, bad_share=tally(seen, cut).share, histogram=histogram)


def _identity(*parts: str | float) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
