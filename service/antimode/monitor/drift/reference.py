"""References that stand still: pinned, inherited, accepted, or frozen while an alert fires."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from antimode.errors import InputError
from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution, Metric, Series
from antimode.monitor.drift.detector import Distributions, with_unscored_shares
from antimode.stats.shape import MIN_EVENTS

Slices = dict[str, Distribution]
Subject = tuple[str, str]
"""A variant and a metric."""

Count = Annotated[float, Field(ge=0, le=1e15)]
TRAILING = "trailing"


def by_subject(distributions: Distributions) -> dict[Subject, Slices]:
    grouped: dict[Subject, Slices] = defaultdict(dict)
    for series, seen in distributions.items():
        grouped[series.variant, series.metric][series.slice] = seen
    return grouped


class Snapshot(BaseModel):
    """A distribution that can be stored."""

    cells: list[NonNegativeInt]
    counts: list[Count]
    mean: FiniteFloat | None
    design_effect: Annotated[Count, Field(ge=1)]
    missing: Annotated[int, Field(ge=0, le=10**15)] = 0

    @classmethod
    def of(cls, seen: Distribution) -> Self:
        cells = np.flatnonzero(seen.counts)
        return cls(
            cells=cells.tolist(),
            counts=seen.counts[cells].tolist(),
            mean=seen.mean,
            design_effect=seen.design_effect,
            missing=seen.missing,
        )

    def restore(self, metric: Metric) -> Distribution:
        counts = np.zeros(metric.grid.size)
        counts[self.cells] = self.counts
        return Distribution(metric, counts, self.missing, self.mean, None, self.design_effect)


def snapshots(slices: Slices) -> dict[str, Snapshot]:
    return {name: Snapshot.of(seen) for name, seen in slices.items()}


class RunSeries(BaseModel):
    slice: Annotated[str, Field(max_length=1024)]
    criterion: str
    fingerprint: str
    counts: Snapshot


class Run(BaseModel):
    """One variant's scores in an offline run. Its latency and errors say nothing of live ones."""

    name: Annotated[str, Field(max_length=200)]
    series: Annotated[list[RunSeries], Field(max_length=20_000)]

    @classmethod
    def of(cls, name: str, distributions: Distributions) -> Self:
        series = [
            RunSeries(
                slice=series.slice,
                criterion=series.metric,
                fingerprint=seen.metric.fingerprint,
                counts=Snapshot.of(seen),
            )
            for series, seen in distributions.items()
            if seen.metric.kind == "score"
        ]
        return cls(name=name, series=series)

    def distributions(self, metrics: Sequence[Metric]) -> Distributions:
        criteria = {(m.name, m.fingerprint): m for m in metrics if m.kind == "score"}
        restored = {}
        for series in self.series:
            metric, counts = criteria.get((series.criterion, series.fingerprint)), series.counts
            if metric is None:
                raise InputError(
                    f"the service does not define '{series.criterion}' as the run did; "
                    "score the run with the service's configuration"
                )
            outside = max(counts.cells, default=0) >= metric.grid.size
            unequal = len(counts.cells) != len(counts.counts)
            if outside or unequal or (counts.cells and counts.mean is None):
                raise InputError(f"the counts of '{series.criterion}' do not fit its scale")
            restored[Series("", series.slice, metric.name)] = counts.restore(metric)
        return restored


class Hold(BaseModel):
    """What one variant's metric is judged against, in place of the trailing reference."""

    fingerprint: str
    source: str
    slices: dict[str, Snapshot]
    until: float | None
    """When the trailing reference is fit to take over. None for a pin."""
    adopt_at: float | None = None
    """After an acceptance: when the window holds the new level alone, and replaces `slices`."""

    @classmethod
    def of(cls, slices: Slices, source: str, until: float | None) -> Self:
        fingerprint = slices[ALL].metric.fingerprint
        return cls(fingerprint=fingerprint, source=source, slices=snapshots(slices), until=until)


class References(BaseModel):
    holds: dict[str, dict[str, Hold]] = {}
    """By variant and metric."""

    def get(self, subject: Subject) -> Hold | None:
        return self.holds.get(subject[0], {}).get(subject[1])

    def put(self, subject: Subject, hold: Hold) -> None:
        self.holds.setdefault(subject[0], {})[subject[1]] = hold

    def effective(self, window: Distributions, trailing: Distributions) -> Distributions:
        """What each series of the window is judged against."""
        reference = {}
        for series, seen in window.items():
            hold = self.get((series.variant, series.metric))
            if hold and hold.adopt_at is not None:
                continue
            if hold and series.slice in hold.slices:
                reference[series] = hold.slices[series.slice].restore(seen.metric)
            elif series in trailing and (hold is None or hold.until is None):
                reference[series] = trailing[series]
        return reference

    def advance(
        self, now: float, span: float, window: Mapping[Subject, Slices], firing: Collection[Subject]
    ) -> None:
        """Adopt accepted levels, and let go of what is out of date."""
        for variant, holds in list(self.holds.items()):
            for metric, hold in list(holds.items()):
                slices = window.get((variant, metric), {})
                overall = slices.get(ALL)
                if overall and overall.metric.fingerprint != hold.fingerprint:
                    del holds[metric]
                elif overall and overall.n and hold.adopt_at is not None and now >= hold.adopt_at:
                    until = None if hold.until is None else now + span
                    holds[metric] = Hold.of(slices, "the accepted level", until)
                elif (
                    hold.until is not None and now >= hold.until and (variant, metric) not in firing
                ):
                    del holds[metric]
            if not holds:
                del self.holds[variant]

    def freeze(self, subject: Subject, reference: Slices, now: float) -> str:
        """Keep the reference as it is, and say where it came from."""
        hold = self.get(subject)
        source, until = (hold.source, hold.until) if hold else (TRAILING, now)
        kept = Hold.of(reference, source, until)
        if hold:
            kept.slices |= hold.slices
        self.put(subject, kept)
        return source

    def pin(self, variant: str, reference: Distributions, source: str) -> list[str]:
        """Judge `variant` against one variant's distributions until unpinned. Names the metrics."""
        pinned = []
        for (_, metric), slices in by_subject(with_unscored_shares(reference)).items():
            if ALL in slices and slices[ALL].n >= MIN_EVENTS:
                self.put((variant, metric), Hold.of(slices, source, None))
                pinned.append(metric)
        return pinned

    def pinned_variants(self) -> list[str]:
        return [
            v for v, holds in self.holds.items() if any(h.until is None for h in holds.values())
        ]

    def unpin(self, variant: str, firing: Collection[Subject]) -> None:
        """A firing alert keeps the reference that it started with."""
        for metric, hold in list(self.holds[variant].items()):
            if hold.until is None:
                hold.until = 0.0
                if (variant, metric) not in firing:
                    del self.holds[variant][metric]

    def inherit(
        self,
        variant: str,
        baseline: str,
        trailing: Distributions,
        dormant: Mapping[str, Hold],
        until: float,
    ) -> None:
        """Judge `variant` as `baseline` was judged, until it has a history of its own."""
        source = f"inherited from {baseline}"
        legacy = {
            metric: Hold.of(slices, source, until)
            for (owner, metric), slices in by_subject(with_unscored_shares(trailing)).items()
            if owner == baseline and ALL in slices and slices[ALL].n >= MIN_EVENTS
        }
        for metric, hold in {**dormant, **self.holds.get(baseline, {})}.items():
            lapsing = {} if hold.until is None else {"source": source, "until": until}
            legacy[metric] = hold.model_copy(update=lapsing)
        for metric, hold in legacy.items():
            own = self.get((variant, metric))
            if own is None or own.until is not None:
                self.put((variant, metric), hold)
