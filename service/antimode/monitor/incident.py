"""A change for the worse, and what it takes to know when it is over or much worse."""

from pydantic import BaseModel

from antimode.monitor import summary
from antimode.monitor.alert import Alert, Level
from antimode.monitor.distribution import Series
from antimode.monitor.drift.cause import Explanation
from antimode.monitor.drift.detector import Comparison, Finding, cut_value, tally
from antimode.monitor.drift.reference import Snapshot, Subject

_CALM_Z = 2.0
_RECOVERED = 5.0  # a log likelihood ratio


class Incident(BaseModel):
    key: str = ""
    line: str
    series: Series
    """Where it is measured. The variant is the one with which it began."""
    finding: Finding
    why: Explanation
    since: float
    sent: float
    """When it was last reported as new or much worse."""
    growth: float
    """Of the share beyond the finding's cut."""
    last_measured: float
    recovery: float = 0.0
    creep: bool = False
    """It shows only over a whole day, and so is followed over one."""
    shared: bool = False
    """That variant had only a part of the line's traffic."""
    level: dict[str, Snapshot] | None = None
    """Every slice, as people were last told of it."""
    level_since: float
    level_due: float | None = None
    """When to measure the level again, since it was first taken from few events."""

    @property
    def subject(self) -> Subject:
        return (self.line, self.series.metric)

    def described(self, comparison: Comparison, now: float) -> Alert:
        series, (kind, cut, _), why = self.series, self.finding, self.why
        both = comparison.now.counts + comparison.reference.counts
        before, after = (
            Level.of(seen, tally(seen, cut).share, both)
            for seen in (comparison.reference, comparison.now)
        )
        change = summary.of_drift(series, comparison, cut, self.since, self.shared)
        return Alert.about(
            series._replace(slice=why.slice),
            kind,
            self.since,
            now,
            summary=f"{change} {why.sentence}",
            cause=why.cause,
            measured_in=series.slice,
            threshold=cut_value(comparison.now.metric, cut),
            reference=before,
            now=after,
        )

    def persists(self, comparison: Comparison, threshold: float) -> bool:
        kind, cut, _ = self.finding
        return comparison.z(cut) >= threshold and comparison.size(kind, cut) >= 1

    def has_recovered(self, comparison: Comparison, threshold: float, weight: float) -> bool:
        """`weight` is the share of the comparison's events that the last look did not see."""
        kind, cut, _ = self.finding
        # A running sum, so that neither thin traffic nor one lucky window ends an alert.
        total = max(self.recovery + comparison.recovery(cut, self.growth) * weight, 0.0)
        self.recovery = 0.0 if self.persists(comparison, threshold) else total
        is_calm = comparison.z(cut) < _CALM_Z or comparison.size(kind, cut) < 0.5
        return is_calm and self.recovery >= _RECOVERED
