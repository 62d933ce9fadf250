"""A gate for a set of past failures. It counts passes, since such a set is no fair sample."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel

from antimode.config import Config
from antimode.errors import InputError
from antimode.examples.example import fails
from antimode.guard.health.absence import unseen_tools
from antimode.guard.plan import Plan
from antimode.guard.report.markdown import escaped, table
from antimode.offline.files import Events, ScoredSource
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import ERRORS, ESCALATION, Scored
from antimode.schema import suggest

CAVEAT = "This is a check of chosen cases. It does not compare the variants on real traffic."


class FailingCase(BaseModel):
    case: str
    reasons: list[str]
    breaks_gate: bool
    new: bool
    """The baseline passed it."""


class RegressionCheck(BaseModel):
    verdict: Literal["pass", "fail"]
    reason: str
    canary: str
    cases: int
    passed: int
    min_pass: float
    failing: list[FailingCase]

    def rows(self) -> list[list[str]]:
        return [
            [case.case, "newly fails" if case.new else "fails", "; ".join(case.reasons)]
            for case in self.failing
        ]

    def markdown(self) -> str:
        title = f"# Regression check of {escaped(self.canary)}: {self.verdict}"
        failing = table(["Case", "Result", "Why"], self.rows())
        return "\n\n".join([title, escaped(self.reason), CAVEAT, "## What fails", failing]) + "\n"


def check_regressions(
    events: Events,
    config: Config,
    *,
    min_pass: float,
    canary: str | None = None,
    baseline: str | None = None,
) -> RegressionCheck:
    """Whether the canary passes `min_pass` of the cases. Of one variant, it need not be named."""
    if not 0 < min_pass <= 1:
        raise InputError("min_pass: expected a share over 0, such as 0.95 or 95%")
    arms = [name for name in (baseline, canary) if name]
    answers: dict[str, dict[str, list[Scored]]] = defaultdict(lambda: defaultdict(list))
    for number, record in enumerate(
        ScoredSource(events, config, arms if canary else ()).scored(), 1
    ):
        answers[record.variant][record.pair or record.id or f"event {number}"].append(record)
    if canary is None and len(answers) > 1:
        raise InputError("name the variant to check with --canary")
    canary = canary or next(iter(answers))
    for name in arms:
        if name not in answers:
            raise InputError(f"no event has the variant '{name}'; {suggest(name, answers)}")
    # Others' cases count too, or a run that ended early would be checked on its survivors.
    cases = {case: None for name in (arms if baseline else answers) for case in answers[name]}
    plan, before, failing = config.plan, answers[baseline] if baseline else {}, []
    for case in cases:
        records = answers[canary].get(case, [])
        if reasons := _faults_of_case(plan, records):
            broken = any(_breaks_gate(plan, record) for record in records)
            new = not _faults_of_case(plan, before.get(case, []))
            failing.append(FailingCase(case=case, reasons=reasons, breaks_gate=broken, new=new))
    failing.sort(key=lambda case: (not case.breaks_gate, not case.new))
    passed, breaches = len(cases) - len(failing), sum(case.breaks_gate for case in failing)
    needed = math.ceil(min_pass * len(cases) - 1e-9)
    reason = f"{canary} passes {passed:,} of {len(cases):,} cases, and needs {needed:,}."
    reason += f" A hard gate is broken or unscored in {breaches:,}." * bool(breaches)
    unseen = _unseen_tools(plan, [record for case in answers[canary].values() for record in case])
    return RegressionCheck(
        verdict="pass" if passed >= needed and not (breaches or unseen) else "fail",
        reason=reason + unseen,
        canary=canary,
        cases=len(cases),
        passed=passed,
        min_pass=min_pass,
        failing=failing,
    )


def _unseen_tools(plan: Plan, records: list[Scored]) -> str:
    """Why a rule on tools has shown nothing. Empty if it has."""
    due = np.not_equal([record.values for record in records], SKIPPED).sum(axis=0, dtype=float)
    lists_tools = any(record.lists_tools for record in records)
    return "".join(f" {each.sentence}." for each in unseen_tools(plan, due, lists_tools))


def _faults_of_case(plan: Plan, records: list[Scored]) -> list[str]:
    """Every repeat must pass."""
    faults = [fault for record in records for fault in _faults(plan, record)]
    return list(dict.fromkeys(faults)) if records else ["it has no answer"]


def _faults(plan: Plan, record: Scored) -> Iterator[str]:
    if record.values[ERRORS]:
        yield "the call failed"
        return
    if record.values[ESCALATION] and any(rule.metric == "escalation" for rule in plan.rules):
        yield "it escalated"
    applying = [column for column in plan.checked if not math.isinf(record.values[column])]
    if not applying:
        yield "no criterion applies to it"
    for column in applying:
        scale, value, why = plan.scales[column], record.values[column], record.reasons[column]
        if math.isnan(value):
            yield f"{scale.name} is unscored: {why}"
        elif fails(scale, value):
            yield f"{scale.name} is {value:.3g}: {why}"


def _breaks_gate(plan: Plan, record: Scored) -> bool:
    """A gate admits no share, so neither does an answer that it could not read."""
    return any(
        plan.scales[column].breaks_gate(np.array([record.values[column]]))[0]
        or (math.isnan(record.values[column]) and not record.values[ERRORS])
        for column in plan.gates
    )
