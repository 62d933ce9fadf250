"""The counts of any span of the past, by line and metric, each read once."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import Protocol

from antimode.events.slices import ALL
from antimode.monitor.drift.cause import family, without
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import Distributions
from antimode.monitor.drift.reference import Slices, Subject, by_subject

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
Subjects = dict[Subject, Slices]


class Counts(Protocol):
    retention: float

    def read(
        self, start: float, end: float, metric: str | None, lines: Mapping[str, str]
    ) -> Distributions:
        """Of one metric, or of all. A variant in `lines` is counted under the name given there."""

    def requests(self, start: float, end: float) -> Mapping[str, int]:
        """By variant."""


class History:
    """Keep it from look to look, and make a new one when events of the past may have arrived."""

    def __init__(self, counts: Counts, config: DriftConfig) -> None:
        self.counts, self._config = counts, config
        self._spans: dict[tuple[float, float, str | None], Subjects] = {}
        self._began: dict[Subject, float] = {}
        self._turns: dict[str, float] = {}
        self._lines: Mapping[str, str] = {}
        self._besides: Mapping[Subject, Collection[str]] = {}
        self._now = 0.0

    def advance(self, now: float) -> None:
        """Forget what may have changed since the last look, and once a period all the rest."""
        period, settled = self._config.period, self._now
        if now // period != self._now // period:
            settled = -math.inf
        self._spans = {key: seen for key, seen in self._spans.items() if key[1] < settled}
        self._now = now

    def group(self, lines: Mapping[str, str]) -> None:
        """From now on, read each of these variants as part of its line."""
        if lines != self._lines:
            self._lines, self._spans, self._began = dict(lines), {}, {}

    def outside(self, besides: Mapping[Subject, Collection[str]]) -> "History":
        """Of these subjects alone, without the given values of one attribute."""
        view = copy(self)
        view._besides = besides
        return view

    def narrowed(self, subject: Subject, slices: Slices) -> Slices:
        """Counts cannot say how attributes overlap, so only that attribute's slices are left."""
        if not (gone := self._besides.get(subject)) or ALL not in slices:
            return slices
        attributes = {family(name) for name in gone}
        others = {
            n: seen for n, seen in slices.items() if family(n) in attributes and n not in gone
        }
        return others | {ALL: without(slices, gone)} if others else {}

    def turned(self, name: str, length: float) -> bool:
        """True when first asked within each period of this length."""
        last, self._turns[name] = self._turns.get(name), self._now // length
        return last != self._turns[name]

    def between(self, start: float, end: float, metric: str | None = None) -> Subjects:
        key = (start, end, None if (start, end, None) in self._spans else metric)
        if key not in self._spans:
            seen = self.counts.read(start, end, metric, self._lines) if start < end else {}
            self._spans[key] = dict(by_subject(seen))
        whole = self._spans[key]
        return {s: self.narrowed(s, whole.get(s, {})) for s in self._besides} or whole

    def of(self, subject: Subject, start: float, end: float) -> Slices:
        return self.between(start, end, subject[1]).get(subject, {})

    def by_line(self, metric: str, start: float, end: float) -> dict[str, Slices]:
        seen = self.between(start, end, metric)
        return {subject[0]: slices for subject, slices in seen.items() if subject[1] == metric}

    def by_variant(self, subject: Subject, start: float, end: float) -> dict[str, Slices]:
        return {
            variant: slices
            for (variant, _), slices in by_subject(
                self.counts.read(start, end, subject[1], {})
            ).items()
            if self._lines.get(variant, variant) == subject[0]
        }

    def trailing(self, before: float) -> Subjects:
        """The `reference` span before that time. It moves only once a period, to save reads."""
        end = before - before % self._config.period
        return self.between(end - self._config.reference, end)

    def first_tick(
        self, subject: Subject, start: float, end: float, count: Callable[[Slices], float]
    ) -> float:
        """The latest start that loses nothing of what `count` counts in the span."""
        total, tick = count(self.of(subject, start, end)), self._config.tick

        def loses(ticks: int) -> bool:
            return count(self.of(subject, start + ticks * tick, end)) < total

        later = range(1, math.ceil((end - start) / tick))
        return start + tick * bisect_left(later, True, key=loses)

    def began(self, subject: Subject) -> float:
        """The first hour with events that is still kept."""
        oldest = (self._now - min(self.counts.retention, WEEK + DAY)) // HOUR * HOUR
        if subject not in self._began:
            self._began[subject] = self._first(subject, self._first(subject, oldest, DAY), HOUR)
        return max(oldest, self._began[subject])

    def _first(self, subject: Subject, start: float, length: int) -> float:
        while start + length < self._now and ALL not in self.of(subject, start, start + length):
            start += length
        return start


def pooled(parts: Sequence[Slices]) -> Slices:
    total: Slices = {}
    for slices in parts:
        for name, seen in slices.items():
            total[name] = total[name] + seen if name in total else seen
    return total
