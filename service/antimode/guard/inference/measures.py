"""Each rule's view of an event, as a bounded number."""

from dataclasses import dataclass

import numpy as np

from antimode.guard.plan import Plan, Rule
from antimode.rubric.score import SKIPPED
from antimode.stats.arrays import Flags, Floats, Ints, ratio
from antimode.stats.grids import LogGrid

LATENCY_GRID = LogGrid(0.1, 1e7)
TAIL = 0.05
COST_CAP = 50
"""Times the baseline's mean: far enough above it that rare runaway requests still count."""
WARM_UP = 40
"""Baseline values that a slice needs before its latency or cost can be bounded."""
_LEAST_CAP = 1e-12


@dataclass(frozen=True)
class Thresholds:
    """By slice, what bounds latency and cost. NaN until the baseline has enough values."""

    slow_cell: Floats
    """The cell of the baseline's p95."""
    tie: Floats
    """How much a value in that very cell counts as slow, so that the baseline's tail is 5%."""
    cost_cap: Floats

    @classmethod
    def of(cls, latency_counts: Floats, cost_sum: Floats, cost_count: Floats) -> "Thresholds":
        cumulative = np.cumsum(latency_counts, axis=1)
        total, slices = cumulative[:, -1], np.arange(len(cumulative))
        cell = np.argmax(cumulative >= (1 - TAIL) * total[:, None], axis=1)
        tie = ratio(cumulative[slices, cell] - (1 - TAIL) * total, latency_counts[slices, cell])
        cap = np.maximum(COST_CAP * ratio(cost_sum, cost_count), _LEAST_CAP)
        return cls(
            np.where(total >= WARM_UP, cell, np.nan),
            tie,
            np.where(cost_count >= WARM_UP, cap, np.nan),
        )

    def worst_cases(self, plan: Plan) -> Floats:
        """By slice and series, what divides a difference to give a harm between -1 and 1."""
        sizes = np.tile([rule.worst_case for rule in plan.series], (len(self.cost_cap), 1))
        sizes[:, [rule.kind == "cost" for rule in plan.series]] = self.cost_cap[:, None]
        return sizes


def measure(
    plan: Plan, values: Floats, canary: Flags, slices: Ints, thresholds: Thresholds
) -> Floats:
    """One column a series. NaN where a series has nothing to say of a row."""
    measured = np.empty((len(plan.series), len(values)))
    for series, rule in enumerate(plan.series):
        column = values[:, rule.column]
        if rule.relative:
            allowed = np.where(canary, column / (1 + rule.tolerance), column)
            measured[series] = _bounded(rule, allowed, slices, thresholds)
        else:
            measured[series] = _absolute(plan, rule, column)
    return measured.T


def _absolute(plan: Plan, rule: Rule, column: Floats) -> Floats:
    if rule.kind == "missing":
        return np.where(column == SKIPPED, np.nan, np.isnan(column))
    value = plan.scales[rule.column].in_worst_third(column) if rule.kind == "low" else column
    return np.where(np.isfinite(column), value, np.nan)


def _bounded(rule: Rule, column: Floats, slices: Ints, thresholds: Thresholds) -> Floats:
    known = np.isfinite(column)
    if rule.kind == "cost":
        return np.where(known, np.minimum(column, thresholds.cost_cap[slices]), np.nan)
    beyond = LATENCY_GRID.cells(np.where(known, column, 0)) - thresholds.slow_cell[slices]
    slow = np.where(beyond == 0, thresholds.tie[slices], beyond > 0)
    return np.where(known & ~np.isnan(beyond), slow, np.nan)
