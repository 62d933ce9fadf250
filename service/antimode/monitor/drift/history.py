"""The counts of any span of the past, by variant and metric, each read once."""

import math
from collections.abc import Callable, Mapping, Sequence

from antimode.events.slices import ALL
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import Distributions, with_unscored_shares
from antimode.monitor.drift.reference import Slices, Subject, by_subject

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
Reader = Callable[[float, float, str | None], Distributions]
"""The distributions between two times: of one metric, or of all."""
Subjects = dict[Subject, Slices]


class History:
    """Keep it from look to look, and make a new one when events of the past may have arrived."""

    def __init__(self, read: Reader, config: DriftConfig, retention: float) -> None:
        self._read, self._config, self._retention = read, config, retention
        self._spans: dict[tuple[float, float, str | None], Subjects] = {}
        self._began: dict[Subject, float] = {}
        self._turns: dict[str, float] = {}
        self._delays: Mapping[str, float] = {}
        self._now = 0.0

    def expect(self, delays: Mapping[str, float]) -> None:
        """By criterion, the seconds after which an event without a score counts as unscored."""
        if delays != self._delays:
            self._delays, self._spans, self._began = delays, {}, {}

    def advance(self, now: float) -> None:
        """Forget what may have changed since the last look, and once a period all the rest."""
        period, settled = self._config.period, self._now
        if now // period != self._now // period:
            settled = -math.inf
        self._spans = {key: seen for key, seen in self._spans.items() if key[1] < settled}
        self._now = now

    def turned(self, name: str, length: float) -> bool:
        """True when first asked within each period of this length."""
        last, self._turns[name] = self._turns.get(name), self._now // length
        return last != self._turns[name]

    def between(self, start: float, end: float, metric: str | None = None) -> Subjects:
        key = (start, end, None if (start, end, None) in self._spans else metric)
        if key not in self._spans:
            scored = metric and metric.removesuffix(".missing")
            seen = self._read(start, end, scored) if start < end else {}
            if metric is None or metric != scored:
                seen = with_unscored_shares(seen)
                for name, delay in self._delays.items():
                    if start < end and scored in (None, name):
                        seen = self._with_earlier_share(seen, name, start - delay, end - delay)
            self._spans[key] = dict(by_subject(seen))
        return self._spans[key]

    def _with_earlier_share(
        self, seen: Distributions, criterion: str, start: float, end: float
    ) -> Distributions:
        earlier, name = (
            with_unscored_shares(self._read(start, end, criterion)),
            f"{criterion}.missing",
        )
        others = {series: value for series, value in seen.items() if series.metric != name}
        return others | {
            series: value for series, value in earlier.items() if series.metric == name
        }

    def of(self, subject: Subject, start: float, end: float) -> Slices:
        return self.between(start, end, subject[1]).get(subject, {})

    def of_line(self, line: Sequence[Subject], start: float, end: float) -> Slices:
        """A variant's events together with those of the variants that it replaced."""
        return pooled([self.of(subject, start, end) for subject in line])

    def trailing(self, before: float) -> Subjects:
        """It moves once a period, since it is a long read."""
        end = before - before % self._config.period
        return self.between(end - self._config.reference, end)

    def began(self, line: Sequence[Subject]) -> float:
        """The first hour with events that is still kept."""
        oldest = (self._now - min(self._retention, WEEK + DAY)) // HOUR * HOUR
        for subject in line:
            if subject not in self._began:
                self._began[subject] = self._first(subject, self._first(subject, oldest, DAY), HOUR)
        return max(oldest, min(self._began[subject] for subject in line))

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
