"""Tests on units' totals, made afresh at checkpoints that each have their share of alpha.

Totals change as a unit returns, so they cannot feed a running bet (Ankargren, Frånberg and
Schultzberg, "The Peeking Problem 2.0", 2023).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from antimode.guard.decision import Check, State
from antimode.guard.inference.evidence import WORSE_FROM
from antimode.guard.inference.measures import COST_CAP, COST_GRID, cost_caps
from antimode.guard.inference.totals import BEGAN, PAIRED, SCOPES, VISITOR, Totals
from antimode.guard.intake.arms import BASELINE, CANARY, REPEATED
from antimode.guard.intake.matching import matched_sets
from antimode.guard.plan import GATING_SHARE, WEIGHT_OF_A_MEAN, Plan, Rule
from antimode.guard.ramp import Stage
from antimode.rubric.scored import ESCALATION
from antimode.stats.arrays import Flags, Floats, finite, ratio, summed
from antimode.stats.bounds import mean_p_value, mean_upper_bound

SHARE_OF_ALPHA = 0.25
"""Of the chance of a false halt, where events have units."""
_GROWTH, _GROWTH_ONCE_LONG_ENOUGH = 1.5, 1.25
_FEWEST_UNITS = 20
_MANY_LATER = 0.1
"""Where this share of the events come after a first window, they need a pass of their own."""
_EARLY_CHECKPOINTS = 15
"""So many have half of the alpha for halting."""
_SPENT, _SPENT_TOO_SOON = 1 / 6, 1 / 60
"""The share of what is left of a pass's alpha that a checkpoint spends, and that one spends at
which not even an equal canary could pass."""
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
    pass_margin: float
    required: bool
    alpha: float = 0.0
    pass_alpha: float = 0.0

    @property
    def room(self) -> float:
        """How far within the margin an equal canary's excess lies."""
        return self.pass_margin + self.harm[0] - self.excess[0]

    @property
    def p_worse(self) -> float:
        """Of harm beyond half the tolerance. Only the baseline's unseen failures could undo it."""
        half = WORSE_FROM * (self.margin + self.harm[0] - self.excess[0])
        return mean_p_value(*self.harm, self.sets, half, self.units[BASELINE])

    @property
    def p_fail(self) -> float:
        return mean_p_value(*self.excess, self.sets, self.margin)

    def bound(self, moments: tuple[float, float], side: int, alpha: float) -> float:
        mean, error, sets = np.array([side * moments[0], moments[1], self.sets])[:, None]
        return side * float(mean_upper_bound(mean, error, sets, alpha)[0])

    def clears(self, plan: Plan, slack: float = 1.0) -> bool:
        free = plan.total_rules[self.rule].relative and not any(self.figures)
        margin = self.pass_margin + (slack - 1) * self.room
        return self.pass_alpha > 0 and (
            free or self.bound(self.excess, 1, self.pass_alpha) <= margin
        )

    def is_beyond(self, plan: Plan) -> bool:
        rule = plan.total_rules[self.rule]
        return self.excess[0] > self.margin and (rule.kind != "requests" or rule.required)

    def state(self, plan: Plan) -> State:
        """Which units go on depends on the arm, so their later events can stop but not revert."""
        rule = plan.total_rules[self.rule]
        if self.is_beyond(plan) and self.p_worse <= self.alpha:
            owed = rule.kind == "missing" and plan.scales[rule.column].wait
            may_fail = not (self.scope or owed or rule.kind == "latency")
            return "fail" if may_fail and self.p_fail <= self.alpha else "worse"
        return "pass" if self.clears(plan) else "open"

    def check(self, plan: Plan) -> Check:
        rule, state = plan.total_rules[self.rule], self.state(plan)
        sides = (-1, self.alpha), (1, self.pass_alpha or self.alpha)
        ends = [self.size * np.clip(self.bound(self.harm, *side), -1, 1) for side in sides]
        allowance = rule.tolerance * self.figures[BASELINE] * np.sign(self.size) * rule.relative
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
            tolerance=finite(allowance + self.margin * self.size),
            ruled_out=allowance + self.pass_margin * self.size if state == "pass" else None,
            lower_is_better=self.size > 0,
            alpha=self.alpha,
            p_value=self.p_worse if state == "worse" else self.p_fail,
        )

    def is_needed(self, plan: Plan, stage: Stage) -> bool:
        """Before the whole proof, first windows stand for all but what accumulates."""
        rule, whole = plan.total_rules[self.rule], any(need.in_slices for need in stage.needs)
        asked = self.required and bool(stage.needs) and stage.asks(plan, rule)
        return asked and (whole or rule.accumulates)


@dataclass(frozen=True)
class Followed:
    """The totals as they stand, once all before `settled` is in."""

    plan: Plan
    totals: Totals
    settled: float
    last_rise: float
    after_shadow: bool

    def each_once(self) -> Flags:
        """Every unit's first observation, or those since the last rise if they are more."""
        first, latest = self.totals.facts[:, VISITOR] != REPEATED, self.since_last_rise()
        canary = self.totals.canary
        return first if first[canary].sum() >= latest[canary].sum() else latest

    def since_last_rise(self) -> Flags:
        return self.totals.facts[:, BEGAN] >= self.last_rise

    def whole_visits(self, rule: Rule) -> Flags:
        """The units that show all of a quantity that accumulates."""
        plan, totals = self.plan, self.totals
        unseen = (totals.facts[:, PAIRED] > 0) & self.after_shadow & (not plan.shows_unseen(rule))
        return totals.has_ended(plan, self.settled - plan.column_waits[rule.column]) & ~unseen

    def tests(self, chosen: Flags) -> Iterator[UnitTest]:
        plan, canary = self.plan, self.totals.canary
        events = self.totals.events[chosen]
        # Where nearly every unit is one request, its first window is all of it.
        repeats = events[:, 0].sum() > (1 + GATING_SHARE) * len(events)
        shares = events[canary[chosen]].sum(axis=0) / max(events[canary[chosen], 0].sum(), 1)
        for scope in np.flatnonzero(events.any(axis=0)).tolist():
            found = {}
            for index, rule in enumerate(plan.total_rules):
                always = rule.accumulates and (rule.required or rule.column == ESCALATION)
                if (repeats or always) and not (scope and rule.accumulates):
                    kept = chosen & self.whole_visits(rule) if rule.accumulates else chosen
                    values = np.where(kept, self._values(index, scope), np.nan)
                    arms = [values[~np.isnan(values) & (canary == arm)] for arm in (0, 1)]
                    if _is_comparable(rule, arms):
                        found[index] = arms, *_bounded(rule, values, canary, arms)
            if not found:
                continue
            sets, means, errors = self._compared(np.hstack([f[1] / f[2] for f in found.values()]))
            for at, (index, (arms, _, size)) in enumerate(found.items()):
                rule = plan.total_rules[index]
                margin = 0 if rule.relative else rule.slice_tolerance if scope else rule.tolerance
                followed = rule.kind in (("mean",) if scope else ("mean", "rate"))
                required = followed and scope < 2 and shares[1] > (GATING_SHARE, _MANY_LATER)[scope]
                required |= rule.accumulates and (rule.kind != "requests" or rule.required)
                if sets[2 * at] > 1:
                    yield UnitTest(
                        index,
                        scope,
                        [float(arm.mean()) for arm in arms],
                        [len(arm) for arm in arms],
                        int(sets[2 * at]),
                        size,
                        (float(means[2 * at]), float(errors[2 * at])),
                        (float(means[2 * at + 1]), float(errors[2 * at + 1])),
                        margin,
                        float(plan.pass_margin(rule, shares[scope])) if scope else margin,
                        bool(required and not plan.is_optional(rule)),
                    )

    def _values(self, index: int, scope: int) -> Floats:
        rule, events = self.plan.total_rules[index], self.totals.events[:, scope].astype(float)
        values = ratio(*self.totals.sums[:, scope, index].astype(float).T)
        if rule.column == ESCALATION:
            return np.ceil(values)
        return events if rule.kind == "requests" else values * (events if rule.accumulates else 1)

    def _compared(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """By column, of paired units and of sets matched by first exposure: n, mean and error."""
        facts, keys, columns = self.totals.facts, self.totals.keys, values.shape[1]
        split = np.flatnonzero(facts[:, PAIRED] == 0)
        split = split[np.lexsort((facts[split, BEGAN], facts[split, VISITOR]))]
        matched = matched_sets(
            values[split],
            facts[split, VISITOR].astype(np.int64),
            split,
            self.totals.canary[split],
            np.zeros((REPEATED + 1, columns, 2, 1, 2)),
        )
        halves = np.flatnonzero((np.diff(keys) == 1) & (facts[1:, PAIRED] > 0))
        paired = values[halves + 1] - values[halves]
        harms = np.append(np.diff(matched.values), paired[~np.isnan(paired)])
        column = np.append(matched.series, np.nonzero(~np.isnan(paired))[1])
        sets, sums, squares = (summed(column, harms**power, columns) for power in range(3))
        means = ratio(sums, sets)
        return sets, means, np.sqrt(ratio(np.maximum(ratio(squares, sets) - means**2, 0), sets - 1))


def _is_comparable(rule: Rule, arms: list[Floats]) -> bool:
    """Scores that the baseline mostly lacks, or the canary wholly, are no verdict on it."""
    if min(map(len, arms)) < 2:
        return False
    return rule.kind != "missing" or (arms[BASELINE].mean() <= 0.5 and arms[CANARY].min() < 1)


def _bounded(rule: Rule, values: Floats, canary: Flags, arms: list[Floats]) -> tuple[Floats, float]:
    """The values as they are and after the allowance, and the difference at which all is lost."""
    if not rule.relative:
        return np.column_stack([values, values]), rule.worst_case
    cap = float(cost_caps(summed(COST_GRID.cells(arms[BASELINE]), None, 1, COST_GRID.size))[0])
    # A shift in requests may be harm in either direction.
    side = -1 if rule.kind == "requests" and arms[CANARY].mean() < arms[BASELINE].mean() else 1
    allowed = np.where(canary, values / (1 + side * rule.tolerance), values)
    bounded = np.minimum(np.column_stack([values, allowed]), cap)
    return bounded, side * max(float(np.nanmax(bounded)), cap * _UNSEEN_TIMES / COST_CAP)


class Checkpoints(msgspec.Struct):
    tests: list[UnitTest] = []
    """As of the latest."""
    taken: int = 0
    could_pass: bool = False
    """The step had the units and the time to pass at the latest."""
    unspent: dict[int, float] = {}
    """By rule and scope: the share of alpha that this step's passes have left."""
    earlier_events: float = 0.0
    events: float = 0.0
    age: float = 0.0

    def begin_step(self, totals: Totals) -> None:
        self.could_pass, self.unspent, self.events, self.age = False, {}, 0, 0
        self.earlier_events = totals.canary_events()

    def take_if_due(
        self, followed: Followed, stage: Stage, age: float, long_enough: bool, last: bool
    ) -> None:
        """Whenever the step's events or their `age` have grown enough. No outcome has a say."""
        plan, totals = followed.plan, followed.totals
        events = totals.canary_events() - self.earlier_events
        growth = _GROWTH_ONCE_LONG_ENOUGH if long_enough else _GROWTH
        fewest = min(_FEWEST_UNITS, plan.settings.min_units)
        grown = (
            events >= growth * self.events or age >= growth * self.age
        ) and events > self.events
        if not (grown or last or long_enough > self.could_pass) or totals.canary.sum() < fewest:
            return
        summing = (rule for rule in plan.total_rules if rule.accumulates)
        long_enough &= all(followed.whole_visits(r)[totals.canary].sum() >= fewest for r in summing)
        if not (long_enough or last or (grown and events >= fewest)):
            return
        self.tests, alpha = list(followed.tests(followed.each_once())), plan.settings.alpha
        turn = self.taken + _EARLY_CHECKPOINTS
        halting = alpha * SHARE_OF_ALPHA * _EARLY_CHECKPOINTS / (turn * (turn + 1))
        weights = [
            (WEIGHT_OF_A_MEAN if plan.total_rules[test.rule].kind == "mean" else 1)
            / (1 + test.scope) ** 2
            for test in self.tests
        ]
        for test, weight in zip(self.tests, weights, strict=True):
            test.alpha = halting * weight / sum(weights)
            left = self.unspent.get(key := test.rule * len(SCOPES) + test.scope, 1.0)
            reach = test.bound((0, test.excess[1]), 1, alpha * left * _SPENT)
            soon = 0.9 * reach > test.room * (stage.needs[0].slack if stage.needs else 1)
            spent = left * (_SPENT_TOO_SOON if soon else _SPENT) * long_enough
            test.pass_alpha, self.unspent[key] = alpha * spent, left - spent
        self.taken, self.could_pass, self.events, self.age = (
            self.taken + 1,
            long_enough,
            events,
            age,
        )
