"""Fixed-sample tests on units' totals, as they stand at one moment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from antimode.guard.decision import Check, State
from antimode.guard.inference.measures import COST_CAP, COST_GRID, cost_caps
from antimode.guard.inference.totals import BEGAN, PAIRED, SCOPES, VISITOR, Totals
from antimode.guard.intake.arms import BASELINE, CANARY, REPEATED
from antimode.guard.intake.matching import matched_sets
from antimode.guard.plan import GATING_SHARE, WORSE_FROM, Plan, Rule
from antimode.guard.ramp import Stage
from antimode.rubric.scored import ESCALATION
from antimode.stats.arrays import Flags, Floats, finite, ratio, summed
from antimode.stats.bounds import mean_p_value, mean_upper_bound

_MANY_LATER = 0.1
"""Where this share of the events come after a first window, they need a pass of their own."""
_UNSEEN_TIMES = 10
"""A bound on cost allows for units not yet seen that cost this many times the baseline's mean."""


class TotalsTest(msgspec.Struct):
    """One rule in one scope. Harms are differences over `size`, from -1 to 1."""

    rule: Rule
    scope: int
    figures: list[float]
    """By arm, the mean over its units."""
    units: list[int]
    sets: int
    """The number of pairs and matched sets."""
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
    def name(self) -> tuple[str, str]:
        """The metric and the slice of its check."""
        return self.rule.metric, SCOPES[self.scope]

    @property
    def room(self) -> float:
        """How far within the margin an equal canary's excess lies."""
        return self.pass_margin + self.harm[0] - self.excess[0]

    @property
    def p_worse(self) -> float:
        """The p-value of harm beyond half the tolerance, allowing for rare baseline failures."""
        half = WORSE_FROM * (self.margin + self.harm[0] - self.excess[0])
        return mean_p_value(*self.harm, self.sets, half, self.units[BASELINE])

    @property
    def p_fail(self) -> float:
        return mean_p_value(*self.excess, self.sets, self.margin)

    def bound(self, moments: tuple[float, float], side: int, alpha: float) -> float:
        mean, error, sets = np.array([side * moments[0], moments[1], self.sets])[:, None]
        return side * float(mean_upper_bound(mean, error, sets, alpha)[0])

    def clears(self, slack: float = 1.0) -> bool:
        free = self.rule.relative and not any(self.figures)
        margin = self.pass_margin + (slack - 1) * self.room
        return self.pass_alpha > 0 and (
            free or self.bound(self.excess, 1, self.pass_alpha) <= margin
        )

    @property
    def is_beyond(self) -> bool:
        return self.excess[0] > self.margin and not self.rule.is_only_watched

    def state(self, plan: Plan) -> State:
        """Which units go on depends on the arm, so their later events can stop but not revert."""
        if self.is_beyond and self.p_worse <= self.alpha:
            may_fail = not (self.scope or plan.is_owed(self.rule) or self.rule.kind == "latency")
            return "fail" if may_fail and self.p_fail <= self.alpha else "worse"
        return "pass" if self.clears() else "open"

    def check(self, plan: Plan) -> Check:
        rule, state = self.rule, self.state(plan)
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

    def blocks(self, plan: Plan, stage: Stage) -> bool:
        """Before the whole proof, a step waits only for the totals that accumulate."""
        asked = self.required and bool(stage.needs) and stage.asks(plan, self.rule)
        needed = asked and (stage.needs_slices or self.rule.accumulates)
        return needed and not self.clears(stage.slack)


class _Column(NamedTuple):
    rule: Rule
    arms: list[Floats]
    """Each arm's values."""
    harms: Floats
    """By unit: the value over `size`, as it is and after the canary's allowance."""
    size: float


@dataclass(frozen=True)
class TotalsTests:
    """Makes the tests. Every event that began before `settled` is in the totals."""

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
        """The units whose total can be trusted: their visit has ended, and was not a shadow's."""
        plan, totals = self.plan, self.totals
        unseen = (totals.facts[:, PAIRED] > 0) & self.after_shadow & (not plan.shows_unseen(rule))
        return totals.has_ended(plan, self.settled - plan.column_waits[rule.column]) & ~unseen

    def tests(self, chosen: Flags) -> Iterator[TotalsTest]:
        """One test for each scope and rule, over the chosen units."""
        events = self.totals.events[chosen]
        # Where nearly every unit is one request, its first window is all of it.
        repeats = bool(events[:, 0].sum() > (1 + GATING_SHARE) * len(events))
        ours = events[self.totals.canary[chosen]].sum(axis=0)
        for scope in np.flatnonzero(events.any(axis=0)).tolist():
            if not (found := [*self._columns(chosen, scope, repeats)]):
                continue
            compared = self.compared(np.hstack([column.harms for column in found]))
            for column, (plain, allowed) in zip(found, compared.reshape(-1, 2, 3), strict=True):
                if plain[0] > 1:
                    yield self._test(column, scope, ours / max(ours[0], 1), plain, allowed)

    def _columns(self, chosen: Flags, scope: int, repeats: bool) -> Iterator[_Column]:
        canary = self.totals.canary
        for index, rule in enumerate(self.plan.total_rules):
            always = rule.accumulates and (rule.required or rule.column == ESCALATION)
            if (repeats or always) and not (scope and rule.accumulates):
                kept = chosen & self.whole_visits(rule) if rule.accumulates else chosen
                values = np.where(kept, self._values(index, scope), np.nan)
                arms = [values[~np.isnan(values) & (canary == arm)] for arm in (0, 1)]
                if _is_comparable(rule, arms):
                    bounded, size = _bounded(rule, values, canary, arms)
                    yield _Column(rule, arms, bounded / size, size)

    def _test(self, column: _Column, scope: int, shares: Floats, *compared: Floats) -> TotalsTest:
        """`shares` gives each scope's part of the canary's events."""
        plan, rule = self.plan, column.rule
        margin = 0 if rule.relative else rule.slice_tolerance if scope else rule.tolerance
        if rule.accumulates:
            required = not rule.is_only_watched
        elif scope:
            required = rule.kind == "mean" and scope == 1 and shares[1] > _MANY_LATER
        else:
            required = rule.shows_collapse and shares[1] > GATING_SHARE
        (sets, harm, error), (_, excess, excess_error) = (part.tolist() for part in compared)
        return TotalsTest(
            rule=rule,
            scope=scope,
            figures=[float(arm.mean()) for arm in column.arms],
            units=[len(arm) for arm in column.arms],
            sets=int(sets),
            size=column.size,
            harm=(harm, error),
            excess=(excess, excess_error),
            margin=margin,
            pass_margin=float(plan.pass_margin(rule, shares[scope])) if scope else margin,
            required=bool(required and not plan.is_optional(rule)),
        )

    def _values(self, index: int, scope: int) -> Floats:
        rule, events = self.plan.total_rules[index], self.totals.events[:, scope].astype(float)
        values = ratio(*self.totals.sums[:, scope, index].astype(float).T)
        if rule.column == ESCALATION:
            return np.ceil(values)
        return events if rule.kind == "requests" else values * (events if rule.accumulates else 1)

    def compared(self, values: Floats) -> Floats:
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
        errors = np.sqrt(ratio(np.maximum(ratio(squares, sets) - means**2, 0), sets - 1))
        return np.column_stack([sets, means, errors])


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
