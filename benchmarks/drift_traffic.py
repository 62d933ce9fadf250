"""Seeded traffic as counts, fed straight to the alert detector."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats

from antimode.monitor.alert import Alert
from antimode.monitor.alerting import Alerting, Verdicts
from antimode.monitor.distribution import OPERATIONAL, Distribution, Metric, Series
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.history import DAY, HOUR, WEEK, History
from antimode.stats.grids import LinearGrid

CONFIG = DriftConfig()
STEPS = round(CONFIG.window / CONFIG.step)
SCORE = Metric("faithful", "score", LinearGrid(), lower_is_better=False)
LATENCY, COST, _, ERRORS = OPERATIONAL
RETENTION = WEEK + DAY
_MOMENTS = 4
_PARTS_OF_A_STEP = np.array([5, 5, 4, 1])


def cells_of(law, metric=SCORE):
    """The chance of each cell under a scipy distribution."""
    values = metric.grid.values()
    return np.diff([0, *law.cdf((values[1:] + values[:-1]) / 2), 1])


def points(chances, metric=SCORE):
    """The chance of each cell on an even scale of a few points."""
    cells = metric.grid.cells(np.linspace(0, 1, len(chances)))
    return np.bincount(cells, chances, minlength=metric.grid.size)


HEALTHY, COLLAPSED = cells_of(stats.beta(12, 1.2)), cells_of(stats.beta(1.2, 12))
FIVE_POINT = points([0.03, 0.1, 0.27, 0.4, 0.2])


def mix(low_share, high=HEALTHY, low=COLLAPSED):
    return (1 - low_share) * high + low_share * low


def hump(center, spread):
    return cells_of(stats.norm(center, spread))


@dataclass
class Source:
    """One series. `events` is a window's expected count, or each step's own."""

    chances: np.ndarray | Callable[[float], np.ndarray]
    """Of each cell: for ever, or at a given time."""
    events: float | np.ndarray | Callable[[float], float] = 900
    metric: Metric = SCORE
    unit_size: float = 1
    """The mean number of events in a unit. Seven in ten of them repeat the unit's own value."""

    def draw(self, rng, start, lengths):
        """A row for each span of a step: counts by cell, then the sums behind the design effect."""
        values, middle = grid_values(self.metric), start + lengths.sum() / 2
        chances = self.chances(middle) if callable(self.chances) else self.chances
        events = self.events(middle) if callable(self.events) else self.events
        if isinstance(events, np.ndarray):
            steps = np.arange(start, start + lengths.sum(), CONFIG.step) // CONFIG.step
            events = events[steps.astype(int) % len(events)].mean() * STEPS
        units = rng.poisson(events * lengths / CONFIG.window / self.unit_size)
        rows = np.zeros((len(lengths), len(values) + _MOMENTS))
        if self.unit_size == 1:
            used = np.flatnonzero(chances > 1e-12)
            rows[:, used] = counts = rng.multinomial(units, chances[used] / chances[used].sum())
            squares = counts @ values[used] ** 2
            rows[:, -_MOMENTS:] = np.array([squares, squares, counts @ values[used], units]).T
            return rows
        sizes = rng.geometric(1 / self.unit_size, units.sum())
        unit = np.repeat(np.arange(len(sizes)), sizes)
        edges = np.cumsum(chances)[:-1]
        own, cells = (edges.searchsorted(rng.random(n)) for n in (len(sizes), len(unit)))
        cells = np.where(rng.random(len(unit)) < 0.7, own[unit], cells)
        row = np.repeat(np.arange(len(lengths)), units)
        np.add.at(rows, (row[unit], cells), 1)
        totals, squares = (np.bincount(unit, values[cells] ** k, len(sizes)) for k in (1, 2))
        np.add.at(
            rows[:, -_MOMENTS:], row, np.array([squares, totals**2, totals * sizes, sizes**2]).T
        )
        return rows


@cache
def grid_values(metric):
    return metric.grid.values()


Sources = dict[tuple[str, str], Source]
"""By variant and slice. A variant with slices gets their sum as `all`."""


class Counts:
    """Running totals of one metric's series, kept as the service keeps them.

    That is by the minute for three hours, and by the hour for eight days.
    """

    def __init__(self, metric):
        self.metric, self.rows = metric, {}
        self.times, self.totals = [0.0], [np.zeros((0, metric.grid.size + _MOMENTS))]

    def add(self, ends, drawn):
        for series in drawn:
            self.rows.setdefault(series, len(self.rows))
        fresh = np.zeros((len(ends), len(self.rows), self.metric.grid.size + _MOMENTS))
        for series, rows in drawn.items():
            fresh[:, self.rows[series]] = rows
        fresh[0, : len(self.totals[-1])] += self.totals[-1]
        for end, total in zip(ends, fresh.cumsum(axis=0), strict=True):
            self.times.append(end)
            self.totals.append(total.copy() if end % HOUR == 0 else total)
        if (now := ends[-1]) % HOUR == 0:
            kept = [
                at
                for at, time in enumerate(self.times)
                if time >= now - (RETENTION if time % HOUR == 0 else 3 * HOUR)
            ]
            self.times, self.totals = (
                [side[at] for at in kept] for side in (self.times, self.totals)
            )

    def places(self, start, end):
        first = max(bisect_right(self.times, start) - 1, 0)
        return first, min(bisect_left(self.times, end), len(self.times) - 1)

    def read(self, start, end):
        first, last = self.places(start, end)
        sums = self.totals[last].copy()
        sums[: len(self.totals[first])] -= self.totals[first]
        counts, values = sums[:, :-_MOMENTS], grid_values(self.metric)
        squares, unit_squares, cross, size_squares = sums[:, -_MOMENTS:].T
        n = counts.sum(axis=1)
        mean = counts @ values / np.maximum(n, 1)
        clustered = unit_squares - 2 * mean * cross + mean**2 * size_squares
        effect = np.maximum(clustered / np.maximum(squares - n * mean**2, 1e-6), 1.0)
        # Of a few units the spread says little, so each counts as one event.
        effect = np.where(n * n < 10 * size_squares, size_squares / np.maximum(n, 1), effect)
        broken = np.zeros(len(n))
        if self.metric.gate_at is not None:
            broken = counts[:, values < self.metric.gate_at].sum(axis=1)
        figures = zip(n.tolist(), mean.tolist(), effect.tolist(), broken.tolist(), strict=True)
        return {
            series: Distribution(self.metric, row, 0, mean, None, effect, round(broken))
            for series, row, (n, mean, effect, broken) in zip(
                self.rows, counts, figures, strict=False
            )
            if n
        }


class Stream:
    """The detector and its references, over sources that may change from step to step."""

    retention = RETENTION

    def __init__(self, seed, config=CONFIG, limits=()):
        self.rng, self.config = np.random.default_rng(seed), config
        self.alerting = Alerting(config, limits=limits)
        self.history = History(self, config)
        self.now = 0.0
        self.changes: list[Alert] = []
        self._counts = {ERRORS.name: Counts(ERRORS)}
        self._requests = {}

    @property
    def started(self):
        return [a for a in self.changes if a.state == "firing" and not a.worsened]

    def read(self, start, end, metric=None, lines=None):
        found = {}
        for name, counts in self._counts.items():
            for series, seen in counts.read(start, end).items() if metric in (None, name) else ():
                own = series._replace(variant=(lines or {}).get(series.variant, series.variant))
                found[own] = found[own] + seen if own in found else seen
        return found

    def requests(self, start, end):
        """To save time, a step is drawn in a few parts. A minute gets its share of its part."""
        if (start, end) not in self._requests or end >= self.now:
            counts = self._counts[ERRORS.name]
            first, last = (counts.times[at] for at in counts.places(start, end))
            self._requests[start, end] = {
                series.variant: seen.n * min((end - start) / (last - first), 1)
                for series, seen in counts.read(start, end).items()
                if series.slice == "all"
            }
        return self._requests[start, end]

    def trailing(self):
        end = self.now - self.config.window
        return self.read(end - self.config.reference, end)

    def advance(self, sources: Sources, lengths):
        drawn = {name: {} for name in self._counts}
        for (variant, name), source in sources.items():
            rows, metric = source.draw(self.rng, self.now, lengths), source.metric
            if metric.name not in self._counts or self._counts[metric.name].metric != metric:
                self._counts[metric.name], drawn[metric.name] = Counts(metric), {}
            for member in dict.fromkeys([name, "all"]):
                series = Series(variant, member, metric.name)
                drawn[metric.name][series] = drawn[metric.name].get(series, 0) + rows
                if metric != ERRORS:
                    # The monitor counts requests by their errors, which every event reports.
                    series, fine = series._replace(metric=ERRORS.name), np.zeros((len(rows), 6))
                    fine[:, 0], fine[:, -1] = rows[:, :-_MOMENTS].sum(axis=1), rows[:, -1]
                    drawn[ERRORS.name][series] = drawn[ERRORS.name].get(series, 0) + fine
        ends = (self.now + lengths.cumsum()).tolist()
        for name, rows in drawn.items():
            self._counts[name].add(ends, rows)
        self.now = ends[-1]

    def look(self, verdicts):
        if self.now % self.config.step:
            self.changes += self.alerting.quick_look(self.now, self.history, verdicts)
        else:
            self.changes += self.alerting.look(self.now, self.history, verdicts, blind=False)
        if self.now % DAY == 0:
            self._requests = {}

    def run(self, sources: Sources, windows, **verdicts):
        """Look every step, at every span. Quick looks are left out, to save time."""
        for _ in range(round(windows * STEPS)):
            self.advance(sources, _PARTS_OF_A_STEP * self.config.tick)
            self.look(Verdicts(**verdicts))
        return self

    def run_minutes(self, sources: Sources, minutes):
        """With every quick look, as in the service."""
        for _ in range(minutes):
            self.advance(sources, np.array([self.config.tick]))
            self.look(Verdicts())
        return self

    def fill(self, sources: Sources, windows=24):
        """Build up a history without looking."""
        for _ in range(windows):
            self.advance(sources, np.array([self.config.window]))
        return self


def trace_arrivals(datasets: Path, service: str, seconds_a_step: float):
    """Requests in each step of the Azure trace. Short steps keep its bursts and silences."""
    with (datasets / "azure_trace" / "requests.jsonl").open() as lines:
        rows = [row for row in map(json.loads, lines) if row["service"] == service]
    times = np.array([datetime.fromisoformat(row["timestamp"]).timestamp() for row in rows])
    return np.bincount(((times - times.min()) // seconds_a_step).astype(int))[:-1]


def swing(time, length=DAY):
    return math.sin(2 * math.pi * time / length)


def is_night(time):
    return not 6.5 <= time / HOUR % 24 < 22.5


def is_weekend(time):
    return time // DAY % 7 >= 5


@cache
def latencies(median):
    return cells_of(stats.lognorm(0.6, scale=median), LATENCY)


def swinging_latency(phase=0.0, weekend=1.0):
    """30% either way each day, and times a factor at weekends."""

    def chances(time):
        factor = (1 + 0.3 * swing(time + phase)) * (weekend if is_weekend(time + phase) else 1)
        return latencies(round(90 * factor) * 10)

    return chances


def passes(share):
    return points([1 - share, share])


def failures(share):
    return np.array([1 - share, share])


def steady_sources(datasets: Path, count: int) -> tuple[Sources, dict[str, int]]:
    """Every kind of score under every kind of traffic, each as a variant of its own.

    Also, for each variant, the days that its cycle may take to learn.
    """

    def shapes(at):
        return [
            (HEALTHY, SCORE, 0),
            (mix(0.25), SCORE, 0),
            (mix(0.03), SCORE, 0),
            (FIVE_POINT, SCORE, 0),
            (points([0.2, 0.8]), SCORE, 0),
            (cells_of(stats.uniform()), SCORE, 0),
            (cells_of(stats.lognorm(0.8, scale=900), LATENCY), LATENCY, 0),
            (np.array([0.98, 0.02]), ERRORS, 0),
            (mix(0.4), SCORE, 0),
            (swinging_latency(at), LATENCY, 2),
            (lambda time: passes(0.85 + 0.05 * swing(time + at)), SCORE, 2),
            (lambda time: mix(0.2 if is_night(time + at) else 0.05), SCORE, 2),
            (lambda time: failures(0.03 + 0.025 * swing(time + at)), ERRORS, 2),
            (lambda time: passes(0.78 if is_weekend(time + at) else 0.88), SCORE, 8),
            (swinging_latency(at, weekend=0.7), LATENCY, 8),
        ]

    traffic = [
        {"events": 900},
        {"events": 100},
        {"events": 900, "unit_size": 8},
        {"events": 1e7},
        {"events": trace_arrivals(datasets, "code", 15)},
        {"events": trace_arrivals(datasets, "conv", 15)},
        {"events": trace_arrivals(datasets, "code", 60)},
    ]
    sources, learning = {}, {}
    for index in range(count):
        kinds, name = shapes(index * 13 * CONFIG.step), f"v{index}"
        chances, metric, learning[name] = kinds[index % len(kinds)]
        source = Source(chances, metric=metric, **traffic[index % len(traffic)])
        if isinstance(source.events, np.ndarray):
            source.events = np.roll(source.events, 17 * index)
        sources[name, "all"] = source
    return sources, learning
