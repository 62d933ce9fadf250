"""What the same hours showed on earlier days, and a week ago: a change that recurs is no news."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution
from antimode.monitor.drift.cause import CLEAR_Z, families, family, without
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import DriftTest, tally
from antimode.monitor.drift.history import DAY, HOUR, WEEK, History, pooled
from antimode.monitor.drift.reference import Marks, Slices, Subject
from antimode.stats.arrays import Floats
from antimode.stats.proportions import share

DAYS = 3
_RAISED_Z = 2.0
_LEAST_Z = 2.5
_Hours = tuple[float, float]


class _Precedent(NamedTuple):
    slices: Slices
    allowance: float
    """The size of a change that has been accepted since."""
    spans: list[_Hours]


@dataclass(frozen=True)
class Cycles:
    """For one line's metric over one span."""

    history: History
    config: DriftConfig
    subject: Subject
    start: float
    end: float
    marks: Marks
    before: float = math.inf
    """Only hours that ended by then count."""

    @property
    def learnt(self) -> bool:
        return self.history.began(self.subject) <= self.end - 2 * DAY

    def explain(
        self, name: str, cut: int, current: Slices, reference: Slices, threshold: float
    ) -> bool:
        """Whether a slice's excess over its reference has a precedent."""
        if not self.learnt:
            return False
        for precedent, allowance, spans in self._precedents(name, cut, reference):
            raised = DriftTest(precedent[name], reference[name], self.config).z(cut)
            is_cycle = raised >= _RAISED_Z
            usual = at_mix(precedent, current, name) if is_cycle else precedent[name]
            excess = DriftTest(current[name], usual, self.config)
            # Hours that look like any others need not be beaten as surely, or their own noise
            # would cost thin traffic most of its power.
            least_z = min(_LEAST_Z + 1.25 * raised, threshold)
            least_size = 1 + allowance if is_cycle or allowance else 0.0
            if not self.exceeds(excess, name, cut, spans, least_z, least_size):
                return True
        return self.end - self.start <= HOUR and self._is_spike(name, cut, current, reference)

    def _is_spike(self, name: str, cut: int, current: Slices, reference: Slices) -> bool:
        """A few bad minutes each day, as from a nightly job, are diluted in their hour's counts."""
        first = self._hours()[0][0]
        hours = [(at, at + HOUR) for at in (first + shift * HOUR for shift in range(-2, 3))]
        before, *within, after = (self._same_hours(h, name, cut, reference) for h in hours)
        if any(name not in hour.slices for hour in (before, *within, after)):
            return False
        around = max((before.slices[name], after.slices[name]), key=lambda d: tally(d, cut).share)
        usual = 0.0
        for hour in within:
            spike = DriftTest(hour.slices[name], around, self.config)
            if len(hour.spans) > 1 and spike.z(cut) >= CLEAR_Z and spike.largest_size(cut) >= 0.25:
                usual += spike.growth(cut) * spike.now.n / len(hour.spans)
        excess = DriftTest(current[name], around, self.config).growth(cut) * current[name].n
        return usual > 0 and excess <= 2 * usual

    def exceeds(
        self,
        excess: DriftTest,
        name: str,
        cut: int,
        past: Sequence[_Hours],
        least_z: float,
        least_size: float,
    ) -> bool:
        """Whether the excess is clear and large. A long span must show it hour by hour too.

        Otherwise it would look worse merely for being busier in its weak hours.
        """
        z, size = excess.z(cut), excess.largest_size(cut)
        if z < least_z or size < least_size or self.end - self.start <= 3 * HOUR:
            return z >= least_z and size >= least_size
        growth, without_worst = self.hourly_growth(name, cut, past)
        remains = min(growth / excess.growth(cut), 1.0)
        # The hour in which a cycle turns is a mixture itself, so no one hour may carry the change.
        spread = without_worst >= excess.growth(cut) / 3
        return spread and z * remains >= least_z - 0.5 and size * remains >= 0.9 * least_size

    def hourly_growth(self, name: str, cut: int, past: Sequence[_Hours]) -> tuple[float, float]:
        """Of the bad share over the same hours of the day, and the same without the worst hour.

        The weights are Mantel and Haenszel's.
        """
        own = self._by_hour(name, cut, [(self.start, self.end)])
        then = self._by_hour(name, cut, past)
        weights = share(own[1] * then[1], own[1] + then[1])
        gains = weights * (share(*own) - share(*then))
        others = np.arange(24) != gains.argmax()
        return (
            float(share(gains.sum(), weights.sum())),
            float(share(gains[others].sum(), weights[others].sum())),
        )

    def _by_hour(self, name: str, cut: int, spans: Sequence[_Hours]) -> Floats:
        """A row of bad events and one of all, with a column for each hour of the day."""
        counts = np.zeros((2, 24))
        for start, end in spans:
            for hour in range(round(start / HOUR), round(end / HOUR)):
                seen = self.history.of(self.subject, hour * HOUR, (hour + 1) * HOUR).get(name)
                counts[:, hour % 24] += tally(seen, cut)[:2]
        return counts

    def expected(self, name: str, cut: int, reference: Slices) -> Slices:
        """The same hours of earlier days where they clearly differ, and else the reference."""
        if not self.learnt or name not in reference:
            return reference
        usual, allowance, _ = self._same_hours(self._hours()[0], name, cut, reference)
        if allowance or name not in usual:
            return reference
        own, flat = tally(usual[name], cut), tally(reference[name], cut)
        return (
            reference | usual if max(own.z_over(flat), flat.z_over(own)) >= CLEAR_Z else reference
        )

    def days(self) -> list[_Hours]:
        """The span's own hours on earlier days."""
        return self._days(self._hours()[0]) if self.learnt else []

    def _hours(self) -> list[_Hours]:
        """Whole hours, and their neighbours: a cycle neither turns on the hour nor keeps UTC."""
        length = max(round((self.end - self.start) / HOUR), 1) * HOUR
        first = round((self.start + self.end - length) / 2 / HOUR) * HOUR
        starts = [first]
        if length <= 3 * HOUR:
            earliest, latest = math.floor(self.start / HOUR) - 1, math.ceil(self.end / HOUR) + 1
            starts += range(earliest * HOUR, latest * HOUR - length + 1, HOUR)
        return [(start, start + length) for start in dict.fromkeys(starts)]

    def _days(self, hours: _Hours) -> list[_Hours]:
        nearest = max(math.ceil((hours[1] - min(self.before, self.start)) / DAY), 1)
        spans = [(hours[0] - d * DAY, hours[1] - d * DAY) for d in range(nearest, 8)]
        began, (fired, ended) = self.history.began(self.subject), self.marks.long_incident
        return [(a, b) for a, b in spans if a >= began and (b <= fired or a >= ended)][:DAYS]

    def _precedents(self, name: str, cut: int, reference: Slices) -> Iterator[_Precedent]:
        if self.end - self.start != DAY or self.config.window >= DAY:
            for hours in self._hours():
                if name in (days := self._same_hours(hours, name, cut, reference)).slices:
                    yield days
        for start, end in self._hours():
            if start - WEEK >= self.history.began(self.subject):
                usual = self.history.of(self.subject, start - WEEK, end - WEEK)
                if name in usual and self._may_recur(usual[name], name, cut, reference):
                    yield _Precedent(
                        usual, self._allowance(name, start - WEEK), [(start - WEEK, end - WEEK)]
                    )

    def _same_hours(self, hours: _Hours, name: str, cut: int, reference: Slices) -> _Precedent:
        spans = self._days(hours)
        spans = [span for span in spans if not self._allowance(name, span[0])] or spans
        allowance = self._allowance(name, spans[0][0]) if spans else 0.0
        seen = {span: self.history.of(self.subject, *span) for span in spans}
        spans = [span for span in spans if name in seen[span]]
        spans.sort(key=lambda span: tally(seen[span][name], cut).share)
        days = [seen[span] for span in spans]
        if len(days) > 1:
            # One bad day among good ones was an incident.
            worst, others = tally(days[-1][name], cut), tally(pooled(days[:-1])[name], cut)
            flat = tally(reference[name], cut).share
            if worst.z_over(others) >= CLEAR_Z and others.share - flat < (worst.share - flat) / 3:
                days.pop()
        return _Precedent(pooled(days), allowance, spans[: len(days)])

    def _allowance(self, name: str, start: float) -> float:
        accepted = self.marks.accepted
        return accepted.sizes.get(name, 0.0) if accepted and start < accepted.since else 0.0

    def _may_recur(self, usual: Distribution, name: str, cut: int, reference: Slices) -> bool:
        """Last week is seen only once, so it excuses no gross harm, nor a fault since mended."""
        raised = DriftTest(usual, reference[name], self.config.gross)
        if raised.z(cut) < _RAISED_Z:
            return True
        if raised.size("shift", cut) >= 1:
            return False
        end = self.end // HOUR * HOUR
        then, now = (self.history.of(self.subject, at - DAY, at) for at in (end - WEEK, end))
        if name not in then or name not in now:
            return True
        mended = DriftTest(then[name], now[name], self.config)
        return mended.z(cut) < CLEAR_Z + 1 or mended.growth(cut) < raised.growth(cut) / 2


def at_mix(past: Slices, current: Slices, name: str) -> Distribution:
    """What a slice would have shown then, at the present mix of the attribute that matters most."""
    own, whole = past[name], past[ALL]
    mixes = [own]
    for attribute, members in families(n for n, seen in past.items() if seen.n).items():
        if attribute == family(name) or not own.n:
            continue
        parts = [past[member] for member in members]
        weights = [
            (current[member].n if member in current else 0) / max(current[ALL].n, 1)
            - past[member].n / whole.n
            for member in members
        ]
        # Events without the attribute give up, or take, the weight that is left.
        rest = without(past, members)
        rest = rest if rest.n else whole
        move = sum(w * p.counts / p.n for w, p in zip(weights, parts, strict=True))
        move -= sum(weights) * rest.counts / rest.n
        mixes.append(own.with_counts(np.maximum(own.counts + own.n * move, 0)))
    return (max if own.metric.lower_is_better else min)(mixes, key=lambda seen: seen.mean or 0.0)
