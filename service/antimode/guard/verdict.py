"""From checks to a verdict. A rollout, a replay and a comparison all decide here."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from antimode.guard.decision import Verdict
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arrivals import CANARY
from antimode.guard.plan import Plan
from antimode.stats.arrays import Flags, Ints

PASS, OPEN, WORSE, FAIL = range(4)


class Concern(NamedTuple):
    """Something other than a check that stands between a canary and its promotion."""

    cause: str
    sentence: str
    shown: bool = True
    """Enough to stop. Otherwise it only holds a promotion back until it clears or is shown."""
    waivable: bool = True
    """Once a person resumes, it no longer holds a promotion back."""


def states_of(plan: Plan, counts: ArmCounts, passed: Flags, worse: Flags, failed: Flags) -> Ints:
    """By slice and rule, from what the tests have shown.

    Scores that the canary has never sent are a fault in reporting, and those that an evaluator
    still owes are the evaluator's. Either is grounds for a stop, but no verdict on the canary.
    """
    missing = [(i, rule.column) for i, rule in enumerate(plan.rules) if rule.kind == "missing"]
    states = np.where(failed, FAIL, np.where(worse, WORSE, np.where(passed, PASS, OPEN)))
    for index, column in missing:
        if not counts.reported[0, CANARY, column]:
            states[states[:, index] > OPEN, index] = OPEN
        elif plan.scales[column].wait:
            states[:, index] = np.minimum(states[:, index], WORSE)
    return states


def worse_cause(metric: str, slice_name: str) -> str:
    return f"worse:{metric.partition('.')[0]}:{slice_name}"


class Grounds(NamedTuple):
    failed: bool
    """A check has failed, or a hard gate is broken."""
    causes: set[str]
    """Each reason to stop: checks that are worse, and concerns that are shown."""
    concerns: list[Concern]
    vouched: bool
    """Every required check has passed, on enough units."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        slice_names: list[str],
        states: Ints,
        breached: bool,
        concerns: list[Concern],
        vouched: bool,
    ) -> "Grounds":
        worse = np.argwhere(states == WORSE)
        causes = {worse_cause(plan.rules[rule].metric, slice_names[row]) for row, rule in worse}
        causes |= {concern.cause for concern in concerns if concern.shown}
        return cls(breached or bool((states == FAIL).any()), causes, concerns, vouched)

    def holds(self, accepted: Collection[str] = ()) -> list[Concern]:
        return [c for c in self.concerns if c.cause not in accepted or not c.waivable]

    def verdict(self, accepted: Collection[str] = ()) -> Verdict:
        """`accepted` are the causes on which a person has resumed."""
        if self.failed:
            return "revert"
        if self.causes.difference(accepted):
            return "stop"
        return "promote" if self.vouched and not self.holds(accepted) else "wait"
