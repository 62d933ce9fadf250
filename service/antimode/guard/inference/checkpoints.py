"""When units' totals are tested afresh, and each such checkpoint's share of alpha.

Totals change as a unit returns, so they cannot feed a running bet (Ankargren, Frånberg and
Schultzberg, "The Peeking Problem 2.0", 2023).
"""

import msgspec

from antimode.guard.inference.totals import Totals
from antimode.guard.inference.totals_tests import TotalsTest, TotalsTests
from antimode.guard.plan import WEIGHT_OF_A_MEAN
from antimode.guard.ramp import Stage

SHARE_OF_ALPHA = 0.25
"""Where events have units, the checkpoints get this share of the chance of a false halt."""
_GROWTH, _GROWTH_ONCE_LONG_ENOUGH = 1.5, 1.25
"""The next checkpoint is due once a step's events or its span have grown by this factor."""
_FEWEST_UNITS = 20
_EARLY_CHECKPOINTS = 15
"""The first so many checkpoints share half of the alpha for halting."""
_SPENT = 1 / 6
"""A checkpoint spends this share of what is left of a pass's alpha."""
_SPENT_TOO_SOON = 1 / 60
"""It spends only this while not even an equal canary could pass."""


class Checkpoints(msgspec.Struct):
    tests: list[TotalsTest] = []
    """The results of the latest checkpoint."""
    taken: int = 0
    could_pass: bool = False
    """At the latest checkpoint, the step had the units and the time to pass."""
    unspent: dict[tuple[str, int, int], float] = {}
    """By kind of rule, column and scope: the share of alpha that this step's passes have left."""
    earlier_events: float = 0.0
    """The canary's events before this step."""
    events: float = 0.0
    age: float = 0.0
    """This step's events and its span in seconds, at the latest checkpoint."""

    def begin_step(self, totals: Totals) -> None:
        self.could_pass, self.unspent, self.events, self.age = False, {}, 0, 0
        self.earlier_events = totals.canary_events()

    def take_if_due(
        self, testing: TotalsTests, stage: Stage, age: float, long_enough: bool, last: bool
    ) -> None:
        """One is due when the step's events or `age` have grown enough, whatever the scores."""
        plan, totals = testing.plan, testing.totals
        events = totals.canary_events() - self.earlier_events
        growth = _GROWTH_ONCE_LONG_ENOUGH if long_enough else _GROWTH
        fewest = min(_FEWEST_UNITS, plan.settings.min_units)
        older = age >= growth * self.age
        grown = events > self.events and (older or events >= growth * self.events)
        is_first_chance = long_enough and not self.could_pass
        if not (grown or last or is_first_chance) or totals.canary.sum() < fewest:
            return
        summing = (rule for rule in plan.total_rules if rule.accumulates)
        long_enough &= all(testing.whole_visits(r)[totals.canary].sum() >= fewest for r in summing)
        if not (long_enough or last or (grown and events >= fewest)):
            return
        self.tests, alpha = list(testing.tests(testing.each_once())), plan.settings.alpha
        turn = self.taken + _EARLY_CHECKPOINTS
        halting = alpha * SHARE_OF_ALPHA * _EARLY_CHECKPOINTS / (turn * (turn + 1))
        weights = [
            (WEIGHT_OF_A_MEAN if test.rule.kind == "mean" else 1) / (1 + test.scope) ** 2
            for test in self.tests
        ]
        for test, weight in zip(self.tests, weights, strict=True):
            test.alpha = halting * weight / sum(weights)
            left = self.unspent.get(key := (test.rule.kind, test.rule.column, test.scope), 1.0)
            reach = test.bound((0, test.excess[1]), 1, alpha * left * _SPENT)
            too_soon = 0.9 * reach > test.room * stage.slack
            spent = left * (_SPENT_TOO_SOON if too_soon else _SPENT) if long_enough else 0.0
            test.pass_alpha, self.unspent[key] = alpha * spent, left - spent
        self.taken, self.could_pass = self.taken + 1, long_enough
        self.events, self.age = events, age
