"""From checks to a verdict. A rollout, a replay and a comparison all decide here."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

import numpy as np

from antimode.guard.concern import Concern
from antimode.guard.decision import State, Verdict
from antimode.guard.health.gates import BROKEN, Breach, GateRecord
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arms import CANARY
from antimode.guard.plan import Plan, subject_of
from antimode.stats.arrays import Flags, Ints

PASS, OPEN, WORSE, FAIL = range(4)
STATES: tuple[State, ...] = get_args(State)


def states_of(plan: Plan, counts: ArmCounts, passed: Flags, worse: Flags, failed: Flags) -> Ints:
    """By slice and rule, from what the tests have shown.

    Scores that the canary has never sent are a fault in reporting, and those that an evaluator
    still owes are the evaluator's: grounds for a stop, but no verdict on the canary. Scores that
    the baseline mostly lacks too are grounds for neither.
    """
    missing = [(i, rule.column) for i, rule in enumerate(plan.rules) if rule.kind == "missing"]
    states = np.where(failed, FAIL, np.where(worse, WORSE, np.where(passed, PASS, OPEN)))
    for index, column in missing:
        if not counts.reported[0, CANARY, column] or counts.mostly_lacks(column):
            states[:, index] = np.minimum(states[:, index], OPEN)
        elif plan.scales[column].wait:
            states[:, index] = np.minimum(states[:, index], WORSE)
    return states


def halting(plan: Plan, slice_names: list[str], states: Ints) -> Iterator[tuple[str, str, State]]:
    for row, rule in np.argwhere(states >= WORSE):
        yield plan.rules[rule].metric, slice_names[row], STATES[states[row, rule]]


def worse_cause(metric: str, slice_name: str) -> str:
    return f"worse:{subject_of(metric)}:{slice_name}"


class Grounds(NamedTuple):
    failures: set[str]
    """Each reason to revert: checks that have failed, and hard gates that are broken."""
    causes: set[str]
    """Each reason to stop: checks that are worse, and concerns that are shown."""
    concerns: list[Concern]
    vouched: bool
    """Every required check has passed, on enough units and time."""
    breach: Breach | None

    @classmethod
    def of(
        cls,
        checks: Iterable[tuple[str, str, State]],
        gates: Mapping[str, GateRecord],
        concerns: list[Concern],
        vouched: bool,
    ) -> "Grounds":
        """`checks` gives each one's metric, slice and state."""
        found = [(worse_cause(metric, name), state) for metric, name, state in checks]
        breaches = {name: gate for name, gate in gates.items() if gate.failure}
        failures = {f"broken:{name}:{g.counts[CANARY, BROKEN]:.0f}" for name, g in breaches.items()}
        failures |= {f"fail:{cause}" for cause, state in found if state == "fail"}
        causes = {cause for cause, state in found if state == "worse"}
        causes |= {concern.cause for concern in concerns if concern.shown}
        breach = next((gate.failure for gate in breaches.values()), None)
        return cls(failures, causes, concerns, vouched, breach)

    def holds(self, accepted: Collection[str] = ()) -> list[Concern]:
        return [c for c in self.concerns if c.cause not in accepted or not c.waivable]

    def verdict(self, accepted: Collection[str] = (), may_revert: bool = True) -> Verdict:
        """`accepted` are the causes on which a person has resumed."""
        if self.failures and may_revert:
            return "revert"
        if (self.causes | self.failures).difference(accepted):
            return "stop"
        clear = self.vouched and not self.failures and not self.holds(accepted)
        return "promote" if clear else "wait"
