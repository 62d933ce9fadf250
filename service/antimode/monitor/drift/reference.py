"""References that stand still: pinned, accepted, frozen by an alert, or kept through a silence."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from antimode.errors import InputError
from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution, Metric, Series
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import Distributions, with_unscored_shares
from antimode.stats.shape import MIN_EVENTS

Slices = dict[str, Distribution]
Subject = tuple[str, str]
"""A line and a metric."""

Count = Annotated[float, Field(ge=0, le=1e15)]
SILENCE, ACCEPTED = "before the silence", "the accepted level"
_MEMORY = 9 * 86400  # longer than any look reaches back
_DORMANT_SECONDS, _MAX_DORMANT_LINES = 90 * 86400, 100


def by_subject(distributions: Distributions) -> dict[Subject, Slices]:
    grouped: dict[Subject, Slices] = defaultdict(dict)
    for series, seen in distributions.items():
        grouped[series.variant, series.metric][series.slice] = seen
    return grouped


class StoredDistribution(BaseModel):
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


def snapshots(slices: Slices) -> dict[str, StoredDistribution]:
    return {name: StoredDistribution.of(seen) for name, seen in slices.items()}


class RunSeries(BaseModel):
    slice: Annotated[str, Field(max_length=1024)]
    criterion: str
    fingerprint: str
    counts: StoredDistribution


class OfflineRun(BaseModel):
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
                counts=StoredDistribution.of(seen),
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
    """What one line's metric is judged against, in place of the trailing reference."""

    fingerprint: str
    source: str
    slices: dict[str, StoredDistribution]
    until: float | None
    """When the trailing reference is fit to take over. None for a pin."""
    adopt_at: float | None = None
    """After an acceptance: when the window holds the new level alone, and replaces `slices`."""
    unaccepted: list[str] = []
    """The slices that the acceptance does not cover."""

    @classmethod
    def of(cls, slices: Slices, source: str, until: float | None) -> Self:
        fingerprint = slices[ALL].metric.fingerprint
        return cls(fingerprint=fingerprint, source=source, slices=snapshots(slices), until=until)

    def restore(self, metric: Metric) -> Slices:
        return {name: kept.restore(metric) for name, kept in self.slices.items()}

    @property
    def n(self) -> int:
        return round(sum(self.slices[ALL].counts))

    def outweighs(self, trailing: Slices) -> bool:
        """Whether this has over twice the events of the trailing span."""
        return events_in(trailing) < self.n / 2


class Dormant(Hold):
    """The last good reference of traffic that has fallen silent, for when it returns."""

    since: float


class Acceptance(BaseModel):
    since: float
    sizes: dict[str, float]
    """By slice: how far the level is from earlier days, in multiples of the least that matters."""


class Marks(BaseModel):
    """The past alerts of one line's metric, as far as they bear on which history counts."""

    cleared: float = 0.0
    """When its last alert ended. A span that reaches further back would raise it again."""
    mended: float = 0.0
    """When a deploy last ended a fault. No span, however short, may reach back beyond it."""
    accepted: Acceptance | None = None
    long_incident: tuple[float, float] = (0.0, 0.0)
    """The start and end of the last incident that outlasted a day, and so was no daily cycle."""


_UNMARKED = Marks()


class References(BaseModel):
    holds: dict[str, dict[str, Hold]] = {}
    """The held references, by line and metric. The other fields have the same keys."""
    dormant: dict[str, dict[str, Dormant]] = {}
    marks: dict[str, dict[str, Marks]] = {}

    def get(self, subject: Subject) -> Hold | None:
        return self.holds.get(subject[0], {}).get(subject[1])

    def put(self, subject: Subject, hold: Hold) -> None:
        self.holds.setdefault(subject[0], {})[subject[1]] = hold

    def is_pinned(self, subject: Subject) -> bool:
        hold = self.get(subject)
        return hold is not None and hold.until is None

    def marks_of(self, subject: Subject) -> Marks:
        return self.marks.get(subject[0], {}).get(subject[1], _UNMARKED)

    def mark(self, subject: Subject) -> Marks:
        """The marks to change."""
        return self.marks.setdefault(subject[0], {}).setdefault(subject[1], Marks())

    def dormant_for(self, subject: Subject) -> Dormant | None:
        return self.dormant.get(subject[0], {}).get(subject[1])

    def keep_dormant(
        self,
        window: Mapping[Subject, Slices],
        trailing: Mapping[Subject, Slices],
        now: float,
        config: DriftConfig,
    ) -> None:
        """Keep the reference of whatever has gone quiet, before the trailing span empties."""
        for subject in trailing.keys() | window.keys():
            kept, slices = self.dormant_for(subject), trailing.get(subject, {})
            # At this rate, a whole trailing span would hold too few events to judge by.
            if events_in(window.get(subject, {})) * config.reference / config.window >= MIN_EVENTS:
                if kept:
                    grace = (config.window + config.reference) * kept.outweighs(slices)
                    kept.until = min(kept.until or 0.0, now + grace)
            elif kept:
                kept.until = kept.since + _DORMANT_SECONDS
            elif events_in(slices) >= MIN_EVENTS and not self.is_pinned(subject):
                hold = self.get(subject) or Hold.of(slices, SILENCE, None)
                fields = dict(hold) | {"source": SILENCE, "until": now + _DORMANT_SECONDS}
                self.dormant.setdefault(subject[0], {})[subject[1]] = Dormant(**fields, since=now)
        self.dormant = {
            line: live
            for line, own in list(self.dormant.items())[-_MAX_DORMANT_LINES:]
            if (live := {metric: kept for metric, kept in own.items() if now < (kept.until or 0)})
        }

    def advance(
        self, now: float, window: Mapping[Subject, Slices], firing: Collection[Subject]
    ) -> None:
        """Let go of what is out of date."""
        for line, holds in list(self.holds.items()):
            for metric, hold in list(holds.items()):
                overall = window.get((line, metric), {}).get(ALL)
                changed = overall and overall.metric.fingerprint != hold.fingerprint
                lapsed = hold.until is not None and now >= hold.until
                if changed or (lapsed and (line, metric) not in firing):
                    del holds[metric]
            if not holds:
                del self.holds[line]
        self.marks = {
            line: marks
            for line, marks in self.marks.items()
            if any(now < mark.cleared + _MEMORY for mark in marks.values())
        }

    def adopt(self, subject: Subject, level: Slices, until: float) -> list[str]:
        """Replace a hold by the accepted level, and name the slices that it covers."""
        old = self.holds[subject[0]][subject[1]]
        slices, whole = dict(level), level[ALL]
        for name, usual in old.restore(whole.metric).items():
            if name in old.unaccepted and name in level and usual.n:
                # At the level's size, so that the slices still add up to the whole.
                slices[name] = usual.with_counts(usual.counts * level[name].n / usual.n)
                if ALL not in old.unaccepted:
                    counts = slices[ALL].counts + slices[name].counts - level[name].counts
                    slices[ALL] = whole.with_counts(np.maximum(counts, 0))
            elif name in old.unaccepted:
                slices[name] = usual
        self.put(subject, Hold.of(slices, ACCEPTED, None if old.until is None else until))
        return [name for name in level if name not in old.unaccepted]

    def freeze(self, subject: Subject, reference: Slices, source: str, now: float) -> None:
        """Keep the reference as it is."""
        hold = self.get(subject)
        kept = Hold.of(reference, source, hold.until if hold else now)
        if hold and hold.source == source:
            kept.slices |= hold.slices
        self.put(subject, kept)

    def pin(self, line: str, reference: Distributions, source: str) -> list[str]:
        """Judge the line against one variant's distributions until unpinned. Names the metrics."""
        pinned = []
        for (_, metric), slices in by_subject(with_unscored_shares(reference)).items():
            if events_in(slices) >= MIN_EVENTS:
                self.put((line, metric), Hold.of(slices, source, None))
                pinned.append(metric)
        return pinned

    def pinned_lines(self) -> list[str]:
        return [
            line for line, own in self.holds.items() if any(h.until is None for h in own.values())
        ]

    def unpin(self, line: str, firing: Collection[Subject]) -> None:
        """A firing alert keeps the reference that it started with."""
        for metric, hold in list(self.holds[line].items()):
            if hold.until is None:
                hold.until = 0.0
                if (line, metric) not in firing:
                    del self.holds[line][metric]

    def merge(self, line: str, older: str, firing: Collection[Subject]) -> None:
        """The older line's references stand, unless the newer needs its own or a person set it."""
        self.dormant.pop(line, None)
        for metric, hold in self.holds.pop(line, {}).items():
            is_accepted = hold.source == ACCEPTED or hold.adopt_at is not None
            stays = is_accepted and not self.is_pinned((older, metric))
            is_needed = (line, metric) in firing and not self.get((older, metric))
            if hold.until is None or stays or is_needed:
                self.put((older, metric), hold)
        if marks := self.marks.pop(line, {}):
            self.marks[older] = marks | self.marks.get(older, {})


def events_in(slices: Slices) -> int:
    return slices[ALL].n if ALL in slices else 0
