"""What a span is compared with. Of a list of providers, the first to offer a reference wins."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.monitor.drift.cause import families
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.cycles import DAYS, Cycles, at_mix
from antimode.monitor.drift.detector import DriftTest
from antimode.monitor.drift.history import DAY, HOUR, WEEK, History, pooled
from antimode.monitor.drift.reference import (
    References,
    Slices,
    StoredDistribution,
    Subject,
    events_in,
)
from antimode.monitor.lines import Lines, overlaps
from antimode.stats.shape import MIN_EVENTS

TRAILING, SAME_HOURS, ANCHOR = "trailing", "the same hours of earlier days", "an earlier day"
BESIDE = "the variants beside it"
_Level = tuple[Mapping[str, StoredDistribution], float]
_SAME_USERS = 0.9
"""A newcomer serves an elder's users if this share of its requests is in the elder's slices."""
_SURELY_TAKEN = 5.0
"""A log likelihood ratio, which requests that came on top reach in under 1% of cases."""
_PROBABLY_ADDED = -2.0
"""A log likelihood ratio. Below it, the request rates outweigh like slices."""


class TimeSpan(NamedTuple):
    subject: Subject
    start: float
    end: float
    current: Slices


class Reference(NamedTuple):
    slices: Slices
    source: str
    day: tuple[float, float] | None = None
    """For a creep: the earlier day that it is compared with."""


@dataclass(frozen=True)
class Past:
    """All that a look knows of what came before `now`."""

    config: DriftConfig
    history: History
    references: References
    now: float
    lines: Lines
    newcomers: Collection[str]
    """The new lines that are compared with their elders. A rollout's canary is not."""
    levels: Mapping[Subject, _Level] = field(default_factory=dict, kw_only=True)
    """Where an alert fires, only a further fall is news: its level, and when that began."""

    def reference(self, span: TimeSpan, providers: "Providers") -> Reference:
        offers = (provider(self, span) for provider in providers)
        return next(filter(None, offers), Reference({}, ""))

    def cycles(
        self, subject: Subject, start: float, end: float, before: float = math.inf
    ) -> Cycles:
        marks = self.references.marks_of(subject)
        return Cycles(self.history, self.config, subject, start, end, marks, before)

    def news_since(self, subject: Subject) -> float:
        """The time from which events are news. Earlier ones already had their alert."""
        level = self.levels.get(subject)
        return level[1] if level else self.references.marks_of(subject).cleared

    def trailing(self, span: TimeSpan) -> Slices:
        before = min(span.start, self.now - self.config.window)
        return self.history.trailing(before).get(span.subject, {})


def _level(past: Past, span: TimeSpan) -> Reference | None:
    if (level := past.levels.get(span.subject)) is None:
        return None
    slices = {name: kept.restore(span.current[ALL].metric) for name, kept in level[0].items()}
    return Reference(slices, past.reference(span, USUAL).source)


def _pinned(past: Past, span: TimeSpan) -> Reference | None:
    """A slice that the pinned period lacks still has a trailing reference."""
    if past.references.is_pinned(span.subject) and (held := _held(past, span)):
        return held._replace(slices=past.trailing(span) | held.slices)
    return None


def _held(past: Past, span: TimeSpan) -> Reference | None:
    if (hold := past.references.get(span.subject)) is None:
        return None
    slices = hold.restore(span.current[ALL].metric)
    return Reference(past.history.narrowed(span.subject, slices), hold.source)


def _before_the_silence(past: Past, span: TimeSpan) -> Reference | None:
    metric, hold = span.current[ALL].metric, past.references.dormant_for(span.subject)
    if hold and hold.fingerprint == metric.fingerprint and hold.outweighs(past.trailing(span)):
        return Reference(hold.restore(metric), hold.source)
    return None


def _elders(past: Past, span: TimeSpan) -> Reference | None:
    """The worst of the older lines whose users a newcomer serves, if it is worse than they are.

    Any other newcomer may do other work with other scores, so only its gross errors count.
    """
    (line, metric), now = span.subject, span.current[ALL]
    elders = past.lines.newcomers[line] if line in past.newcomers else {}
    usual = {elder: past.trailing(span._replace(subject=(elder, metric))) for elder in elders}
    usual = {elder: seen for elder, seen in usual.items() if events_in(seen)}
    peers = [elder for elder in usual if _shares_users(span.current, usual[elder], elders[elder])]
    config = past.config if peers and now.metric.kind != "amount" else past.config.gross
    peers = peers or [elder for elder in usual if metric == "errors"]

    def fall(before: Slices) -> float:
        return DriftTest(now, at_mix(before, span.current, ALL), config).mean_size

    # What befalls its elders at the same time is not the newcomer's doing.
    beside = [past.history.of((elder, metric), span.start, span.end) for elder in peers]
    known = [seen for seen in (*map(usual.__getitem__, peers), *beside) if events_in(seen)]
    if min(map(fall, known), default=0) < 1:
        return None
    worst = min((usual[elder] for elder in peers), key=fall)
    mixed = {name: at_mix(worst, span.current, name) for name in worst}
    return Reference(mixed, BESIDE)


def _shares_users(new: Slices, old: Slices, taken: float) -> bool:
    """Its request rate or its slices must show it. That nothing speaks against it is not enough."""
    # An attribute with a single value, such as an environment's name, does not tell.
    tells = any(len(names) > 1 for names in families(old).values())
    is_alike = tells and min(overlaps(new, old), default=0) >= _SAME_USERS
    return taken >= (_PROBABLY_ADDED if is_alike else _SURELY_TAKEN)


def _trailing(past: Past, span: TimeSpan) -> Reference:
    config, slices = past.config, past.trailing(span)
    if events_in(slices) >= max(2 * span.current[ALL].n, MIN_EVENTS):
        return Reference(slices, TRAILING)
    # A young line needs all of its history, up to the last whole step before the span.
    end = span.start - span.start % config.step
    start = (end - config.reference) // config.period * config.period
    return Reference(past.history.between(start, end).get(span.subject, {}), TRAILING)


def _same_hours(past: Past, span: TimeSpan) -> Reference | None:
    """A fall in the best hours of the day may still beat the day's average."""
    subject, accepted = span.subject, past.references.marks_of(span.subject).accepted
    is_new_level = accepted and span.start < accepted.since + (DAYS + 1) * DAY
    if past.references.get(subject) or is_new_level:
        return None
    days = [past.history.between(*day) for day in past.cycles(*span[:3]).days()]
    return Reference(pooled([day.get(subject, {}) for day in days]), SAME_HOURS)


def _anchor(past: Past, span: TimeSpan) -> Reference | None:
    """The same day a week ago, or the first day there is. A whole day holds a whole cycle."""
    accepted = past.references.marks_of(span.subject).accepted
    floor = math.ceil(accepted.since / HOUR) * HOUR if accepted else -math.inf
    first = max(span.start - WEEK, past.history.began(span.subject), floor)
    if first + DAY > span.start:
        return None
    slices = past.history.between(first, first + DAY).get(span.subject, {})
    is_ample = ALL in slices and 4 * slices[ALL].n >= span.current[ALL].n
    return Reference(slices, ANCHOR, (first, first + DAY)) if is_ample else None


Providers = tuple[Callable[[Past, TimeSpan], Reference | None], ...]
USUAL: Providers = (_pinned, _held, _before_the_silence, _elders, _trailing)
FOR_A_FALL: Providers = (_level, *USUAL)
FOR_THE_BEST_HOURS: Providers = (_same_hours,)
FOR_A_CREEP: Providers = (_level, _pinned, _anchor)
