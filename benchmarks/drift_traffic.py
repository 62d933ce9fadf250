"""Seeded traffic as counts, fed straight to the alert detector."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from scipy import stats

from antimode.monitor.alert import Alert
from antimode.monitor.alerting import Alerting
from antimode.monitor.distribution import OPERATIONAL, Distribution, Metric, Series
from antimode.monitor.drift.config import DriftConfig
from antimode.stats.grids import LinearGrid

CONFIG = DriftConfig()
STEPS = round(CONFIG.window / CONFIG.step)
SCORE = Metric("faithful", "score", LinearGrid(), lower_is_better=False)
LATENCY, COST, _, ERRORS = OPERATIONAL
_MOMENTS = 4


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
    """One series. `events` is a window's expected count, or each step's exact one."""

    chances: np.ndarray
    events: float | np.ndarray = 900
    metric: Metric = SCORE
    unit_size: float = 1
    """The mean number of events in a unit. Seven in ten of them repeat the unit's own value."""

    def draw(self, rng, step):
        """A step's counts by cell, then the sums from which the design effect follows."""
        values = self.metric.grid.values()
        exact = isinstance(self.events, np.ndarray)
        expected = self.events[step % len(self.events)] if exact else self.events / STEPS
        if self.unit_size == 1:
            counts = rng.multinomial(expected if exact else rng.poisson(expected), self.chances)
            total, squares = counts @ values, counts @ values**2
            return np.append(counts, [squares, squares, total, counts.sum()])
        sizes = rng.geometric(1 / self.unit_size, rng.poisson(expected / self.unit_size))
        unit = np.repeat(np.arange(len(sizes)), sizes)
        own, cells = (rng.choice(len(values), n, p=self.chances) for n in (len(sizes), len(unit)))
        cells = np.where(rng.random(len(unit)) < 0.7, own[unit], cells)
        totals = np.bincount(unit, values[cells], len(sizes))
        moments = [values[cells] @ values[cells], totals @ totals, totals @ sizes, sizes @ sizes]
        return np.append(np.bincount(cells, minlength=len(values)), moments)


def distribution(metric, sums):
    counts = sums[:-_MOMENTS]
    squares, unit_squares, cross, size_squares = sums[-_MOMENTS:].tolist()
    n = float(counts.sum())
    mean = float(counts @ metric.grid.values()) / n
    clustered = unit_squares - 2 * mean * cross + mean**2 * size_squares
    effect = max(clustered / max(squares - n * mean**2, 1e-9), 1.0)
    return Distribution(metric, counts, 0, mean, None, effect)


Sources = dict[tuple[str, str], Source]
"""By variant and slice. A variant with slices gets their sum as `all`."""


class Stream:
    """Rolling windows over sources that may change from step to step."""

    def __init__(self, seed, config=CONFIG):
        self.rng, self.config = np.random.default_rng(seed), config
        self.alerting = Alerting(config)
        self.step = 0
        self.changes: list[Alert] = []
        self._metrics: dict[Series, Metric] = {}
        self._steps: deque[dict[Series, np.ndarray]] = deque()
        self._window: dict[Series, np.ndarray] = {}
        self._reference: dict[Series, np.ndarray] = {}

    @property
    def now(self):
        return self.step * self.config.step

    @property
    def started(self):
        return [alert for alert in self.changes if alert.state == "firing"]

    def view(self, sums):
        return {
            series: distribution(self._metrics[series], row)
            for series, row in sums.items()
            if row[-1] > 0.5
        }

    def advance(self, sources: Sources):
        fresh: dict[Series, np.ndarray] = {}
        for (variant, name), source in sources.items():
            row = source.draw(self.rng, self.step)
            for member in {name, "all"}:
                series = Series(variant, member, source.metric.name)
                self._metrics[series] = source.metric
                fresh[series] = fresh.get(series, 0) + row
        self.step += 1
        self._steps.append(fresh)
        _add(self._window, fresh, 1)
        if len(self._steps) > STEPS:
            _add(self._window, self._steps[-STEPS - 1], -1)
            _add(self._reference, self._steps[-STEPS - 1], 1)
        if len(self._steps) > STEPS + self.config.reference / self.config.step:
            _add(self._reference, self._steps.popleft(), -1)

    def trailing(self):
        return self.view(self._reference)

    def looks(self, sources: Sources, windows, retired=()) -> Iterator[tuple[dict, dict]]:
        """Look after every step, and give what was compared."""
        latest: Callable[[], dict] = lambda: self.view(self._steps[-1])  # noqa: E731
        for _ in range(round(windows * STEPS)):
            self.advance(sources)
            window, reference = self.view(self._window), self.trailing()
            events, traffic = {s[:2]: d.n for s, d in window.items()}, self.alerting.state.traffic
            self.changes += traffic.look(events, self.now, retired, False, self.config)
            self.changes += self.alerting.look(self.now, window, reference, latest)
            yield window, reference

    def run(self, sources: Sources, windows, retired=()):
        deque(self.looks(sources, windows, retired), maxlen=0)
        return self

    def fill(self, sources: Sources, windows=24):
        """Build up a reference without looking."""
        for _ in range(windows * STEPS):
            self.advance(sources)
        return self


def _add(totals, rows, sign):
    for series, row in rows.items():
        totals[series] = totals.get(series, 0) + sign * row


def trace_arrivals(datasets: Path, service: str, seconds_a_step: float):
    """Requests in each step of the Azure trace. Short steps keep its bursts and silences."""
    with (datasets / "azure_trace" / "requests.jsonl").open() as lines:
        rows = [row for row in map(json.loads, lines) if row["service"] == service]
    times = np.array([datetime.fromisoformat(row["timestamp"]).timestamp() for row in rows])
    return np.bincount(((times - times.min()) // seconds_a_step).astype(int))[:-1]


def steady_sources(datasets: Path, count: int) -> Sources:
    """Every kind of score under every kind of traffic, each as a variant of its own."""
    shapes = [
        (HEALTHY, SCORE),
        (mix(0.25), SCORE),
        (mix(0.03), SCORE),
        (FIVE_POINT, SCORE),
        (points([0.2, 0.8]), SCORE),
        (cells_of(stats.uniform()), SCORE),
        (cells_of(stats.lognorm(0.8, scale=900), LATENCY), LATENCY),
        (np.array([0.98, 0.02]), ERRORS),
        (mix(0.4), SCORE),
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
    sources = {}
    for index in range(count):
        (chances, metric), arrivals = shapes[index % len(shapes)], traffic[index % len(traffic)]
        source = sources[f"v{index}", "all"] = Source(chances, metric=metric, **arrivals)
        if isinstance(source.events, np.ndarray):
            source.events = np.roll(source.events, 17 * index)
    return sources
