"""Several spans at once: a minute for a collapse, hours for thin traffic, a day for a creep."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.monitor.distribution import UNSCORED_SHARE, Series
from antimode.monitor.drift.detector import DriftTest, Finding, Proportion, significant_cuts
from antimode.monitor.drift.history import DAY, HOUR
from antimode.monitor.drift.providers import (
    FOR_A_CREEP,
    FOR_A_FALL,
    FOR_THE_BEST_HOURS,
    Past,
    Providers,
    Reference,
    TimeSpan,
)
from antimode.monitor.drift.reference import Slices, Subject, events_in
from antimode.monitor.drift.silence import Flows
from antimode.monitor.limits.config import Limit
from antimode.stats.shape import MIN_EVENTS

_DOUBT = 3.0
"""The log likelihood ratio that a fault needs if it began after a deploy rather than with it, or
only minutes or a few events before one. A few events are easily good or bad by chance."""
Due = tuple[float, float, Providers]
"""A span that is to be judged, and against what."""


class Signal(NamedTuple):
    """One line's metric is worse over a span, in the slices of `findings`."""

    span: TimeSpan
    reference: Reference
    findings: dict[str, Finding]


class FaultOrigin(NamedTuple):
    """The variant with which a fault began, and when."""

    variant: str
    since: float
    shared: bool
    """Other variants have had over a third of the line's events since."""
    is_deploy: bool = False
    """It was there from that variant's deploy on."""


@dataclass(frozen=True)
class Scan(Past):
    threshold: float
    traffic: Flows
    limits: Mapping[str, Limit]
    is_backfilled: bool

    def due(self, quick: bool) -> Iterator[Due]:
        config, now = self.config, self.now
        for length in config.short_spans:
            if not quick or length <= 5 * config.tick:
                yield now - length, now, FOR_A_FALL
        # A deploy to a part of the traffic is too diluted for those, and must not wait for a step.
        for deploy in self.lines.deploys[-1:]:
            if 5 * config.tick < (age := now - deploy.time.timestamp()) < config.step:
                yield now - age // config.tick * config.tick, now, FOR_A_FALL
        if quick:
            return
        yield now - config.window, now, FOR_A_FALL
        yield now - config.window, now, FOR_THE_BEST_HOURS
        if self.history.turned("period", config.period):
            end = now - now % config.period
            yield from ((end - length, end, FOR_A_FALL) for length in config.long_spans)
        if config.window < DAY and self.history.turned("hour", HOUR):
            yield now // HOUR * HOUR - DAY, now // HOUR * HOUR, FOR_A_CREEP

    def signals(self, due: Sequence[Due]) -> list[Signal]:
        """For each line and metric, from the shortest span that shows a change."""
        found: dict[Subject, Signal] = {}
        for start, end, providers in due:
            seen = self.history.between(start, end).items()
            spans = [
                TimeSpan(subject, start, end, now) for subject, now in seen if subject not in found
            ]
            references = [(s, self.reference(s, providers)) for s in spans if self._is_open(s)]
            found |= {s.span.subject: s for s in self._signals(references, end - start)}
        return list(found.values())

    def onset(self, span: TimeSpan, clarity: Callable[[Slices], float]) -> float:
        """The start from which a fault is clearest, which is its likeliest beginning."""
        config, subject, now = self.config, span.subject, self.now
        earliest = max(now - max(2 * (now - span.start), config.step), self.news_since(subject))
        starts, back = {span.start}, config.tick
        for deploy in self.lines.deploys_in(subject[0])[-1:]:
            deployed = deploy.time.timestamp() // config.tick * config.tick
            if max(now - config.reference / 2, self.news_since(subject)) <= deployed < now:
                starts.add(deployed)
        while (start := now - back) >= earliest:
            grain = config.period if back > 2 * config.window else config.tick
            starts.add(max(start // grain * grain, earliest))
            back += max(back // (4 * config.tick), 1) * config.tick
        since = max(
            sorted(starts, reverse=True), key=lambda at: clarity(self.history.of(subject, at, now))
        )
        if self.history.of(subject, since - config.step, since):
            return since
        # It cannot have begun before the traffic did.
        return self.history.first_tick(subject, since, now, events_in)

    def origin(
        self, subject: Subject, since: float, bad: Callable[[Slices], Proportion], usual: float
    ) -> FaultOrigin:
        """The variant with most bad events beyond the `usual` share, unless it inherited them.

        The fault is followed back through the deploys, to the start that fits their events best.
        """
        config, now = self.config, self.now
        earliest = max(now - config.reference / 2, self.references.marks_of(subject).cleared)

        def by_variant(start: float) -> dict[str, Proportion]:
            return {v: bad(s) for v, s in self.history.by_variant(subject, start, now).items()}

        seen = by_variant(since)
        worst = max(seen, key=lambda v: seen[v].bad - usual * seen[v].total, default=subject[0])
        own, suspect, evidence = seen.pop(worst, Proportion()), worst, 0.0
        shared = 2 * sum(other.total for other in seen.values()) > own.total
        origins = {FaultOrigin(worst, since, shared): -_DOUBT}
        for deploy in reversed(self.lines.deploys):
            deployed = deploy.time.timestamp() // config.tick * config.tick
            if deploy.variant != suspect or not earliest <= deployed < now:
                continue
            before = by_variant(deployed).get(suspect, Proportion())
            before = before.without(own) if suspect == worst else before
            evidence += _evidence_of_one_fault(before, own, usual)
            origins[FaultOrigin(suspect, min(deployed, since), shared, True)] = evidence
            suspect, shared = deploy.previous, True
            for start in {max(deployed - 5 * n * config.tick, earliest) for n in range(1, 13)}:
                before = by_variant(start).get(suspect, Proportion())
                is_brief = deployed - start < config.step or before.total < MIN_EVENTS
                further = _evidence_of_one_fault(before, own, usual) - _DOUBT * is_brief
                origins[FaultOrigin(suspect, min(start, since), shared)] = evidence + further
        return max(origins, key=lambda origin: (origins[origin], origin.since))

    def _signals(self, judged: list[tuple[TimeSpan, Reference]], length: float) -> Iterator[Signal]:
        config, short = self.config.for_span(length), length < self.config.window
        signals = {
            s.subject: Signal(s, against, {}) for s, against in judged if ALL in against.slices
        }
        pairs = {
            Series(line, name, metric): (now, before)
            for (line, metric), (span, reference, _) in signals.items()
            for name, now in span.current.items()
            if (before := reference.slices.get(name))
            # Only a large change counts in a short span, so the means save most of the work.
            and (not short or DriftTest(now, before, config).mean_size >= 0.5)
        }
        for series, cut in significant_cuts(pairs, self.threshold).items():
            span, reference, findings = signals[series.variant, series.metric]
            name, comparison = series.slice, DriftTest(*pairs[series], config)
            if comparison.largest_size(cut) < 1 or self._is_usual(span, name, cut, reference):
                continue
            latest = self.history.of(span.subject, span.end - min(config.step, length), span.end)
            if found := replace(comparison, latest=latest.get(name)).finding(
                cut, span.current[ALL]
            ):
                findings[name] = found
        return (signal for signal in signals.values() if signal.findings)

    def awaits_scores(self, span: TimeSpan) -> bool:
        """The scores of the last minutes may be on their way, and so may those of a backfill."""
        is_early = self.is_backfilled or span.end - span.start < self.config.window
        return is_early and span.subject[1].endswith(UNSCORED_SHARE)

    def _is_open(self, span: TimeSpan) -> bool:
        (subject, start, end, current), config = span, self.config
        # Most rates are zero most of the time, and need no reference.
        if not events_in(current) or (current[ALL].metric.kind == "rate" and not current[ALL].mean):
            return False
        if start < self.references.marks_of(subject).mended or self.awaits_scores(span):
            return False
        hold, fingerprint = self.references.get(subject), current[ALL].metric.fingerprint
        if hold and (hold.adopt_at is not None or hold.fingerprint != fingerprint):
            return False
        if end - start > config.window:
            return start >= self.news_since(subject)
        # Slow requests may be on their way, while quick failures have arrived.
        if end - start == config.tick and 5 * config.tick in config.short_spans:
            longer = self.history.between(end - 5 * config.tick, end)
            return 10 * current[ALL].n >= longer[subject][ALL].n
        return True

    def _is_usual(self, span: TimeSpan, name: str, cut: int, reference: Reference) -> bool:
        """Whether the excess has a precedent, or is over."""
        subject, start, end, current = span
        comparison = DriftTest(current[name], reference.slices[name], self.config)
        growth, cycles = comparison.growth(cut), self.cycles(subject, start, end)
        if day := reference.day:
            # A creep also shows in the latest hours, and against the days since the anchor.
            latest, _ = replace(cycles, start=end - DAY / 3).hourly_growth(name, cut, [day])
            since = self.history.of(subject, day[1], start).get(name)
            further = replace(comparison, reference=since).growth(cut) if since else growth
            if min(latest, further) < growth / 4:
                return True
            if not cycles.exceeds(comparison, name, cut, [day], self.threshold, 1.0):
                return True
        elif end - start == DAY and (subject in self.levels or self.references.is_pinned(subject)):
            return False
        elif end - start > self.config.window:
            window = self.history.of(subject, self.now - self.config.window, self.now).get(name)
            if not window or replace(comparison, now=window).recovery(cut, growth) > 1:
                return True
        return cycles.explain(name, cut, current, reference.slices, self.threshold)


def _evidence_of_one_fault(before: Proportion, after: Proportion, usual: float) -> float:
    """The log likelihood ratio of "both are as bad" against "the first was no worse than usual"."""
    both, at_most = before.plus(after).share, min(usual, before.share)
    return before.log_ratio(both, at_most) + after.log_ratio(both, after.share)
