"""One variant's distributions, overall and by slice."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, field_serializer

from antimode.config import Config
from antimode.errors import InputError
from antimode.events.slices import ALL
from antimode.monitor.alert import Alert
from antimode.monitor.distribution import OPERATIONAL, Distribution, Metric, Series
from antimode.monitor.profile import ProfileRow, notes_on, profile_row
from antimode.runtime.service import Service
from antimode.schema import format_duration, moment, seconds_of, suggest
from antimode.state.counts.windows import EVERY_VARIANT, Period
from antimode.web.page.words import stamp

SLICES_A_PAGE = 12
_WINDOWS = ["15m", "1h", "6h", "24h", "7d"]
_PERIODS = 60
_LEAST_BEFORE = timedelta(minutes=30)

Rows = Mapping[Series, ProfileRow]


class Choice(BaseModel):
    """The address of a view. What it leaves out has a default."""

    metric: str | None = None
    variant: str | None = None
    window: str | None = Field(default=None, max_length=20)
    start: AwareDatetime | None = None
    """Where no window is given. Without an `end`, up to now."""
    end: AwareDatetime | None = None
    slice: str = ALL
    page: int = Field(default=1, ge=1)

    @field_serializer("start", "end", when_used="unless-none")
    def _stamped(self, time: datetime) -> str:
        return stamp(time)


def windows_for(config: Config) -> list[str]:
    """The default comes first."""
    short = config.drift.window < 600
    return ["5m", *_WINDOWS] if short else ["1h", *[name for name in _WINDOWS if name != "1h"]]


def worst_first(means: Iterable[tuple[str, float | None]], metric: Metric) -> list[str]:
    """Names of slices. One in which nothing could be scored comes before all others."""
    sign = -1 if metric.lower_is_better else 1
    ranked = [(-math.inf if mean is None else sign * mean, name) for name, mean in means]
    return [name for _, name in sorted(ranked) if name != ALL]


@dataclass
class Panel:
    """What the live view and the file have in common."""

    variant: str
    metric: str
    slice: str
    slices: list[str]
    rows: Rows

    def row(self, slice: str, metric: str | None = None) -> ProfileRow | None:
        return self.rows.get(Series(self.variant, slice, metric or self.metric))

    def beside(self, slice: str) -> list[ProfileRow]:
        """Latency, cost, escalation and errors, where they are reported."""
        rows = (self.row(slice, m.name) for m in OPERATIONAL if m.name != self.metric)
        return [row for row in rows if row and row.n]


class Switch(NamedTuple):
    """A deploy, a promotion or a rollback."""

    time: datetime
    variant: str
    sentence: str


@dataclass
class LiveView:
    choice: Choice
    variants: list[str]
    all_slices: list[str]
    pages: int
    panel: Panel
    total: Distribution | None
    periods: list[Period]
    since: datetime
    """Where the counts really begin."""
    notes: list[str]
    counted_under: str | None
    switches: list[Switch]


def live_view(service: Service, asked: Choice) -> LiveView:
    config, now = service.config, service.store.now()
    metrics = {metric.name: metric for metric in config.metrics}
    name = asked.metric or next(iter(metrics))
    if name not in metrics:
        raise InputError(f"unknown metric '{name}'; {suggest(name, metrics)}")
    if asked.start and not asked.window:
        start, end = asked.start.timestamp(), min(asked.end.timestamp() if asked.end else now, now)
        if start > end:
            raise InputError("start: it must come before the end, and before now")
    else:
        window = asked.window or windows_for(config)[0]
        asked = asked.model_copy(update={"window": window, "start": None, "end": None})
        start, end = now - seconds_of(window, "window"), now
    overall = service.windows.read(start, end, now, slice=ALL, metric="errors")
    variants = [series.variant for series in sorted(overall, key=lambda s: -overall[s].n)]
    variant = asked.variant or next(iter(variants), "")

    seen = service.windows.read(start, end, now, variant=variant)
    means = [(series.slice, d.mean) for series, d in seen.items() if series.metric == name]
    ranked = worst_first(means, metrics[name])
    pages = max(math.ceil(len(ranked) / SLICES_A_PAGE), 1)
    page = min(asked.page, pages)
    on_page = ranked[(page - 1) * SLICES_A_PAGE : page * SLICES_A_PAGE]
    # Finding a shape takes a while, so only the slices in view get a row.
    slices, names = {*on_page, asked.slice}, {name, *(metric.name for metric in OPERATIONAL)}
    rows = {
        s: profile_row(s, d) for s, d in seen.items() if s.slice in slices and s.metric in names
    }

    series = Series(variant, asked.slice, name)
    first, last = service.windows.span(start, end, now)
    notes = notes_on(end - start, min(last, now) - first, None, None)
    if first >= last:
        kept = format_duration(service.windows.retention)
        first, notes = round(start), [f"Counts are kept for {kept}, so none of that time are left."]
    return LiveView(
        asked.model_copy(update={"metric": name, "variant": variant, "page": page}),
        sorted(variants) + [EVERY_VARIANT] * (len(variants) > 1),
        sorted(ranked),
        pages,
        Panel(variant, name, asked.slice, on_page, rows),
        seen.get(series),
        service.windows.over_time(series, start, now, _PERIODS, end),
        moment(first),
        notes,
        service.windows.counted_under(asked.slice),
        [switch for switch in _switches(service) if first <= switch.time.timestamp() <= last],
    )


def _switches(service: Service) -> list[Switch]:
    """Oldest first. Traffic that moves because of a rollout is put down to that rollout."""
    told = []
    for rollout in service.rollouts.attempts():
        spec = rollout.spec
        verbs = {"promote": ("promoted", spec.canary), "rollback": ("went back to", spec.baseline)}
        for entry in (entry for entry in rollout.trail if entry.action in verbs):
            verb, variant = verbs[entry.action]
            told.append(Switch(entry.time, variant, f"The rollout {spec.name} {verb} {variant}"))
    window = timedelta(seconds=service.config.drift.window)
    seen = [
        Switch(deploy.time, deploy.variant, f"{deploy.variant} took over from {deploy.previous}")
        for deploy in service.alerts.deploys()
        if not any(s.variant == deploy.variant and abs(s.time - deploy.time) < window for s in told)
    ]
    return sorted(told + seen)


def file_panels(profile_rows: Sequence[ProfileRow], config: Config) -> dict[str, list[Panel]]:
    """By metric and variant. Only criteria get slices, which have the other metrics beside them."""
    rows = {Series(row.variant, row.slice, row.metric): row for row in profile_rows}
    panels: dict[str, list[Panel]] = {}
    for metric in config.metrics:
        of_metric = (row for row in profile_rows if row.metric == metric.name)
        for variant, own in groupby(of_metric, lambda row: row.variant):
            means = {row.slice: row.mean for row in own}
            if metric.kind == "score" or (metric.kind == "amount" and means[ALL] is not None):
                slices = worst_first(means.items(), metric) if metric.kind == "score" else []
                panel = Panel(variant, metric.name, ALL, slices, rows)
                panels.setdefault(metric.name, []).append(panel)
    return panels


def around(alert: Alert) -> dict[str, str]:
    """The address of an alert's series, with as long again before it to compare with."""
    began, end = alert.since or alert.time, alert.resolved_at
    start = began - max((end or alert.time) - began, _LEAST_BEFORE)
    metric = alert.metric.partition(".")[0] if alert.metric else "errors"
    variant = EVERY_VARIANT if alert.previous_variant or alert.later_variants else alert.variant
    choice = Choice(metric=metric, variant=variant, slice=alert.slice, start=start, end=end)
    return choice.model_dump(exclude_none=True, exclude={"page"})
