"""An alert, as people and hooks see it."""

import hashlib
import math
from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.discovery.findings import Discovery
from antimode.monitor.distribution import Distribution, Metric, Series
from antimode.monitor.drift.cause import Cause
from antimode.monitor.drift.detector import DriftKind
from antimode.rubric.batch import OVERFLOW
from antimode.schema import moment
from antimode.stats.arrays import Floats
from antimode.stats.histogram import Histogram, bars

MAX_ALSO_IN = 10
_TITLES = {
    "bimodal_drift": "Bimodal drift in",
    "shift": "Shift in",
    "no_data": "No",
    "gate": "Broken gate",
    "limit": "Past the limit on",
}


class Level(BaseModel):
    """One side of an alert's comparison. Both sides have the same histogram edges."""

    n: int
    mean: float | None
    bad_share: float
    """The share beyond the alert's `threshold`."""
    histogram: Histogram

    @classmethod
    def of(cls, seen: Distribution, bad_share: float, spanning: Floats | None = None) -> Self:
        histogram = bars(seen.metric.grid, seen.counts, spanning=spanning)
        return cls(n=seen.n, mean=seen.mean, bad_share=bad_share, histogram=histogram)


class ObservedDeploy(BaseModel):
    """One variant took over traffic from another."""

    time: datetime
    variant: str
    previous: str


class Alert(BaseModel):
    id: str
    kind: DriftKind | Literal["no_data", "gate", "limit", "service", "still_serving", "agreement"]
    state: Literal["firing", "resolved"] = "firing"
    variant: str
    later_variants: list[str] = []
    """Those that have taken over the traffic since, while it went on. The latest is last."""
    slice: str
    """The declared slice that best explains it, or `all`."""
    bad_slice: str | None = None
    """The declared slice of the bad events. Where traffic left `slice`, it is another."""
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
    limit: str | None = None
    """The entry of `alerts.limits` that is broken."""
    threshold: float | None = None
    """An event counts as bad when its value is on the worse side of this."""
    reference: Level | None = None
    reference_source: str | None = None
    now: Level | None = None
    examples: list[str] = []
    """Ids of recent bad events."""
    discovery: Discovery | None = None
    worsened: bool = False
    """It got much worse, and was sent again."""
    worsened_at: datetime | None = None
    first_slice: str | None = None
    """The slice that it was first sent with, where later events located it better."""
    deploy: ObservedDeploy | None = None
    """The deploy with which the change began, or the promotion of `rollout`."""
    rollout: str | None = None
    """The rollout that promoted the variant within the day before."""
    previous_variant: str | None = None
    """The variant that this deploy or rollout replaced."""
    resolved_at: datetime | None = None
    resolution: str | None = None
    accepted: bool = False

    @classmethod
    def about(cls, series: Series, kind: str, since: float, now: float, /, **fields: Any) -> Self:
        """Its id follows from what it is about, so a replay gives the ids that the service did."""
        parts = kind, *series, fields.get("limit"), float(now)
        identity = hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
        known = {"id": identity, "kind": kind, "time": moment(now), "since": moment(since)}
        return cls.model_validate(series._asdict() | known | fields)

    @property
    def status(self) -> str:
        if self.state == "firing":
            return "worsened" if self.worsened else self.state
        return "accepted" if self.accepted else self.state

    @property
    def began(self) -> float:
        return (self.since or self.time).timestamp()

    @property
    def sent(self) -> float:
        """When people were last told that it fires."""
        return (self.worsened_at or self.time).timestamp()

    @property
    def variants(self) -> list[str]:
        return [self.variant, *self.later_variants]

    @property
    def whom(self) -> str:
        """The traffic that changed, as closely as the slices and discovery can tell it."""
        rules = [cause.rule for cause in self.discovery.causes] if self.discovery else []
        place = self.bad_slice if self.bad_slice and self.bad_slice != ALL else self.slice
        # A rule includes the slice that it narrows, but a topic cannot.
        is_whole = (
            self.bad_slice == ALL or OVERFLOW in place or all(place in rule for rule in rules)
        )
        return (f"{place}, " * (not is_whole) + " or ".join(rules)) if rules else place

    @property
    def title(self) -> str:
        if self.kind == "service":
            return f"Antimode cannot see: {self.metric}"
        if self.kind == "still_serving":
            return f"Reverted {self.variant} still gets traffic"
        if self.kind == "agreement":
            return f"{(self.metric or '').partition('.')[0]} has drifted from people's labels"
        if self.kind == "no_data" and self.limit:
            return f"The limit on {self.limit} has nothing to judge: {self.slice}"
        subject = self.limit or self.metric or "data"
        return f"{_TITLES[self.kind]} {subject}: {self.variant}, {self.whom}"

    @property
    def explanation(self) -> str:
        """The summary, the rule behind it where discovery adds to that, and recent deploys."""
        found, deploy, sentences = self.discovery, self.deploy, [self.summary]
        if found and found.found and found.slices[0].rule != self.slice:
            sentences.append(f"Discovery: {found.summary}")
        change = f"{deploy.variant if deploy else self.variant} in place of {self.previous_variant}"
        if self.rollout:
            sentences.append(f"The rollout {self.rollout} had just promoted {change}.")
        elif deploy:
            sentences.append(f"It came with the deploy of {change}, at {deploy.time:%H:%M} UTC.")
        if self.later_variants:
            sentences.append(f"The traffic has since gone to {self.later_variants[-1]}.")
        return " ".join(sentences)

    @property
    def suggests_going_back(self) -> bool:
        """Not once the traffic has gone back, nor where it is the users who have changed."""
        is_back = self.variants[-1] == self.previous_variant
        return bool(self.previous_variant) and not is_back and self.cause != "traffic_moved"

    @property
    def advice(self) -> str:
        """What to look at first."""
        if self.kind == "service":
            return ""
        if self.kind == "agreement":
            return "Check whether the judge's model, the traffic or the reviewers have changed."
        if self.suggests_going_back:
            command = f" `antimode rollout rollback {self.rollout}` does that." * bool(self.rollout)
            return f"Consider going back to {self.previous_variant}.{command}"
        if self.kind == "still_serving":
            return (
                "Move its traffic by hand. Then look at the hook, flag or controller that did not."
            )
        if self.kind == "no_data" and self.limit:
            return "Check `alerts.limits` against what the application sends."
        if self.kind == "no_data":
            return "Check whether the application or its reporting is down."
        if self.cause == "traffic_moved":
            return f"Look first at why the share of {self.slice} changed."
        if self.examples:
            return f"Look first at these requests in your logs: {', '.join(self.examples[:3])}."
        return "Look first at what was deployed or changed around then."

    def counts_as_bad(self, value: float, metric: Metric, failed: bool) -> bool:
        """Of one event's value. For an unscored share, `metric` is the criterion."""
        if metric.name != self.metric:
            return math.isnan(value) and not failed
        if self.threshold is None or not math.isfinite(value):
            return False
        return value > self.threshold if metric.lower_is_better else value < self.threshold

    def withheld(self, declared: Collection[str]) -> "Alert":
        """As hooks and viewers get it. Only `discovery` can hold anything of the users' own."""
        discovery = self.discovery and self.discovery.withheld(declared)
        return self.model_copy(update={"discovery": discovery})

    def resolved(self, now: float, resolution: str) -> "Alert":
        ending = {"state": "resolved", "resolved_at": moment(now), "resolution": resolution}
        return self.model_copy(update=ending)
