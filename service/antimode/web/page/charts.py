"""Plotly figures.

Plotly reads markup in its labels, so no figure holds a name or any other text of the user's.
Titles and legends are HTML beside it. Colours name CSS variables, which `charts.js` looks up.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from antimode.guard.decision import Check, Snapshot
from antimode.guard.report.wording import amount
from antimode.monitor.distribution import Distribution
from antimode.monitor.profile import ProfileRow
from antimode.schema import moment
from antimode.state.windows import Period
from antimode.stats.arrays import finite
from antimode.stats.histogram import Histogram, bars
from antimode.web.page.words import is_rate, measure, number, percent

Figure = dict[str, Any]
_MODES_LABELLED = 3
_ROUND_DIGITS = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)]
_WIDE, _NARROW = 0.92, 0.44
_SHARE_AXIS = {"tickformat": ".0%", "nticks": 4, "rangemode": "tozero"}


class _Axis:
    """Bars are one unit wide, whether their edges are even, geometric, or begin with a zero."""

    def __init__(self, metric: str, *histograms: Histogram) -> None:
        self._edges = edges = histograms[0].edges
        self._geometric = metric in ("latency_ms", "cost")
        self._two_valued = not (self._geometric or any(any(h.counts[1:-1]) for h in histograms))
        self._names = [" to ".join(map(number, ends)) for ends in pairwise(edges)]
        if self._two_valued:
            ends = [number(edges[0]), number(edges[-1])]
            self._names = ["no", "yes"] if is_rate(metric) else ends
        self.centers = [place + 0.5 for place in range(len(self._names))]

    def counts(self, histogram: Histogram) -> list[int]:
        return [histogram.counts[0], histogram.counts[-1]] if self._two_valued else histogram.counts

    def at(self, value: float) -> float:
        if self._two_valued:
            return float(np.interp(value, [self._edges[0], self._edges[-1]], self.centers))
        return float(np.interp(value, self._edges, range(len(self._edges))))

    def layout(self, most: int = 5) -> Figure:
        values = self._round_values(most) or self._edges[:: max(len(self.centers) // (most - 1), 1)]
        marks: Figure = {"tickvals": [*map(self.at, values)], "ticktext": [*map(number, values)]}
        if self._two_valued:
            marks = {"tickvals": self.centers, "ticktext": self._names}
        return marks | {"range": [-0.15, len(self.centers) + 0.15], "showgrid": False}

    def _round_values(self, most: int) -> list[float]:
        low, high = self._edges[0] or self._edges[1], self._edges[-1]
        for digits in _ROUND_DIGITS if self._geometric else ():
            values = [v for p in range(-9, 9) for d in digits if low <= (v := d * 10.0**p) <= high]
            if 2 <= len(values) <= most:
                return values
        return []

    def _ranges(self) -> list[tuple[float | None, float | None]]:
        """What each bar holds. The two at the ends also hold what lies beyond them."""
        ranges = list(pairwise([None, *self._edges[1:-1], None]))
        return [ranges[0], ranges[-1]] if self._two_valued else ranges

    def trace(self, histogram: Histogram, color: str, width: float) -> Figure:
        counts = self.counts(histogram)
        shares = [count / max(sum(counts), 1) for count in counts]
        return {
            "type": "bar",
            "x": self.centers,
            "y": [round(share, 5) for share in shares],
            "width": width / 2 if self._two_valued else width,
            "hovertext": [
                f"{name}: {count:,} ({percent(share)})"
                for name, count, share in zip(self._names, counts, shares, strict=True)
            ],
            "hoverinfo": "text",
            "customdata": self._ranges(),
            "marker": {"color": color},
        }


def _rule(axis: str, at: float, color: str, dash: str = "dash") -> Figure:
    across = "y" if axis == "x" else "x"
    ends = {f"{axis}0": at, f"{axis}1": at, f"{across}0": 0, f"{across}1": 1}
    line = {"color": color, "width": 1.5, "dash": dash}
    return {"type": "line", f"{across}ref": "paper", "line": line, **ends}


def _flag(axis: _Axis, value: float, text: str) -> Figure:
    """A label above the plot, on whichever side of its line has room."""
    at = axis.at(value)
    side = "right" if at > len(axis.centers) / 2 else "left"
    place = {"x": at, "xanchor": side, "y": 1, "yref": "paper", "yanchor": "bottom"}
    return {"text": text, "showarrow": False, "font": {"color": "--ink"}, **place}


def histogram(row: ProfileRow) -> Figure:
    """With its mean, and its modes where it has several."""
    axis = _Axis(row.metric, row.histogram)
    trace = axis.trace(row.histogram, "--bar", _WIDE)
    shapes, notes = [], []
    if row.mean is not None and not is_rate(row.metric):
        shapes = [_rule("x", axis.at(row.mean), "--ink")]
        notes = [_flag(axis, row.mean, f"mean {measure(row.mean, row.metric)}")]
    modes = sorted(row.modes, key=lambda mode: -mode.share) if row.shape == "bimodal" else []
    for mode in modes[:_MODES_LABELLED]:
        at = axis.at(mode.center)
        height = max(trace["y"][max(int(at) - 1, 0) : int(at) + 2])
        text = f"{percent(mode.share)} near {number(float(f'{mode.center:.2g}'))}"
        arrow = {"ax": 0, "ay": -18, "arrowhead": 2, "arrowwidth": 1.2, "arrowcolor": "--ink"}
        look = {"font": {"color": "--ink"}, "bgcolor": "--card"}
        # Near an end of the axis, the label runs inward from its arrow.
        side = ("left", "center", "right")[min(int(3 * at / len(axis.centers)), 2)]
        notes.append({"x": at, "xanchor": side, "y": height, "text": text, **arrow, **look})
    headroom = {"range": [0, max(trace["y"]) * (1.4 if modes else 1.05)]}
    layout = {"xaxis": axis.layout(), "yaxis": _SHARE_AXIS | headroom}
    return {"data": [trace], "layout": layout | {"shapes": shapes, "annotations": notes}}


def thumbnail(row: ProfileRow) -> Figure:
    axis = _Axis(row.metric, row.histogram)
    marked = row.mean is not None and not is_rate(row.metric)
    layout = {
        "xaxis": axis.layout(3),
        "yaxis": {"visible": False},
        "margin": {"l": 14, "r": 14, "t": 2, "b": 20},
        "shapes": [_rule("x", axis.at(row.mean or 0), "--ink")] * marked,
    }
    return {"data": [axis.trace(row.histogram, "--bar", _WIDE)], "layout": layout}


def overlay(
    metric: str, before: Histogram, after: Histogram, threshold: float | None = None
) -> Figure:
    """As shares, since the two may differ in size. Width tells them apart without colour."""
    axis = _Axis(metric, before, after)
    data = [
        axis.trace(before, "--before", _WIDE),
        axis.trace(after, "--after", _NARROW),
    ]
    layout: Figure = {"xaxis": axis.layout(), "yaxis": _SHARE_AXIS, "barmode": "overlay"}
    if threshold is not None and not is_rate(metric):
        layout["shapes"] = [_rule("x", axis.at(threshold), "--ink")]
        layout["annotations"] = [_flag(axis, threshold, f"threshold {measure(threshold, metric)}")]
    return {"data": data, "layout": layout}


def intervals_of(check: Check, history: Sequence[Snapshot]) -> dict[int, tuple[float, float]]:
    """By the number of canary units."""
    seen = {s.canary_units: s.intervals.get(check.metric, {}).get(check.slice) for s in history}
    return {units: interval for units, interval in seen.items() if interval}


def narrowing(check: Check, history: Sequence[Snapshot]) -> Figure:
    intervals = intervals_of(check, history)
    units, (lows, highs) = list(intervals), zip(*intervals.values(), strict=True)
    tolerance = check.tolerance or 0.0
    labels = [
        f"{n:,} units: {' to '.join(amount(check.metric, end, '+') for end in ends)}"
        for n, ends in intervals.items()
    ]
    edge = {"x": units, "mode": "lines", "line": {"color": "--after", "width": 1.5}}
    edge |= {"hovertext": labels, "hoverinfo": "text"}
    # The first intervals span the whole scale, and would flatten the part that decides.
    bottom, top = min(lows[-1], tolerance, 0), max(highs[-1], tolerance, 0)
    room = 0.75 * (top - bottom) or 1
    span = [
        max(bottom - room, min(*lows, bottom) - room / 5),
        min(top + room, max(*highs, top) + room / 5),
    ]
    label = {"text": "tolerance", "showarrow": False, "font": {"color": "--bad"}}
    label |= {"x": 0, "xref": "paper", "xanchor": "left", "y": tolerance}
    label["yanchor"] = "bottom" if check.lower_is_better else "top"
    return {
        "data": [
            edge | {"y": lows},
            edge | {"y": highs, "fill": "tonexty", "fillcolor": "--band"},
        ],
        "layout": {
            "xaxis": {"title": {"text": "canary units"}, "tickformat": ",d", "nticks": 6},
            "yaxis": {
                "range": span,
                "nticks": 5,
                "tickformat": "+.2~%" if is_rate(check.metric) else "+,~g",
            },
            "shapes": [_rule("y", 0, "--soft", "solid"), _rule("y", tolerance, "--bad")],
            "annotations": [label],
        },
    }


def _date(seconds: float) -> str:
    return moment(seconds).replace(tzinfo=None).isoformat(" ")


def heatmap(periods: Sequence[Period], total: Distribution) -> Figure:
    """Each period's shares, on the bars of `total`, under its mean. A rate is its mean alone."""
    metric = total.metric
    means = [period.seen.mean if period.seen else None for period in periods]
    line = {
        "x": [_date((period.start + period.end) / 2) for period in periods],
        "y": means,
        "mode": "lines+markers",
        "marker": {"size": 4},
        "line": {"color": "--ink", "width": 1.5},
        "hovertext": [f"mean {measure(mean, metric.name)}" for mean in means],
        "hoverinfo": "x+text",
    }
    edges = [_date(periods[0].start), *(_date(period.end) for period in periods)]
    times = {"type": "date", "showgrid": False, "nticks": 4, "range": [edges[0], edges[-1]]}
    if metric.kind == "rate":
        rates = _SHARE_AXIS | {"tickformat": ".2~%"}
        return {"data": [line], "layout": {"xaxis": times, "yaxis": rates}}

    axis = _Axis(metric.name, bars(metric.grid, total.counts))
    shades = np.full((len(axis.centers), len(periods)), np.nan)
    for column, (_, _, seen) in enumerate(periods):
        if seen and seen.n:
            counts = np.array(axis.counts(bars(metric.grid, seen.counts, total.counts)))
            # By the root of the share, so that a small mode shows beside a large one.
            shades[:, column] = np.sqrt(counts / seen.n).round(3)
    cells = {
        "type": "heatmap",
        "x": edges,
        "y": axis.centers,
        "z": [[*map(finite, row)] for row in shades],
        "zmin": 0,
        "zmax": float(np.nan_to_num(shades).max()),
        "ygap": 1,  # Without a gap Plotly sets a style attribute, which the policy forbids.
        "colorscale": [[0, "--cold"], [1, "--hot"]],
        "showscale": False,
        "hoverinfo": "skip",
    }
    line["y"] = [None if mean is None else axis.at(mean) for mean in means]
    return {"data": [cells, line], "layout": {"xaxis": times, "yaxis": axis.layout()}}
