"""Hard gates that are broken outside a rollout: one alert for each spell of violations."""

from collections.abc import Collection, Iterator

from antimode.events.slices import ALL
from antimode.monitor import summary
from antimode.monitor.alert import Alert, Level
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.detector import Proportion
from antimode.monitor.drift.reference import Slices, events_in
from antimode.monitor.drift.scan import Scan
from antimode.monitor.episode import RuleEpisode
from antimode.monitor.lifecycle import Cleared, Condition, Report

_GAPS = 10
"""A spell is over after this many of its own usual gaps, so rare violations are one spell too."""


class GateBreach(RuleEpisode):
    violations: int
    counted_to: float
    last_violation: float

    def described(self, seen: Distribution, now: float) -> Alert:
        return Alert.about(
            self.series,
            "gate",
            self.since,
            now,
            summary=summary.of_gate(self.series, seen, self.since),
            measured_in=ALL,
            threshold=seen.metric.gate_at,
            now=Level.of(seen, seen.violations / seen.n),
        )

    def is_absent(self, scan: Scan, start: float, end: float) -> bool:
        spans = (self.since, start), (start, end)
        before, after = (scan.history.of(self.subject, *span) for span in spans)
        is_long = _violations(before) * events_in(after) > _GAPS * events_in(before)
        return is_long and not _violations(after)

    def follow(self, scan: Scan) -> Report | None:
        config, now = scan.config, scan.now
        if fresh := _violations(scan.history.of(self.subject, self.counted_to, now)):
            self.violations, self.last_violation = self.violations + fresh, now
        self.counted_to = max(now, self.counted_to)
        window = scan.history.of(self.subject, now - config.window, now)
        if not _violations(window):
            gap = (self.last_violation - self.since + config.window) / self.violations
            if now - self.last_violation >= min(max(_GAPS * gap, config.window), config.reference):
                return Cleared(self.key, "No answer has broken the gate for a while.")
        elif now >= self.sent + config.window:
            seen = window[ALL]
            bad = Proportion(seen.violations, seen.n, seen.design_effect)
            worse = self.gets_much_worse(bad, now, config.window)
            return Condition(self.key, self.described(seen, now), worse)
        return None


def new_gate_breaches(
    scan: Scan, earliest: float, known: list[GateBreach], guarded: Collection[str]
) -> Iterator[Condition]:
    """Adds them to `known`. `guarded` names the variants whose gates a rollout answers for."""
    history, now = scan.history, scan.now
    for subject in history.between(earliest, now):
        start = max(earliest, scan.references.marks_of(subject).mended)
        slices = history.of(subject, start, now)
        if not _violations(slices) or any(b.answers_for(subject, scan) for b in known):
            continue
        # The read below covers every variant, so one for each reverted canary would be quadratic.
        joined = [variant for variant, line in scan.lines.members.items() if line == subject[0]]
        if all(variant in guarded for variant in (subject[0], *joined)):
            continue
        own = {v: _violations(seen) for v, seen in history.by_variant(subject, start, now).items()}
        if not (culprits := [v for v in own if own[v] and v not in guarded]):
            continue
        since = history.first_tick(subject, start, now, _violations)
        breach = GateBreach(
            line=subject[0],
            series=Series(max(culprits, key=own.__getitem__), ALL, subject[1]),
            since=since,
            sent=now,
            violations=_violations(slices),
            counted_to=now,
            last_violation=now,
        )
        alert = breach.described((history.of(subject, since, now) or slices)[ALL], now)
        yield breach.opened(alert, known)


def _violations(slices: Slices) -> int:
    return slices[ALL].violations if ALL in slices else 0
