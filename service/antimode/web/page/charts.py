"""Charts as marks that `chart.html` draws in SVG, so they need no script and they print.

Places are percentages of the plot: `x` from the left, and `y` from the bottom.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from antimode.guard.decision import Check, Snapshot
from antimode.guard.report.wording import amount
from antimode.monitor.distribution import Distribution
from antimode.monitor.profile import ProfileRow, histogram_of
from antimode.schema import moment
from antimode.state.counts.windows import Period
from antimode.stats.figures import figure
from antimode.stats.histogram import Histogram
from antimode.web.page.distributions import Switch
from antimode.web.page.words import is_rate, measure, number, percent

_MODES_LABELLED = 3
_ROUND_DIGITS = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)]
_ROUND_SECONDS = [1, 5, 15, 60, 300, 900, 1800, *[3600 * h for h in (1, 2, 3, 6, 12, 24, 48, 168)]]
_WIDE, _NARROW = 0.9, 0.44
_NAME_WIDTH = 22
_T = TypeVar("_T")


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    kind: str
    title: str
    holds: dict[str, float]
    """Its `low` and `below`. The bars at the ends also hold what lies beyond them."""


class AxisMark(NamedTuple):
    at: float
    text: str


class Point(NamedTuple):
    x: float
    y: float
    text: str


class Shade(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    strength: float


@dataclass
class Chart:
    x_ticks: list[AxisMark]
    y_ticks: list[AxisMark] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    shades: list[Shade] = field(default_factory=list)
    paths: dict[str, str] = field(default_factory=dict)
    """An SVG path for each style of line or area."""
    dots: list[Point] = field(default_factory=list)
    notes: list[Point] = field(default_factory=list)
    upright: AxisMark | None = None
    """A dashed line from bottom to top, as `level` is from side to side."""
    level: AxisMark | None = None
    changes: list[AxisMark] = field(default_factory=list)
    """The moments at which traffic went to another variant."""


class _Scale(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low or 1), 2)

    def ticks(self, text: Callable[[float], str], most: int = 4) -> list[AxisMark]:
        """At round values."""
        rough = (self.high - self.low or 1) / most
        power = 10.0 ** math.floor(math.log10(rough))
        return self.every(next(d * power for d in (1, 2, 5, 10) if d * power >= rough), text)

    def every(self, step: float, text: Callable[[float], str]) -> list[AxisMark]:
        steps = range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        return [AxisMark(self.at(n * step), text(n * step)) for n in steps]


class _Bins:
    """Bars are equally wide, whether their edges are even, geometric, or begin with a zero."""

    def __init__(self, metric: str, edges: list[float], two_valued: bool = False) -> None:
        self._edges, self._geometric = edges, metric in ("latency_ms", "cost")
        self._two_valued = two_valued or is_rate(metric)
        self._names = [" to ".join(map(number, ends)) for ends in pairwise(edges)]
        if self._two_valued:
            ends = [number(edges[0]), number(edges[-1])]
            self._names = ["no", "yes"] if is_rate(metric) else ends
        self.width = 100 / len(self._names)

    def shares(self, histogram: Histogram) -> list[float]:
        return [count / max(sum(histogram.counts), 1) for count in self._kept(histogram.counts)]

    def _kept(self, by_bar: list[_T]) -> list[_T]:
        return [by_bar[0], by_bar[-1]] if self._two_valued else by_bar

    def at(self, value: float) -> float:
        places = np.linspace(*(25, 75) if self._two_valued else (0, 100), len(self._edges))
        return round(float(np.interp(value, self._edges, places)), 2)

    def ticks(self, most: int = 5) -> list[AxisMark]:
        if self._two_valued:
            return [AxisMark(25, self._names[0]), AxisMark(75, self._names[1])]
        values = self._round_values(most) or self._edges[:: max(len(self._names) // (most - 1), 1)]
        return [AxisMark(self.at(value), number(value)) for value in values]

    def _round_values(self, most: int) -> list[float]:
        low, high = self._edges[0] or self._edges[1], self._edges[-1]
        for digits in _ROUND_DIGITS if self._geometric else ():
            values = [v for p in range(-9, 9) for d in digits if low <= (v := d * 10.0**p) <= high]
            if 2 <= len(values) <= most:
                return values
        return []

    def bars(
        self, histogram: Histogram, heights: _Scale, kind: str, fill: float, exact: bool = True
    ) -> list[Bar]:
        """Any bar with something in it is visible, however small."""
        width = round(self.width * fill / (1 + self._two_valued), 2)
        ranges = self._kept(list(pairwise([None, *self._edges[1:-1], None])))
        each = zip(self._names, self._kept(histogram.counts), self.shares(histogram), strict=True)
        return [
            Bar(
                round((place + 0.5) * self.width - width / 2, 2),
                width,
                max(heights.at(share), 1),
                kind,
                f"{name}: {'' if exact else 'about '}{count:,} ({percent(share)})",
                {
                    k: v
                    for k, v in zip(("low", "below"), ranges[place], strict=True)
                    if v is not None
                },
            )
            for place, (name, count, share) in enumerate(each)
            if count
        ]


def histogram(row: ProfileRow, small: bool = False) -> Chart:
    """With its mean, and its modes where it has several."""
    bins = _Bins(row.metric, row.histogram.edges, row.shape == "binary")
    modes = row.modes if row.shape == "bimodal" and not small else []
    heights = _Scale(0, max(bins.shares(row.histogram)) * (1.25 if modes else 1.02))
    chart = Chart(bins.ticks(3 if small else 5), bars=bins.bars(row.histogram, heights, "", _WIDE))
    if not small:
        chart.y_ticks = [tick for tick in heights.ticks(percent) if tick.at <= heights.at(1)]
    if row.mean is not None and not is_rate(row.metric):
        text = "" if small else f"mean {measure(row.mean, row.metric)}"
        chart.upright = AxisMark(bins.at(row.mean), text)
    for mode in sorted(modes, key=lambda mode: -mode.share)[:_MODES_LABELLED]:
        at = bins.at(mode.center)
        height = max((bar.height for bar in chart.bars if abs(bar.x - at) < 20), default=0)
        text = f"{percent(mode.share)} near {figure(mode.center, 2)}"
        chart.notes.append(Point(at, height, text))
    return chart


def overlay(
    metric: str, before: Histogram, after: Histogram, threshold: float | None, exact: bool
) -> Chart:
    """As shares, since the two may differ in size. Width tells them apart without colour."""
    bins = _Bins(metric, before.edges)
    heights = _Scale(0, 1.02 * max(*bins.shares(before), *bins.shares(after)))
    chart = Chart(bins.ticks(), heights.ticks(percent))
    chart.bars = bins.bars(before, heights, "before", _WIDE, exact)
    chart.bars += bins.bars(after, heights, "after", _NARROW, exact)
    if threshold is not None and not is_rate(metric):
        chart.upright = AxisMark(bins.at(threshold), f"threshold {measure(threshold, metric)}")
    return chart


def intervals_of(check: Check, history: Sequence[Snapshot]) -> dict[int, tuple[float, float]]:
    """By the number of canary units, which begins anew after a shadow step."""
    found: dict[int, tuple[float, float]] = {}
    for look in history:
        if interval := look.intervals.get(check.metric, {}).get(check.slice):
            found = found if look.canary_units >= max(found, default=0) else {}
            found[look.canary_units] = interval
    return found


def narrowing(check: Check, history: Sequence[Snapshot]) -> Chart:
    intervals, tolerance = intervals_of(check, history), check.tolerance or 0.0
    units, (lows, highs) = list(intervals), zip(*intervals.values(), strict=True)
    # The first intervals span the whole scale, and would flatten the part that decides.
    bottom, top = min(lows[-1], tolerance, 0), max(highs[-1], tolerance, 0)
    room = 0.75 * (top - bottom) or 1
    x = _Scale(units[0], units[-1])
    y = _Scale(
        max(bottom - room, min(*lows, bottom) - room / 5),
        min(top + room, max(*highs, top) + room / 5),
    )
    outline = [*zip(units, lows, strict=True), *zip(units[::-1], highs[::-1], strict=True)]
    return Chart(
        [tick for tick in x.ticks("{:,.10g}".format) if "." not in tick.text],
        y.ticks(lambda value: amount(check.metric, value, "+").split()[0] if value else "0"),
        paths={
            "band": _path([(x.at(n), y.at(end)) for n, end in outline]) + "Z",
            "zero": _path([(0, y.at(0)), (100, y.at(0))]),
        },
        level=AxisMark(y.at(tolerance), "tolerance"),
    )


def _path(points: Sequence[tuple[float, float] | None]) -> str:
    """None is a gap."""
    steps = pairwise([None, *points])
    return "".join(f"{'L' if last else 'M'}{p[0]} {100 - p[1]:.2f}" for last, p in steps if p)


def _over_time(
    periods: Sequence[Period], values: list[float | None], place: Callable[[float], float], of: str
) -> Chart:
    times = _Scale(periods[0].start, periods[-1].end)
    step = next((s for s in _ROUND_SECONDS if 4 * s >= times.high - times.low), 30 * 86400)
    form = "%b %d" if step >= 86400 else "%H:%M" if step >= 60 else "%H:%M:%S"
    chart = Chart(times.every(step, lambda time: f"{moment(time):{form}}"))
    line: list[tuple[float, float] | None] = []
    for (start, end, _), value in zip(periods, values, strict=True):
        line.append(None)
        if value is not None:
            line[-1] = at = times.at((start + end) / 2), place(value)
            chart.dots.append(Point(*at, f"{moment(start):%b %d %H:%M}: {measure(value, of)}"))
    chart.paths["mean"] = _path(line)
    return chart


def _shares_over_time(periods: Sequence[Period], shares: list[float | None]) -> Chart:
    heights = _Scale(0, max(0.01, *(share or 0 for share in shares)))
    chart = _over_time(periods, shares, heights.at, "errors")
    chart.y_ticks = heights.ticks(percent)
    return chart


def with_changes(chart: Chart, periods: Sequence[Period], changes: Sequence[Switch]) -> Chart:
    """A name is left out where it would run into the one before."""
    times, named = _Scale(periods[0].start, periods[-1].end), -math.inf
    for change in changes:
        if 0 <= (at := times.at(change.time.timestamp())) <= 100:
            has_room = at - named >= _NAME_WIDTH
            chart.changes.append(AxisMark(at, change.variant[:12] * has_room))
            named = at if has_room else named
    return chart


def unscored(periods: Sequence[Period]) -> Chart:
    seen = [period.seen for period in periods]
    shares = [d.missing / (d.n + d.missing) if d and d.n + d.missing else None for d in seen]
    return _shares_over_time(periods, shares)


def heatmap(periods: Sequence[Period], total: Distribution, row: ProfileRow) -> Chart:
    """Each period's shares, on the bars of `total`, under its mean. A rate is its mean alone."""
    means = [period.seen.mean if period.seen else None for period in periods]
    if total.metric.kind == "rate":
        return _shares_over_time(periods, means)
    bins = _Bins(row.metric, row.histogram.edges, row.shape == "binary")
    chart, width = _over_time(periods, means, bins.at, row.metric), 100 / len(periods)
    chart.y_ticks = bins.ticks()
    # By the root of the share, so that a small mode shows beside a large one.
    roots = {
        (column, place): math.sqrt(share)
        for column, (_, _, seen) in enumerate(periods)
        if seen
        for place, share in enumerate(bins.shares(histogram_of(seen, total.counts)))
        if share
    }
    darkest = max(roots.values(), default=1)
    for (column, place), root in roots.items():
        shade = column * width, place * bins.width, width, bins.width, root / darkest
        chart.shades.append(Shade(*(round(figure, 2) for figure in shade)))
    return chart
