"""References that stand still: pinned, inherited, accepted, or frozen while an alert fires."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution, Metric
from antimode.monitor.drift import Distributions, with_unscored_shares
from antimode.stats.shape import MIN_EVENTS

Slices = dict[str, Distribution]
Subject = tuple[str, str]
"""A variant and a metric."""

TRAILING = "trailing"


def by_subject(distributions: Distributions) -> dict[Subject, Slices]:
    grouped: dict[Subject, Slices] = defaultdict(dict)
    for series, seen in distributions.items():
        grouped[series.variant, series.metric][series.slice] = seen
    return grouped


class Snapshot(BaseModel):
    """A distribution that can be stored."""

    cells: list[int]
    counts: list[float]
    mean: float | None
    design_effect: float

    @classmethod
    def of(cls, seen: Distribution) -> Self:
        cells = np.flatnonzero(seen.counts)
        return cls(
            cells=cells.tolist(),
            counts=seen.counts[cells].tolist(),
            mean=seen.mean,
            design_effect=seen.design_effect,
        )

    def restore(self, metric: Metric) -> Distribution:
        counts = np.zeros(metric.grid.size)
        counts[self.cells] = self.counts
        return Distribution(metric, counts, 0, self.mean, None, self.design_effect)


def snapshots(slices: Slices) -> dict[str, Snapshot]:
    return {name: Snapshot.of(seen) for name, seen in slices.items()}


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

    def unpin(self, variant: str, now: float) -> list[str]:
        pins = {m: hold for m, hold in self.holds.get(variant, {}).items() if hold.until is None}
        for hold in pins.values():
            hold.until = now
        return list(pins)

    def inherit(self, variant: str, baseline: str, trailing: Distributions, until: float) -> None:
        """Judge `variant` as `baseline` was judged, until it has a history of its own."""
        source = f"inherited from {baseline}"
        legacy = {
            metric: Hold.of(slices, source, until)
            for (owner, metric), slices in by_subject(with_unscored_shares(trailing)).items()
            if owner == baseline and ALL in slices and slices[ALL].n >= MIN_EVENTS
        }
        for metric, hold in self.holds.get(baseline, {}).items():
            lapsing = {} if hold.until is None else {"source": source, "until": until}
            legacy[metric] = hold.model_copy(update=lapsing)
        for metric, hold in legacy.items():
            own = self.get((variant, metric))
            if own is None or own.until is not None:
                self.put((variant, metric), hold)
