"""The fixed-sample decision on an offline set, by the same rules and tolerances as a rollout's."""

from collections.abc import Iterator, Sequence

import numpy as np

from antimode.errors import InputError
from antimode.guard.concern import Concern
from antimode.guard.decision import Decision, Manifest, Verdict
from antimode.guard.health.gates import GateRecord
from antimode.guard.health.outage import survivor_concerns
from antimode.guard.health.traffic import LOST_SHARE, field_concerns, range_concerns
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.coverage import coverage, vouches
from antimode.guard.inference.fixed_sample import FixedSample
from antimode.guard.inference.slices import SliceTable
from antimode.guard.intake.arms import BASELINE, CANARY, Arms
from antimode.guard.intake.arrivals import Note, select_arrivals
from antimode.guard.intake.matching import Cohort, cohort_of
from antimode.guard.plan import Plan
from antimode.guard.report import wording
from antimode.guard.report.cases import worst_cases
from antimode.guard.report.checks import checks_of, findings_of
from antimode.guard.verdict import PASS, Grounds, halting
from antimode.rubric.batch import Batch, memberships


def decide(
    batch: Batch, plan: Plan, baseline: str, canary: str, trouble: Sequence[Concern] = ()
) -> Decision:
    """`batch` holds the events of the two arms, each once. `trouble` is what befell scoring."""
    arrivals = select_arrivals(Arms.of(batch, batch.of_variant(canary)), plan)
    rows, table = arrivals.rows, SliceTable.empty(plan)
    rows.time = rows.began = np.zeros(len(rows))
    rows.note, gates = batch.source, {name: GateRecord() for name in arrivals.gates}
    for name, gate in gates.items():
        gate.add(arrivals.gates[name])
    table.allot(plan, [arrivals])
    rows.slices = table.numbered(plan, rows.slices, arrivals.slice_names)
    cohort = cohort_of(rows.take(rows.pair > 0)) if rows.pair.any() else None
    if cohort is None or not len(cohort.rows):
        raise InputError(
            f"no `pair` is shared by {baseline} and {canary}. Say which field names the item, "
            "as in `fields: {pair: item_id}`; for split traffic use `antimode replay`"
        )
    counts = ArmCounts.empty(plan)
    counts.grow(len(table.names))
    row, member_of = memberships(cohort.rows.slices)
    counts.add_units(cohort.rows, cohort.unit, row, member_of)
    counts.add_values(plan, cohort.rows, row, member_of)
    counts.add_runaways(cohort.rows, row, member_of, counts.thresholds(1))
    tests = FixedSample(plan, cohort, counts, row, member_of)
    estimates = tests.estimates()
    covered = coverage(plan, table.names, counts, estimates.states == PASS)
    if unpaired := int((rows.pair == 0).sum()):
        covered.gaps["unpaired events"] = f"{unpaired:,} events have no `pair`"
    if unanswered := int(cohort.members.unanswered().sum()):
        covered.gaps["unanswered pairs"] = f"{unanswered:,} items have an answer from one arm only"
    checks = checks_of(plan, table.names, counts, estimates, covered.required)
    tests.annotate(checks)

    decision = findings_of(plan, table.names, counts, [*checks.values()], gates, covered)
    notes = {i: Note(r.id, r.pair, r.reasons) for i, r in enumerate(batch.records)}
    decision.cases = worst_cases(plan, cohort, notes, table.names, [])
    decision.baseline, decision.canary = baseline, canary
    decision.manifest = Manifest(rubric=plan.fingerprint, alpha=plan.settings.alpha)
    found = (
        *range_concerns(plan, arrivals.ranged),
        *field_concerns(plan, (baseline, canary), counts),
        *(c for name, gate in gates.items() for c in gate.concerns(name, (baseline, canary))),
        *survivor_concerns(plan, counts, tests.worse[0]),
    )
    concerns = [*trouble, *found, *_unanswered(cohort, unpaired, baseline, canary)]
    passed, enough = estimates.states == PASS, decision.canary_units >= plan.settings.min_units
    vouched = enough and vouches(plan, table.names, counts, passed, gates)
    grounds = Grounds.of(halting(plan, table.names, estimates.states), gates, concerns, vouched)
    decision.verdict = verdict = grounds.verdict()
    if verdict == "revert":
        why = wording.failure(decision, grounds.breach)
    elif verdict == "stop":
        why = wording.stoppage(decision, grounds, "the comparison")
    elif verdict == "promote":
        why = wording.success(decision, decision.canary_units)
    else:
        why = _shortfall(decision, concerns, plan.settings.min_units)
    decision.reason = f"{_OPENINGS[verdict].format(canary)} {why}"
    return decision


_OPENINGS: dict[Verdict, str] = {
    "revert": "Do not ship {}:",
    "stop": "Hold {} back:",
    "promote": "Ship {}:",
    "wait": "This set cannot decide on {}.",
}


def _unanswered(cohort: Cohort, unpaired: int, baseline: str, canary: str) -> Iterator[Concern]:
    """Items that either arm skipped: the rest are its survivors, and may be the easy ones."""
    members = cohort.members
    items, unanswered = members.requests.sum(), members.unanswered()
    for arm, name in ((CANARY, canary), (BASELINE, baseline)):
        if unanswered[arm] > LOST_SHARE * items:
            sentence = f"{name} has no answer to {unanswered[arm]:,.0f} of the {items:,} items"
            yield Concern("unanswered", f"{sentence}. Run both on the same set")
    if unpaired > LOST_SHARE * len(cohort.rows):
        yield Concern("unpaired", f"{unpaired:,} events have no `pair`. Give every event its item")


def _shortfall(decision: Decision, concerns: list[Concern], min_units: int) -> str:
    if concerns:
        return f"It may be that {concerns[0].sentence}."
    few = f"It has {decision.canary_units:,} units, and a promotion needs {min_units:,}. "
    sentence = (few if decision.canary_units < min_units else "") + wording.open_checks(
        decision, outlook=False
    )
    return sentence.strip() or "No check has any data to pass on."
