"""From checks to a verdict. A rollout, a replay and a comparison all decide here."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

import numpy as np

from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.decision import State, Verdict
from antimode.guard.health.gates import BROKEN, Breach, GateRecord
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arms import CANARY
from antimode.guard.plan import Plan, subject_of
from antimode.stats.arrays import Flags, Ints

PASS, OPEN, WORSE, FAIL = range(4)
STATES: tuple[State, ...] = get_args(State)


def states_of(
    plan: Plan, counts: ArmCounts, passed: Flags | bool, worse: Flags, failed: Flags
) -> Ints:
    """By slice and rule, from what the tests have shown.

    Scores that the canary has never sent are a fault in reporting, and those that an evaluator
    still owes are the evaluator's: grounds for a stop, but no verdict on the canary. Scores that
    the baseline mostly lacks too are grounds for neither.
    """
    states = np.where(failed, FAIL, np.where(worse, WORSE, np.where(passed, PASS, OPEN)))
    for index, rule in enumerate(plan.rules):
        if rule.kind != "missing":
            continue
        if not counts.reported[0, CANARY, rule.column] or counts.mostly_lacks(rule.column):
            states[:, index] = np.minimum(states[:, index], OPEN)
        elif plan.is_owed(rule):
            states[:, index] = np.minimum(states[:, index], WORSE)
    return states


def halting(plan: Plan, slice_names: list[str], states: Ints) -> Iterator[tuple[str, str, State]]:
    for row, rule in np.argwhere(states >= WORSE):
        yield plan.rules[rule].metric, slice_names[row], STATES[states[row, rule]]


def cause_of(metric: str, slice_name: str, state: State = "worse") -> Cause:
    return Cause(Kind.FAILED if state == "fail" else Kind.WORSE, subject_of(metric), slice_name)


class Grounds(NamedTuple):
    causes: set[Cause]
    """Each reason to halt: a check that fails or is worse, a broken gate, a sure objection."""
    objections: list[Objection]
    passed: bool
    """The checks have shown all that this step needs, on enough units and time."""
    breach: Breach | None
    overdue: bool = False
    """A hold has blocked the step for so long that it stops the rollout."""

    @classmethod
    def of(
        cls,
        checks: Iterable[tuple[str, str, State]],
        gates: Mapping[str, GateRecord],
        objections: list[Objection],
        passed: bool,
        overdue: bool = False,
    ) -> "Grounds":
        """`checks` gives each one's metric, slice and state."""
        causes = {cause_of(*check) for check in checks if check[-1] in ("worse", "fail")}
        breaches = {name: gate for name, gate in gates.items() if gate.failure}
        causes |= {
            Cause(Kind.GATE_BROKEN, name, occasion=int(gate.counts[CANARY, BROKEN]))
            for name, gate in breaches.items()
        }
        causes |= {objection.cause for objection in objections if objection.stops or overdue}
        breach = next((gate.failure for gate in breaches.values()), None)
        return cls(causes, objections, passed, breach, overdue)

    @property
    def failures(self) -> set[Cause]:
        """Each reason to revert."""
        return {cause for cause in self.causes if cause.kind in (Kind.FAILED, Kind.GATE_BROKEN)}

    def holds(self, accepted: Collection[Cause] = ()) -> list[Objection]:
        """`accepted` are the causes on which a person has resumed."""
        return [objection for objection in self.objections if objection.holds(accepted)]

    def unaccepted(self, accepted: Collection[Cause]) -> set[Cause]:
        return {cause for cause in self.causes if not cause.is_among(accepted)}

    def verdict(self, accepted: Collection[Cause] = (), may_revert: bool = True) -> Verdict:
        if self.failures and may_revert:
            return "revert"
        held = self.holds(accepted)
        if self.unaccepted(accepted) or (held and self.overdue):
            return "stop"
        return "promote" if self.passed and not self.failures and not held else "wait"
