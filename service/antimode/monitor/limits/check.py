"""Whether a metric is significantly past its limit. It needs no history."""

from collections.abc import Collection, Iterator

import numpy as np

from antimode.events.slices import ALL
from antimode.monitor import summary
from antimode.monitor.alert import MAX_ALSO_IN, Alert, Level
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.cause import family, without
from antimode.monitor.drift.detector import Proportion, tally
from antimode.monitor.drift.providers import TimeSpan
from antimode.monitor.drift.reference import Subject
from antimode.monitor.drift.scan import Scan
from antimode.monitor.episode import RuleEpisode
from antimode.monitor.lifecycle import Cleared, Condition, Report
from antimode.monitor.limits.config import Limit
from antimode.stats.arrays import Floats
from antimode.stats.means import mean_z

_FEWEST = 10
"""Independent events, however bad they are, so that three requests at night page nobody."""
_UNMET, _FEWEST_UNMET = "unmet: ", 300
"""The start of such an alert's key, and the requests after which a slice of 2% would have come."""
_WITHIN_Z = 2.5
"""An alert ends on less evidence than it begins with, or it would outlast its cause by hours."""


class LimitBreach(RuleEpisode):
    limit: str
    """Its name, and the slice that it is written for."""
    covers: list[str]
    """The slices that were past the limit together."""

    @property
    def subject(self) -> Subject:
        return (self.line, self.limit)

    def described(self, limit: Limit, seen: Distribution, now: float) -> Alert:
        bad, others = _bad(limit, seen), [n for n in self.covers if n != self.series.slice]
        return Alert.about(
            self.series,
            "limit",
            self.since,
            now,
            limit=limit.name,
            summary=summary.of_limit(self.series, seen, limit, self.since, others),
            cause=None if self.series.slice == ALL else "slice_worse",
            also_in=others[:MAX_ALSO_IN],
            measured_in=self.series.slice,
            threshold=0.5 if seen.metric.kind == "rate" else limit.value,
            now=Level.of(seen, bad.share),
        )

    def is_absent(self, scan: Scan, start: float, end: float) -> bool:
        slices = scan.history.of((self.line, self.series.metric), start, end)
        limit = scan.limits.get(self.limit)
        return limit is not None and _is_within(limit, slices.get(self.series.slice))

    def follow(self, scan: Scan) -> Report | None:
        """The shortest span that shows the metric to be on one side of the limit decides."""
        config, now, name = scan.config, scan.now, self.series.slice
        if (limit := scan.limits.get(self.limit)) is None:
            return Cleared(self.key, "The limit was removed.")
        if not scan.traffic.has(self.line, name):
            return Cleared(self.key, "Its traffic has ended.")
        for length in (config.window, *config.long_spans, config.reference):
            start = max(now - length, self.since)
            slices = scan.history.of((self.line, limit.metric.name), start, now)
            if not (seen := slices.get(name)) or not seen.n:
                continue
            if _z(limit, seen) >= _WITHIN_Z:
                is_window = length == config.window
                worse = is_window and self.gets_much_worse(_bad(limit, seen), now, length)
                self.covers = [n for n in self.covers if not _is_within(limit, slices.get(n))]
                if now >= self.sent + config.step or worse:
                    return Condition(self.key, self.described(limit, seen, now), worse)
                break
            if _is_within(limit, seen) or (now - start >= config.reference and not _z(limit, seen)):
                return Cleared(self.key, "Back within the limit.")
        return None


def new_limit_breaches(
    scan: Scan, known: list[LimitBreach], guarded: Collection[str], quick: bool
) -> Iterator[Condition]:
    """Adds them to `known`. A `guarded` line is a canary, which its rollout answers for."""
    config, now, limits = scan.config, scan.now, scan.limits.values()
    spans = [(now - length, now) for length in config.short_spans[1 : 2 if quick else None]]
    spans += [(now - config.window, now)] * (not quick)
    if not quick and scan.history.turned("limits", config.period):
        end = now - now % config.period
        spans += [(end - length, end) for length in (*config.long_spans, config.reference)]
    for start, end in spans if limits else ():
        for subject, current in scan.history.between(start, end).items():
            span = TimeSpan(subject, start, end, current)
            own = [limit for limit in limits if limit.metric.name == subject[1]]
            for limit in own if subject[0] not in guarded and not scan.awaits_scores(span) else ():
                kin = [other for other in own if other.name == limit.name]
                unclaimed = (n for n in current if not any(other.names(n) for other in kin))
                names = [*(filter(limit.names, current) if limit.slice else unclaimed)]
                if slices := _past(scan, limit, span, names, known):
                    yield _start(scan, limit, span, slices, known)


def unmet_limits(scan: Scan, raised: Collection[str], is_due: bool) -> Iterator[Report]:
    """A limit that no kept event falls under can never be broken, as after a typing error."""
    config, keys = scan.config, {_UNMET + key: limit for key, limit in scan.limits.items()}
    for key in (key for key in raised if key.startswith(_UNMET)):
        if key not in keys:
            yield Cleared(key, "The limit was removed.")
        elif _is_met(keys[key], _measured(scan, keys[key].metric.name, config.window)):
            yield Cleared(key, "Events fall under the limit now.")
    kept = scan.history.counts.retention
    for key in sorted(keys.keys() - {*raised}) if is_due else ():
        limit, reaches = keys[key], (config.window, config.reference, kept)
        if any(_is_met(limit, _measured(scan, limit.metric.name, reach)) for reach in reaches):
            continue
        # A request that failed has nothing to measure.
        answers = {
            line: round(slices[ALL].counts[0])
            for line, slices in scan.history.by_line("errors", scan.now - kept, scan.now).items()
        }
        if (total := sum(answers.values())) >= _FEWEST_UNMET:
            variant = scan.lines.head(max(answers, key=answers.__getitem__))
            text = summary.of_unmet_limit(limit, total, _measured(scan, limit.metric.name, kept))
            series, now = Series(variant, limit.slice or ALL, ""), scan.now
            alert = Alert.about(
                series, "no_data", now, now, metric=None, limit=limit.name, summary=text
            )
            yield Condition(key, alert)


def _measured(scan: Scan, metric: str, seconds: float) -> set[str]:
    """The slices in which any line has had a value lately."""
    lines = scan.history.by_line(metric, scan.now - seconds, scan.now)
    return {name for slices in lines.values() for name, seen in slices.items() if seen.n}


def _is_met(limit: Limit, measured: Collection[str]) -> bool:
    return any(map(limit.names, measured)) if limit.slice else bool(measured)


def _past(
    scan: Scan, limit: Limit, span: TimeSpan, names: list[str], known: list[LimitBreach]
) -> list[str]:
    """The slices that are newly past the limit, worst first, or else all traffic alone."""
    subject, current = (span.subject[0], limit.key), span.current
    told = [name for b in known if b.answers_for(subject, scan) for name in b.covers]
    if ALL in told or span.start < scan.references.marks_of(subject).cleared:
        return []
    past = {name: z for name in names if (z := _z(limit, current[name])) >= scan.threshold}
    if past and span.end - span.start > scan.config.window:
        window = scan.history.of(span.subject, scan.now - scan.config.window, scan.now)
        # Nobody is paged for a breach that is already over, or whose traffic has stopped.
        past = {n: z for n, z in past.items() if window and not _is_within(limit, window.get(n))}
    ranked = sorted(past.keys() - {ALL}, key=lambda name: (-past[name], name))
    blamed = [
        name for name in dict.fromkeys(told + ranked) if family(name) == family((told + ranked)[0])
    ]
    if ALL in past:
        rest = without(current, blamed)
        # A failure of all traffic shows first in its largest slices, while the rest has few events.
        if not blamed or not rest.n or _z(limit, rest, fewest=1) > (_WITHIN_Z if told else 0):
            return [ALL]
    # A slice of another attribute overlaps those that are blamed, so it must stand out by itself.
    whole = _bad(limit, current[ALL])
    apart = [n for n in ranked if _bad(limit, current[n]).z_over(whole) >= scan.threshold]
    return [n for n in ranked if n not in told and (n in blamed or n in apart)]


def _start(
    scan: Scan, limit: Limit, span: TimeSpan, slices: list[str], known: list[LimitBreach]
) -> Condition:
    name = slices[0]
    since = scan.onset(span, lambda seen: _z(limit, seen[name]) if name in seen else 0.0)
    # A limit has no usual level, so a variant with half of the bad share counts as clear.
    variant, since, *_ = scan.origin(
        span.subject,
        since,
        lambda seen: _bad(limit, seen[name]) if name in seen else Proportion(),
        _bad(limit, span.current[name]).share / 2,
    )
    breach = LimitBreach(
        line=span.subject[0],
        series=Series(variant, name, limit.metric.name),
        since=since,
        sent=scan.now,
        limit=limit.key,
        covers=slices,
    )
    return breach.opened(breach.described(limit, span.current[name], scan.now), known)


def _bad(limit: Limit, seen: Distribution) -> Proportion:
    """The events whose own value is past the limit. Those in the limit's own cell are not."""
    metric = seen.metric
    (cell,) = metric.grid.cells(np.array([0.0 if metric.kind == "rate" else limit.value]))
    return tally(seen, metric.grid.size - 1 - cell if metric.lower_is_better else cell)


def _harms(limit: Limit, seen: Distribution) -> tuple[Floats, Floats, float, tuple[float, float]]:
    """The values, their counts, the limit and the range, turned so that more is worse."""
    if limit.quantile is not None:
        bad, total, _ = _bad(limit, seen)
        return np.arange(2.0), np.array([total - bad, bad]), 1 - limit.quantile, (0, 1)
    values, sign = seen.metric.grid.values(), 1 if seen.metric.lower_is_better else -1
    low, high = sorted(sign * values[[0, -1]])
    if seen.metric.kind == "amount":
        high = max(values[seen.counts > 0].max(), 2 * limit.value)
    # The mean is exact and the cells are not, and many events would make their rounding count.
    values = values + (seen.mean or 0.0) - seen.counts @ values / seen.n
    return sign * values, seen.counts, sign * limit.value, (low, high)


def _z(limit: Limit, seen: Distribution, fewest: int = _FEWEST) -> float:
    if not seen.n or seen.n < fewest * seen.design_effect:
        return 0.0
    values, counts, bound, (least, _) = _harms(limit, seen)
    return mean_z(values, counts / seen.design_effect, bound + 1e-9 * abs(bound), least)


def _is_within(limit: Limit, seen: Distribution | None) -> bool:
    if seen is None or not seen.n:
        return False
    values, counts, bound, (_, most) = _harms(limit, seen)
    return mean_z(-values, counts / seen.design_effect, -bound, -most) >= _WITHIN_Z
