"""A firing drift alert, and what it takes to know when it is over or much worse."""

from pydantic import BaseModel

from antimode.monitor.alert import Alert, drift_alert
from antimode.monitor.distribution import Series
from antimode.monitor.drift.cause import Explanation
from antimode.monitor.drift.detector import Comparison, Finding
from antimode.monitor.drift.reference import Snapshot, Subject
from antimode.stats.shape import MIN_EVENTS

_CALM_Z = 2.0
_RECOVERED = 5.0  # a log likelihood ratio


class Incident(BaseModel):
    alert: Alert
    series: Series
    finding: Finding
    why: Explanation
    growth: float
    """Of the share beyond the finding's cut."""
    last_measured: float
    recovery: float = 0.0
    creep: bool = False
    """It shows only over a whole day, and so is followed over one."""
    level: dict[str, Snapshot] | None = None
    """Every slice, as people were last told of it."""
    level_since: float | None = None
    level_due: float | None = None
    """When to measure the level again, since it was first taken from few events."""
    worst: Alert | None = None
    """The alert with its worst figures so far, which it keeps once it has resolved."""

    @property
    def subject(self) -> Subject:
        return (self.series.variant, self.series.metric)

    @property
    def since(self) -> float:
        return (self.alert.since or self.alert.time).timestamp()

    @property
    def changed(self) -> float:
        """When its present level began."""
        return self.since if self.level_since is None else self.level_since

    @property
    def worst_share(self) -> float:
        shown = (self.worst or self.alert).now
        return shown.bad_share if shown else 0.0

    def show(self, comparison: Comparison, now: float) -> None:
        self.worst = self.worst or self.alert.model_copy()
        current = drift_alert(self.series, comparison, self.finding, self.why, self.since, now)
        self.alert = self.alert.with_figures_of(current)
        if current.now and current.now.bad_share >= self.worst_share:
            self.worst = current

    def has_recovered(
        self, comparison: Comparison, threshold: float, weight: float, now: float
    ) -> bool:
        """`weight` is the share of the comparison's events that the last look did not see."""
        kind, cut, _ = self.finding
        z, size = comparison.z(cut), comparison.size(kind, cut)
        persists = z >= threshold and size >= 1
        self.last_measured = now
        if persists or comparison.now.n >= MIN_EVENTS:
            self.show(comparison, now)
        # A running sum, so that neither thin traffic nor one lucky window ends an alert.
        evidence = comparison.recovery(cut, self.growth) * weight
        self.recovery = 0.0 if persists else max(self.recovery + evidence, 0.0)
        return (z < _CALM_Z or size < 0.5) and self.recovery >= _RECOVERED
