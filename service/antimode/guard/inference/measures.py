"""Each rule's view of an event, as a bounded number."""

import math
from dataclasses import dataclass

import numpy as np

from antimode.guard.plan import TAILS, Plan, Rule
from antimode.rubric.score import SKIPPED
from antimode.stats.arrays import Flags, Floats, Ints, ratio
from antimode.stats.grids import LogGrid

LATENCY_GRID = LogGrid(0.1, 1e7)
COST_GRID = LogGrid(1e-9, 1e6, growth=1.25)
COST_CAP = 50
"""A cost counts up to this many times the baseline's mean, so rare runaway requests still weigh."""
FEWEST_VALUES = 40
"""Latency and cost are bounded from this many of the baseline's values. A slice with fewer takes
the bounds of all traffic."""
_LEAST_CAP = 1e-12
_TAILS = np.array([*TAILS.values()])


def cost_caps(counts: Floats) -> Floats:
    """The cap for each histogram on COST_GRID. The dearest few costs first count as the next, or
    one absurd cost would raise the cap until every difference looked like none."""
    paid = np.cumsum(counts[:, :0:-1], axis=1)
    ignored = np.minimum(np.maximum(0.01 * paid[:, -1:], 2), paid[:, -1:] / 2)
    dearest = COST_GRID.values()[::-1][np.argmax(paid > ignored, axis=1)]
    total = (counts * np.minimum(COST_GRID.values(), dearest[:, None])).sum(axis=1)
    return np.maximum(COST_CAP * ratio(total, counts.sum(axis=1)), _LEAST_CAP)


@dataclass(frozen=True)
class Thresholds:
    """By slice, what bounds latency and cost. NaN until the baseline has enough values."""

    slow_cell: Floats
    """The cell of each of the baseline's percentiles."""
    tie: Floats
    """How much a value in that very cell counts as slow, so that the baseline's tail is exact."""
    cost_cap: Floats

    @classmethod
    def of(cls, latency: Floats, cost: Floats, fewest: int = FEWEST_VALUES) -> "Thresholds":
        """From the baseline's histograms."""
        latency, cost = (
            np.where(counts.sum(axis=1, keepdims=True) >= fewest, counts, counts[0])
            for counts in (latency, cost)
        )
        cumulative, slices = np.cumsum(latency, axis=1), np.arange(len(latency))[:, None]
        below = (1 - _TAILS) * cumulative[:, -1:]
        cell = np.argmax(cumulative[:, None] >= below[..., None], axis=2)
        return cls(
            np.where(cumulative[:, -1:] >= fewest, cell, np.nan),
            ratio(cumulative[slices, cell] - below, latency[slices, cell]),
            np.where(cost.sum(axis=1) >= fewest, cost_caps(cost), np.nan),
        )

    def latency(self, rule: Rule) -> float:
        """The baseline's overall percentile, in milliseconds."""
        cell = self.slow_cell[0, [*TAILS].index(rule.metric)]
        return math.nan if np.isnan(cell) else float(LATENCY_GRID.values()[int(cell)])

    def worst_cases(self, plan: Plan) -> Floats:
        """By slice and series, what divides a difference to give a harm between -1 and 1."""
        sizes = np.tile([rule.worst_case for rule in plan.series], (len(self.cost_cap), 1))
        sizes[:, [rule.kind == "cost" for rule in plan.series]] = self.cost_cap[:, None]
        return sizes


def measure(
    plan: Plan,
    values: Floats,
    canary: Flags,
    slices: Ints,
    thresholds: Thresholds,
    warming: Flags | bool = False,
) -> Floats:
    """One column a series. NaN where a series has nothing to say of a row."""
    measured, columns = np.full((len(plan.series), len(values)), np.nan), values.T.copy()
    allowed: dict[tuple[int, float], Floats] = {}
    for series, rule in enumerate(plan.series):
        column = columns[rule.column]
        if not rule.relative:
            measured[series] = absolute(plan, rule, column)
        elif np.any(counts := warming == (series >= plan.warmup_series.start)):
            # The tails of latency mostly share a tolerance, and so the cells of their values.
            if (key := (rule.column, rule.tolerance)) not in allowed:
                allowed[key] = _allowed(rule, column, canary)
            np.copyto(
                measured[series], _bounded(rule, allowed[key], slices, thresholds), where=counts
            )
    return measured.T


def _allowed(rule: Rule, column: Floats, canary: Flags) -> Floats:
    """After the canary's allowance: a cost, or a latency's cell. NaN where there is none."""
    values = np.where(canary, column / (1 + rule.tolerance), column)
    known = np.isfinite(values)
    if rule.kind == "cost":
        return np.where(known, values, np.nan)
    return np.where(known, LATENCY_GRID.cells(np.where(known, values, 0)), np.nan)


def absolute(plan: Plan, rule: Rule, column: Floats) -> Floats:
    """The rule's number for each value, with no allowance or cap. NaN where it has none."""
    if rule.kind == "missing":
        return np.where(column == SKIPPED, np.nan, np.isnan(column))
    value = plan.scales[rule.column].in_worst_third(column) if rule.kind == "low" else column
    return np.where(np.isfinite(column), value, np.nan)


def _bounded(rule: Rule, allowed: Floats, slices: Ints, thresholds: Thresholds) -> Floats:
    if rule.kind == "cost":
        return np.minimum(allowed, thresholds.cost_cap[slices])
    tail = [*TAILS].index(rule.metric)
    beyond = allowed - thresholds.slow_cell[:, tail][slices]
    return np.where(beyond == 0, thresholds.tie[:, tail][slices], beyond.clip(0, 1))
