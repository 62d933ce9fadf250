"""Plain counts of the traffic behind a decision, by slice and arm."""

import math

import msgspec
import numpy as np

from antimode.guard.decision import RecentFigures
from antimode.guard.inference.measures import (
    COST_CAP,
    COST_GRID,
    FEWEST_VALUES,
    LATENCY_GRID,
    Thresholds,
)
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import TAILS, Plan, Rule
from antimode.rubric.batch import NO_SLICE
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import COST, ERRORS, LATENCY, OPERATIONAL_COLUMNS
from antimode.stats.arrays import Flags, Floats, Ints, grown, ratio, run_starts, summed
from antimode.stats.detail import centred
from antimode.stats.grids import LinearGrid
from antimode.stats.histogram import cells_within_bars

_SCORE_CELLS = LinearGrid().size
_LATENCIES = LATENCY_GRID.values()
_BY_SLICE = "units", "applies", "reported", "sums", "low", "cost", "over_cap", "latency", "scores"
_DAY, _FEWEST_IN_A_DAY = 86400, 1000
"""A slice's day lasts until the baseline has this many latencies, enough for a 99th percentile."""


class ArmCounts(msgspec.Struct, dict=True):
    """Arrays are by slice and then by arm, unless their comment begins with "By arm"."""

    units: Floats
    applies: Floats
    """Events to which each column of values applies."""
    reported: Floats
    """Events that have a value in each column."""
    sums: Floats
    low: Floats
    """For each criterion, the scores in the worst third of its range."""
    cost: Floats
    over_cap: Floats
    """The costs that were held to a cap, and what they came to beyond it."""
    latency: Floats
    scores: Floats
    sliced: Floats
    """By arm: the events that have a value for each dimension."""
    errors: Floats
    """By arm: the requests that failed."""
    latency_offsets: Floats = msgspec.field(
        default_factory=lambda: np.zeros((2, LATENCY_GRID.size))
    )
    """By arm: how far the latencies in each cell are from its value, summed."""
    earlier_latency: Floats = msgspec.field(
        default_factory=lambda: np.zeros((1, 2, 2, LATENCY_GRID.size))
    )
    """`latency` as it was when yesterday began, and when today did."""
    day_began: float = math.inf

    @classmethod
    def empty(cls, plan: Plan) -> "ArmCounts":
        columns = len(plan.scales) + OPERATIONAL_COLUMNS
        return cls(
            np.zeros((1, 2)),
            np.zeros((1, 2, columns)),
            np.zeros((1, 2, columns)),
            np.zeros((1, 2, columns)),
            np.zeros((1, 2, len(plan.scales))),
            np.zeros((1, 2, COST_GRID.size)),
            np.zeros((1, 2, 2)),
            np.zeros((1, 2, LATENCY_GRID.size)),
            np.zeros((1, 2, len(plan.scales), _SCORE_CELLS)),
            np.zeros((2, len(plan.dimensions))),
            np.zeros(2),
        )

    def grow(self, slices: int) -> None:
        for name in _BY_SLICE:
            setattr(self, name, grown(getattr(self, name), slices))

    def clear(self, row: int) -> None:
        for name in _BY_SLICE:
            getattr(self, name)[row] = 0
        self.earlier_latency[row : row + 1] = 0

    def follow_days(self, time: float) -> None:
        self.day_began = min(self.day_began, time)
        if time >= self.day_began + _DAY:
            earlier = grown(self.earlier_latency, len(self.latency))
            today = (self.latency - earlier[:, :, 1])[:, BASELINE]
            ends = today.sum(axis=1) >= _FEWEST_IN_A_DAY
            earlier[ends] = np.stack([earlier[:, :, 1], self.latency], axis=2)[ends]
            self.earlier_latency, self.day_began = earlier, time

    @property
    def recent_latency(self) -> Floats:
        """Since yesterday began, which holds a whole daily cycle.

        Over all of the past, one slow afternoon would raise the percentiles for weeks, and most in
        the arm that had the most traffic then.
        """
        return self.latency - grown(self.earlier_latency, len(self.latency))[:, :, 0]

    def add_units(self, rows: Rows, unit: Ints, row: Ints, member_of: Ints) -> None:
        """`row` and `member_of` pair each row with each slice that it is in."""
        canary = rows.canary[row]
        run = np.cumsum(starts := run_starts(member_of, unit[row])) - 1
        has_arm = np.zeros((len(first := np.flatnonzero(starts)), 2), bool)
        has_arm.ravel()[run * 2 + canary] = True
        for arm in (0, 1):
            self.units[:, arm] += summed(member_of[first], has_arm[:, arm], len(self.units))

    def add_values(self, plan: Plan, rows: Rows, row: Ints, member_of: Ints) -> None:
        place, columns = member_of * 2 + rows.canary[row], rows.values.T.copy()
        known, events = np.isfinite(columns), summed(place, None, *self.units.shape)

        def count(chosen: Flags) -> Floats:
            return events if chosen.all() else summed(place[chosen[row]], None, *events.shape)

        def add_cells(counts: Floats, first: Ints, column: int, cells: Ints) -> None:
            np.add.at(counts.reshape(-1), (first + cells[row])[known[column][row]], 1.0)

        for column, values in enumerate(present := np.where(known, columns, 0)):
            self.applies[..., column] += count(columns[column] != SKIPPED)
            self.reported[..., column] += count(known[column])
            self.sums[..., column] += summed(place, values[row], *events.shape)
        self.errors += rows.by_arm(columns[ERRORS] == 1)
        for dimension, slices in enumerate(rows.slices.T):
            self.sliced[:, dimension] += rows.by_arm((slices != NO_SLICE) & known[ERRORS])
        add_cells(self.cost, place * COST_GRID.size, COST, COST_GRID.cells(present[COST]))
        cells = LATENCY_GRID.cells(latency := present[LATENCY])
        add_cells(self.latency, place * LATENCY_GRID.size, LATENCY, cells)
        # An unknown latency stands as zero, which is its cell's own value.
        at = rows.canary * LATENCY_GRID.size + cells
        self.latency_offsets += summed(at, latency - _LATENCIES[cells], 2, LATENCY_GRID.size)
        for column, scale in enumerate(plan.scales):
            self.low[..., column] += count(known[column] & scale.in_worst_third(present[column]))
            cells = cells_within_bars(LinearGrid(scale.low, scale.high), present[column])
            first = (place * len(plan.scales) + column) * _SCORE_CELLS
            add_cells(self.scores, first, column, cells)

    def add_runaways(self, rows: Rows, row: Ints, member_of: Ints, thresholds: Thresholds) -> None:
        """Counts what the cap takes off costs, so that a report can give the real ones."""
        beyond = rows.values[:, COST][row] - thresholds.cost_cap[member_of]
        known = np.isfinite(beyond)
        place = (member_of * 2 + rows.canary[row])[known]
        for part, weights in enumerate((None, np.maximum(beyond[known], 0))):
            self.over_cap[..., part] += summed(place, weights, *self.units.shape)

    def hidden_cost(self, row: int) -> Floats:
        """By arm: what the cap takes off a slice's mean cost."""
        return self.over_cap[row, :, 1] / np.maximum(self.over_cap[row, :, 0], 1)

    def thresholds(self, fewest: int = FEWEST_VALUES) -> Thresholds:
        # A look asks several times, so they are cached until the baseline reports another value.
        key = fewest, self.day_began, self.reported[:, BASELINE].tobytes()
        if vars(self).get("known_for") != key:
            found = Thresholds.of(self.recent_latency[:, BASELINE], self.cost[:, BASELINE], fewest)
            vars(self).update(known_for=key, known=found)
        known: Thresholds = vars(self)["known"]
        return known

    def latencies(self) -> Floats:
        """By arm, what each cell stands for: the mean of the latencies in it."""
        return centred(_LATENCIES, self.latency[0], self.latency_offsets).round(6)

    def percentiles(self, rule: Rule, latency: Floats) -> Floats:
        """By slice and arm, from such histograms."""
        cumulative = np.cumsum(latency, axis=2)
        below = (1 - TAILS[rule.metric]) * (cumulative[..., -1:] - 1)
        cells = np.argmax(cumulative > np.rint(below), axis=2)
        return np.where(cumulative[..., -1] > 0, self.latencies()[np.arange(2), cells], np.nan)

    def lately(self, rule: Rule, row: int) -> RecentFigures | None:
        """A slice's percentiles since yesterday began, if that leaves out any of the canary's."""
        recent = self.recent_latency[[row]]
        if not 0 < (count := recent[0, CANARY].sum()) < self.latency[row, CANARY].sum():
            return None
        ((baseline, canary),) = self.percentiles(rule, recent)
        return RecentFigures(observations=round(count), baseline=baseline, canary=canary)

    def plain(self, rule: Rule) -> Floats:
        """By slice and arm, the rule's figure over the events counted."""
        reported = self.reported[..., rule.column]
        if rule.kind == "latency":
            return self.percentiles(rule, self.latency)
        if rule.kind == "missing":
            return 1 - ratio(reported, self.applies[..., rule.column])
        return ratio((self.low if rule.kind == "low" else self.sums)[..., rule.column], reported)

    def moments(self, plan: Plan, rule: Rule) -> Floats:
        """By slice and arm: the count, the sum and the sum of squares of the values' badness."""
        if rule.kind == "mean":
            scale = plan.scales[rule.column]
            cells = self.scores[:, :, rule.column]
            values = scale.badness(LinearGrid(scale.low, scale.high).values())
        elif rule.relative:
            is_cost = rule.kind == "cost"
            grid, cells = (COST_GRID, self.cost) if is_cost else (LATENCY_GRID, self.latency)
            values = np.log(np.maximum(grid.values(), grid.smallest))
        else:
            events = (self.applies if rule.kind == "missing" else self.reported)[..., rule.column]
            bad = np.nan_to_num(self.plain(rule)) * events
            cells, values = np.dstack([events - bad, bad]), np.arange(2.0)
        return np.dstack([cells @ values**power for power in range(3)])

    def room(self, rule: Rule) -> float:
        """How far within its overall margin an equal canary's mean harm lies."""
        if rule.kind == "cost":
            return rule.tolerance / (1 + rule.tolerance) / COST_CAP
        if rule.kind != "latency":
            return rule.tolerance
        tail, latencies = TAILS[rule.metric], self.recent_latency[0, BASELINE]
        slow = (1 + rule.tolerance) * self.thresholds(1).latency(rule) < _LATENCIES
        return max(tail - float(latencies @ slow) / max(latencies.sum(), 1), 0)

    @property
    def events_a_unit(self) -> float:
        return float((self.reported[0, :, ERRORS].sum() + 1) / (self.units[0].sum() + 1))

    def answers(self, column: int) -> Floats:
        """By arm: the events that should have this value. A request that failed need have none."""
        due: Floats = self.applies[0, :, column] - self.errors
        return due

    def constant(self, plan: Plan) -> Flags:
        """By rule: both arms have had the very same latencies or costs, such as none but zero."""
        return np.array([rule.relative and self._is_same(rule) for rule in plan.rules], bool)

    def _is_same(self, rule: Rule) -> bool:
        reported = self.reported[0, :, rule.column]
        baseline, canary = ratio(self.sums[0, :, rule.column], reported)
        if not math.isclose(baseline, canary, rel_tol=1e-9):
            return False
        counts = (self.cost if rule.kind == "cost" else self.latency)[0] / reported[:, None]
        return np.allclose(counts[0], counts[1], rtol=1e-9, atol=0)

    def mostly_lacks(self, column: int) -> bool:
        """Most of the baseline's events have no score for this criterion."""
        return bool(2 * self.reported[0, BASELINE, column] < self.applies[0, BASELINE, column])
