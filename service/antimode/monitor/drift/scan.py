"""Several spans at once: a minute for a collapse, hours for thin traffic, a day for a creep."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.monitor.distribution import OPERATIONAL, Distribution, Series
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.cycles import DAYS, Cycles
from antimode.monitor.drift.detector import (
    Comparison,
    Finding,
    follows_errors,
    significant_cuts,
    tally,
)
from antimode.monitor.drift.history import DAY, HOUR, WEEK, History, Subjects, pooled
from antimode.monitor.drift.reference import TRAILING, References, Slices, Snapshot, Subject
from antimode.stats.shape import MIN_EVENTS

SAME_HOURS = "the same hours of earlier days"
ANCHOR = "an earlier day"
_HINT_Z = 3.5


class Reference(NamedTuple):
    slices: Slices
    source: str
    errors: Callable[[], Slices]
    """The variant's errors in the same period."""
    day: tuple[float, float] | None = None
    """The span of an anchor."""


class Signal(NamedTuple):
    """One variant's metric is worse over a span, in the slices of `findings`."""

    subject: Subject
    start: float
    end: float
    current: Slices
    reference: Reference
    findings: dict[str, Finding]


@dataclass(frozen=True)
class Scan:
    config: DriftConfig
    history: History
    references: References
    levels: Mapping[Subject, tuple[Mapping[str, Snapshot], float]]
    """Where an alert fires, only a further fall is news: its level, and when that began."""
    threshold: float
    now: float

    def signals(self, quick: bool) -> list[Signal]:
        """For each variant and metric, from the shortest span that shows a change."""
        found: dict[Subject, Signal] = {}
        for start, end, choose in self._spans(quick):
            for signal in self._signals(start, end, choose, found):
                found[signal.subject] = signal
        return list(found.values())

    def cycles(
        self, subject: Subject, start: float, end: float, before: float = math.inf
    ) -> Cycles:
        line, marks = self.references.line(subject), self.references.marks_of(subject)
        return Cycles(self.history, self.config, line, start, end, marks, before)

    def onset(self, signal: Signal, name: str, cut: int) -> float:
        """The start from which the excess is clearest, which is its likeliest beginning."""
        config, usual = self.config, tally(signal.reference.slices[name], cut)
        level = self.levels.get(signal.subject)
        earliest = max(
            self.now - max(2 * (self.now - signal.start), config.step),
            level[1] if level else self.references.marks_of(signal.subject).cleared,
        )
        starts, back = {signal.start}, config.tick
        while (start := self.now - back) >= earliest:
            grain = config.period if back > 2 * config.window else config.tick
            starts.add(max(start // grain * grain, earliest))
            back += max(back // (4 * config.tick), 1) * config.tick

        def clarity(start: float) -> float:
            seen = self.history.of(signal.subject, start, self.now).get(name)
            return tally(seen, cut).z_over(usual)

        return max(sorted(starts, reverse=True), key=clarity)

    def _spans(self, quick: bool) -> Iterator[tuple[float, float, "_Choice"]]:
        config, now = self.config, self.now
        for length in config.short_spans:
            if not quick or length <= 5 * config.tick:
                yield now - length, now, self._flat
        if quick:
            return
        yield now - config.window, now, self._flat
        yield now - config.window, now, self._same_hours
        if self.history.turned("period", config.period):
            end = now - now % config.period
            yield from ((end - length, end, self._flat) for length in config.long_spans)
        if config.window < DAY and self.history.turned("hour", HOUR):
            yield now // HOUR * HOUR - DAY, now // HOUR * HOUR, self._anchor

    def _signals(
        self, start: float, end: float, choose: "_Choice", done: Mapping[Subject, Signal]
    ) -> Iterator[Signal]:
        config, seen = self.config.for_span(end - start), self.history.between(start, end)
        short = end - start < self.config.window
        references = {
            subject: reference
            for subject, current in seen.items()
            if subject not in done
            and _may_be_worse(current.get(ALL))
            and self._is_open(subject, start, end, current)
            and (reference := choose(subject, start, end, current))
            and ALL in reference.slices
        }
        pairs = {
            Series(subject[0], name, subject[1]): (now, before)
            for subject, reference in references.items()
            for name, now in seen[subject].items()
            if (before := reference.slices.get(name))
            # Only a large change counts in a short span, so the means save most of the work.
            and (not short or Comparison(now, before, config).mean_size >= 0.5)
        }
        findings: dict[Subject, dict[str, Finding]] = {}
        for series, cut in significant_cuts(pairs, self.threshold).items():
            subject, name = (series.variant, series.metric), series.slice
            current, reference = seen[subject], references[subject]
            comparison = Comparison(*pairs[series], config)
            if comparison.largest_size(cut) < 1 or _echoes_errors(
                series, comparison, seen, reference
            ):
                continue
            if self._is_usual(subject, name, cut, (start, end), comparison, reference):
                continue
            latest = self.history.of(subject, end - min(config.step, end - start), end).get(name)
            if found := Comparison(*pairs[series], config, latest).finding(cut, current[ALL]):
                findings.setdefault(subject, {})[name] = found
        for subject, found_in in findings.items():
            yield Signal(subject, start, end, seen[subject], references[subject], found_in)

    def _is_open(self, subject: Subject, start: float, end: float, current: Slices) -> bool:
        config, hold = self.config, self.references.get(subject)
        if hold and (
            hold.adopt_at is not None or hold.fingerprint != current[ALL].metric.fingerprint
        ):
            return False
        if end - start > config.window:
            level = self.levels.get(subject)
            return start >= (level[1] if level else self.references.marks_of(subject).cleared)
        # Scores may be on their way, and so may slow requests while quick failures have arrived.
        if end - start < config.window and subject[1].endswith(".missing"):
            return False
        if end - start == config.tick and 5 * config.tick in config.short_spans:
            longer = self.history.between(end - 5 * config.tick, end)
            return 10 * current[ALL].n >= longer[subject][ALL].n
        return True

    def _is_usual(
        self,
        subject: Subject,
        name: str,
        cut: int,
        span: tuple[float, float],
        comparison: Comparison,
        reference: Reference,
    ) -> bool:
        """Whether the excess has a precedent, or is over."""
        (start, end), growth = span, comparison.growth(cut)
        current, cycles = self.history.of(subject, start, end), self.cycles(subject, start, end)
        if day := reference.day:
            # A creep also shows in the latest hours, and against the days since the anchor.
            latest, _ = replace(cycles, start=end - DAY / 3).hourly_growth(name, cut, [day])
            since = self.history.of_line(cycles.line, day[1], start).get(name)
            further = (
                Comparison(comparison.now, since, self.config).growth(cut) if since else growth
            )
            if min(latest, further) < growth / 4:
                return True
            if not cycles.exceeds(comparison, name, cut, [day], self.threshold, 1.0):
                return True
        elif end - start == DAY and (subject in self.levels or self.references.is_pinned(subject)):
            return False
        elif end - start > self.config.window:
            window = self.history.of(subject, self.now - self.config.window, self.now).get(name)
            if (
                not window
                or Comparison(window, comparison.reference, self.config).recovery(cut, growth) > 1
            ):
                return True
        return cycles.explain(name, cut, current, reference.slices, self.threshold)

    def held_or_trailing(self, subject: Subject, start: float, current: Slices) -> Reference:
        """What is held for the variant's metric, or else the span before `start`."""
        config, errors = self.config, (subject[0], "errors")
        trailing = self.history.trailing(min(start, self.now - config.window))
        if hold := self.references.get(subject):
            held = self.references.get(errors)
            usual = trailing.get(errors, {})
            slices = hold.restore(current[ALL].metric)
            return Reference(
                trailing.get(subject, {}) | slices if hold.until is None else slices,
                hold.source,
                lambda: held.restore(_ERRORS) if held else usual,
            )
        slices = trailing.get(subject, {})
        if ALL in slices and slices[ALL].n >= max(2 * current[ALL].n, MIN_EVENTS):
            return Reference(slices, TRAILING, lambda: trailing.get(errors, {}))
        # With so little history, every step of it counts.
        end = start - start % config.step
        recent = self.history.between(
            (end - config.reference) // config.period * config.period, end
        )
        return Reference(recent.get(subject, {}), TRAILING, lambda: recent.get(errors, {}))

    def _flat(self, subject: Subject, start: float, end: float, current: Slices) -> Reference:
        reference = self.held_or_trailing(subject, start, current)
        if level := self.levels.get(subject):
            slices = {name: kept.restore(current[ALL].metric) for name, kept in level[0].items()}
            return reference._replace(slices=slices)
        return reference

    def _same_hours(
        self, subject: Subject, start: float, end: float, current: Slices
    ) -> Reference | None:
        """A fall in the best hours of the day may still beat the day's average."""
        accepted = self.references.marks_of(subject).accepted
        if self.references.get(subject) or (accepted and start < accepted.since + (DAYS + 1) * DAY):
            return None
        days: list[Subjects] = [
            self.history.between(*span) for span in self.cycles(subject, start, end).days()
        ]

        def of(metric: str) -> Slices:
            return pooled([day.get((subject[0], metric), {}) for day in days])

        return Reference(of(subject[1]), SAME_HOURS, lambda: of("errors"))

    def _anchor(
        self, subject: Subject, start: float, end: float, current: Slices
    ) -> Reference | None:
        """The same day a week ago, or the first day there is. A whole day holds a whole cycle."""
        line = self.references.line(subject)
        if subject in self.levels or self.references.is_pinned(subject):
            return self._flat(subject, start, end, current)
        accepted = self.references.marks_of(subject).accepted
        floor = math.ceil(accepted.since / HOUR) * HOUR if accepted else -math.inf
        first = max(start - WEEK, self.history.began(line), floor)
        if first + DAY > start:
            return None
        self.history.between(first, first + DAY)  # one read serves every metric
        slices = self.history.of_line(line, first, first + DAY)
        if ALL not in slices or 4 * slices[ALL].n < current[ALL].n:
            return None
        errors = [(variant, "errors") for variant, _ in line]
        return Reference(
            slices,
            ANCHOR,
            lambda: self.history.of_line(errors, first, first + DAY),
            (first, first + DAY),
        )


def is_calm(coming: Subjects, before: Subjects, config: DriftConfig) -> bool:
    """Whether a step is too like the window before it to hide a collapse or a broken gate."""
    pairs = {}
    for subject, slices in coming.items():
        for name, now in slices.items():
            usual = before.get(subject, {}).get(name)
            if now.violations or (
                now.n >= MIN_EVENTS / 3 and not (usual and usual.n >= MIN_EVENTS)
            ):
                return False
            if usual and Comparison(now, usual, config).mean_size >= 0.5:
                pairs[Series(subject[0], name, subject[1])] = now, usual
    return not significant_cuts(pairs, _HINT_Z)


_Choice = Callable[[Subject, float, float, Slices], Reference | None]
_ERRORS = OPERATIONAL[-1]


def _may_be_worse(seen: Distribution | None) -> bool:
    """Most rates are zero most of the time, and need no reference."""
    return (
        seen is not None and seen.mean is not None and (seen.metric.kind != "rate" or seen.mean > 0)
    )


def _echoes_errors(
    series: Series, unscored: Comparison, seen: Subjects, reference: Reference
) -> bool:
    if not series.metric.endswith(".missing"):
        return False
    errors = seen.get((series.variant, "errors"), {}).get(series.slice)
    return follows_errors(unscored, errors, reference.errors().get(series.slice))
