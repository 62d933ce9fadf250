"""Tests on units' totals, made afresh at checkpoints that each have their share of alpha.

Totals change as a unit returns, so they cannot feed a running bet (Ankargren, Frånberg and
Schultzberg, "The Peeking Problem 2.0", 2023).
"""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.decision import Check, State
from antimode.guard.inference.coverage import GATING_SHARE
from antimode.guard.inference.measures import COST_CAP, COST_GRID, cost_caps
from antimode.guard.inference.totals import BEGAN, PAIRED, RETURNS, SCOPES, Totals
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.matching import matched_sets
from antimode.guard.plan import Plan, Rule
from antimode.rubric.scored import ESCALATION
from antimode.stats.arrays import Flags, Floats, Ints, finite, ratio, summed
from antimode.stats.bounds import mean_p_value, mean_upper_bound

SHARE_OF_ALPHA = 0.25
"""Of the chance of a false halt, where events have units."""
_GROWTH, _FEWEST_UNITS = math.sqrt(2), 20
_UNSEEN_TIMES = 10
"""A bound on cost allows for units not yet seen that cost this many times the baseline's mean."""


class UnitTest(msgspec.Struct):
    """One rule in one scope. Harms are differences over `size`, from -1 to 1."""

    rule: int
    scope: int
    figures: list[float]
    units: list[int]
    """Both by arm."""
    sets: int
    size: float
    harm: tuple[float, float]
    """The mean and its standard error."""
    excess: tuple[float, float]
    """The same, after the canary's allowance on latency or cost."""
    margin: float
    required: bool
    alpha: float = 0.0
    pass_alpha: float = 0.0

    def p_value(self, of_excess: bool) -> float:
        mean, error = self.excess if of_excess else self.harm
        return mean_p_value(mean, error, self.sets, self.margin * of_excess)

    def _bound(self, moments: tuple[float, float], side: int, alpha: float) -> float:
        mean, error, sets = np.array([side * moments[0], moments[1], self.sets])[:, None]
        return side * float(mean_upper_bound(mean, error, sets, alpha)[0])

    def state(self, plan: Plan) -> State:
        """Which units go on depends on the arm, so their later events can stop but not revert."""
        rule = plan.unit_rules[self.rule]
        if self.excess[0] > self.margin:
            if self._bound(self.harm, -1, self.alpha) <= 0:
                return "open"
            owed = rule.kind == "missing" and plan.scales[rule.column].wait
            may_fail = not (self.scope or owed or rule.kind == "latency")
            failed = may_fail and self._bound(self.excess, -1, self.alpha) > self.margin
            return "fail" if failed else "worse"
        if not self.pass_alpha:
            return "open"
        free = rule.relative and not any(self.figures)
        return (
            "pass"
            if free or self._bound(self.excess, 1, self.pass_alpha) <= self.margin
            else "open"
        )

    def check(self, plan: Plan) -> Check:
        rule, state = plan.unit_rules[self.rule], self.state(plan)
        sides = (-1, self.alpha), (1, self.pass_alpha or self.alpha)
        ends = [self.size * np.clip(self._bound(self.harm, *side), -1, 1) for side in sides]
        tolerance = (
            rule.tolerance * self.figures[BASELINE] if rule.relative else self.margin * self.size
        )
        return Check(
            metric=rule.metric,
            slice=SCOPES[self.scope],
            state=state,
            baseline=self.figures[BASELINE],
            canary=self.figures[CANARY],
            difference=self.harm[0] * self.size,
            interval=(min(ends), max(ends)),
            n_baseline=self.units[BASELINE],
            n_canary=self.units[CANARY],
            tolerance=finite(tolerance),
            lower_is_better=rule.worst_case > 0,
            blocking=self.required and state != "pass",
            alpha=self.alpha,
            p_value=self.p_value(of_excess=state != "worse"),
        )


def are_needed(plan: Plan, totals: Totals) -> bool:
    """Where nearly every unit is one request, its first window is all of it."""
    events = totals.events[totals.canary, 0]
    written = bool(plan.cost_per_unit and plan.cost_per_unit.required)
    return written or bool(events.sum() > (1 + GATING_SHARE) * len(events))


def unit_tests(plan: Plan, totals: Totals) -> Iterator[UnitTest]:
    order = np.lexsort((totals.facts[:, BEGAN], totals.facts[:, RETURNS]))
    sums, canary = totals.sums[order].astype(float), totals.canary[order]
    events = sums[:, :, -1, 1]
    for scope in range(len(SCOPES)):
        gating = scope < 2 and events[canary, scope].sum() > GATING_SHARE * events[canary, 0].sum()
        for index, rule in enumerate(plan.unit_rules):
            values = ratio(sums[:, scope, index, 0], sums[:, scope, index, 1])
            if rule.column == ESCALATION:
                values = np.ceil(values)
            elif rule.kind == "cost":
                values *= events[:, scope]
            arms = [values[~np.isnan(values) & (canary == arm)] for arm in (0, 1)]
            if min(map(len, arms)) < 2:
                continue
            if rule.kind == "missing" and (arms[BASELINE].mean() > 0.5 or arms[CANARY].min() == 1):
                continue
            bounded, size = _bounded(rule, values, canary, arms[BASELINE])
            harms = _differences(bounded, totals, order) / size
            if (sets := len(harms)) > 1:
                means, errors = harms.mean(axis=0), harms.std(axis=0, ddof=1) / math.sqrt(sets)
                harm, excess = zip(means.tolist(), errors.tolist(), strict=True)
                margin = rule.slice_tolerance if scope else rule.tolerance
                kinds = ("mean",) if scope else ("mean", "rate", "cost")
                yield UnitTest(
                    index,
                    scope,
                    [float(arm.mean()) for arm in arms],
                    [len(arm) for arm in arms],
                    sets,
                    size,
                    harm,
                    excess,
                    0 if rule.relative else margin,
                    bool(gating and rule.kind in kinds and not plan.is_optional(rule)),
                )


def _bounded(rule: Rule, values: Floats, canary: Flags, baseline: Floats) -> tuple[Floats, float]:
    """The values as they are and after the allowance, and the most that a difference can be."""
    if not rule.relative:
        return np.column_stack([values, values]), rule.worst_case
    cap = float(cost_caps(summed(COST_GRID.cells(baseline), None, 1, COST_GRID.size))[0])
    allowed = np.where(canary, values / (1 + rule.tolerance), values)
    bounded = np.minimum(np.column_stack([values, allowed]), cap)
    return bounded, max(float(np.nanmax(bounded)), cap * _UNSEEN_TIMES / COST_CAP)


def _differences(values: Floats, totals: Totals, order: Ints) -> Floats:
    """Canary minus baseline, for each paired unit and each set matched by first exposure."""
    facts, canary = totals.facts[order], totals.canary[order]
    split = np.flatnonzero(facts[:, PAIRED] == 0)
    strata = facts[split, RETURNS].astype(np.int64)
    sets = matched_sets(values[split], strata, split, canary[split], np.zeros((2, 2, 2, 2)))
    matched = np.diff(sets.values).reshape(2, -1).T
    by_key = np.empty_like(values)
    by_key[order] = values
    halves = np.flatnonzero((np.diff(totals.keys) == 1) & (totals.facts[1:, PAIRED] > 0))
    differences = np.concatenate([matched, by_key[halves + 1] - by_key[halves]])
    known: Floats = differences[~np.isnan(differences[:, 0])]
    return known


class Checkpoints(msgspec.Struct):
    tests: list[UnitTest] = []
    """As of the latest."""
    taken: int = 0
    chances: int = 0
    """Those since the last rise at which a pass was possible."""
    events: float = 0.0
    age: float = 0.0

    def begin_anew(self) -> None:
        self.tests, self.chances, self.events, self.age = [], 0, 0, 0

    def take_if_due(self, plan: Plan, totals: Totals, age: float, ripe: bool, last: bool) -> None:
        """Whenever the events or their `age` have grown by half of a doubling.

        `ripe` says that the step has the units and the time to pass. No outcome has a say in this.
        """
        events = totals.canary_events()
        grown = events >= _GROWTH * self.events or age >= _GROWTH * self.age or last
        due = (grown and events > self.events) or (ripe and not self.chances)
        few = totals.canary.sum() < min(_FEWEST_UNITS, plan.settings.min_units)
        if not due or few or not are_needed(plan, totals):
            return
        self.tests, alpha = list(unit_tests(plan, totals)), plan.settings.alpha
        for test in self.tests:
            test.alpha = alpha * SHARE_OF_ALPHA * _share(self.taken, 10) / len(self.tests)
            test.pass_alpha = alpha * _share(self.chances, 4) * ripe
        self.taken, self.chances = self.taken + 1, self.chances + ripe
        self.events, self.age = events, age

    def vouch(self, plan: Plan, totals: Totals) -> bool:
        required = [test.state(plan) == "pass" for test in self.tests if test.required]
        return all(required) and (bool(self.chances) or not are_needed(plan, totals))


def _share(number: int, half: int) -> float:
    """Shares that add up to one over all numbers from 0, and to half of it over the first few."""
    return half / ((number + half) * (number + half + 1))
