"""The fixed-sample decision on an offline set, by the same rules and tolerances as a rollout's."""

from collections.abc import Iterator, Sequence

import numpy as np

from antimode.errors import InputError
from antimode.guard.cause import Cause, Kind, Objection, names_of
from antimode.guard.decision import Case, Decision, Manifest, Verdict
from antimode.guard.health.absence import absent_fields, out_of_range, ungated, unseen_tools
from antimode.guard.health.missing import LOST_SHARE
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.coverage import coverage, gaps, has_been_checked
from antimode.guard.inference.fixed_sample import FixedSample
from antimode.guard.inference.slices import SliceTable
from antimode.guard.intake.arms import BASELINE, CANARY, Arms
from antimode.guard.intake.arrivals import Arrivals, Note, select_arrivals
from antimode.guard.intake.matching import Cohort, cohort_of
from antimode.guard.plan import Plan
from antimode.guard.report import wording
from antimode.guard.report.cases import telling_cases, worst_cases
from antimode.guard.report.checks import checks_of, draft_decision
from antimode.guard.trial_state import TrialState
from antimode.guard.verdict import PASS, Grounds, halting
from antimode.rubric.batch import Batch, first_sightings, memberships
from antimode.rubric.scored import Scored
from antimode.stats.arrays import Flags, Floats, hash_rows, stable_order

_ROWS_AT_ONCE = 16_384


def decide(
    batch: Batch,
    plan: Plan,
    baseline: str,
    canary: str,
    trouble: Sequence[Objection] = (),
) -> Decision:
    """`batch` holds the two arms' events, all at one time. `trouble` befell their scoring."""
    arrived, records = [*_by_whole_units(batch, _runs(batch), plan, canary)], batch.records
    del batch  # Its columns have been copied, and may be large.
    state, cohorts, unpaired = TrialState.empty(plan), [], 0
    table, gates, missing = state.slices, state.gates, state.missing
    table.allot(plan, arrived)
    while arrived:
        state.note(arrivals := arrived.pop())
        rows = table.numbered(plan, arrivals.rows, arrivals.slice_names)
        unpaired += int((rows.pair == 0).sum())
        missing.watch_pairs(rows, len(table.names), mirror=1)
        if rows.pair.any():
            cohorts.append(cohort_of(rows.take(rows.pair > 0)))
    items = sum(int(cohort.members.requests.sum()) for cohort in cohorts)
    unanswered = sum((cohort.members.unanswered() for cohort in cohorts), np.zeros(2))
    if not (cohorts := [cohort for cohort in cohorts if len(cohort.rows)]):
        raise InputError(
            f"no `pair` is shared by {baseline} and {canary}. Say which field names the item, "
            "as in `fields: {pair: item_id}`; for split traffic use `antimode replay`"
        )
    counts = _count(plan, cohorts, len(table.names))
    tests = FixedSample(plan, cohorts, counts)
    estimates = tests.estimates()
    for cohort in cohorts:
        missing.watch_outliers(plan, cohort.rows, counts.thresholds(), later=False)
    missing.catch_up(plan, counts, {}, np.zeros(2))
    required, passed = coverage(plan, counts).required, estimates.states == PASS
    uncovered = gaps(plan, table.names, counts, required, passed)
    if unpaired:
        uncovered["unpaired events"] = f"{unpaired:,} events have no `pair`"
    if alone := int(unanswered.sum()):
        uncovered["unanswered pairs"] = f"{alone:,} items have an answer from one arm only"
    checks = checks_of(plan, table.names, counts, estimates, required & ~passed)
    tests.annotate(checks)
    decision = draft_decision(plan, table.names, counts, [*checks.values()], gates, uncovered)
    decision.cases = telling_cases(decision, _cases(plan, cohorts, records, table.names))
    decision.baseline, decision.canary = baseline, canary
    decision.manifest = Manifest(rubric=plan.fingerprint, alpha=plan.settings.alpha)
    arms = baseline, canary
    objections = [
        *trouble,
        *out_of_range(plan, state.ranged),
        *ungated(plan, counts, gates),
        *unseen_tools(plan, counts.applies[0, CANARY], state.lists_tools),
        *absent_fields(plan, arms, counts),
        *(objection for name, gate in gates.items() for objection in gate.objections(name, arms)),
        *_unanswered(items, unanswered, unpaired, baseline, canary),
        *missing.objections(plan, arms, counts, table),
    ]
    enough = decision.canary_units >= plan.settings.min_units
    proven = enough and has_been_checked(plan, counts, gates) and bool(passed[required].all())
    grounds = Grounds.of(halting(plan, table.names, estimates.states), gates, objections, proven)
    decision.verdict = verdict = grounds.verdict()
    decision.causes = names_of([*grounds.causes, *(hold.cause for hold in grounds.holds())])
    if verdict == "revert":
        why = wording.failure(decision, grounds.breach)
    elif verdict == "stop":
        why = wording.stoppage(decision, grounds, "the comparison")
    elif verdict == "promote":
        why = wording.success(decision)
    else:
        why = _shortfall(decision, objections, plan.settings.min_units)
    decision.reason = f"{_OPENINGS[verdict].format(canary)} {why}"
    return decision


def _runs(batch: Batch) -> Flags:
    """The rows that are no resends. If rows of one id differ, every row is a run of its own."""
    first, named = first_sightings(batch.identity), batch.identity > 0
    if first.all():
        return first
    contents = hash_rows(batch.values, batch.identity ^ batch.pair)[named]
    return first | bool(len(np.unique(contents)) > (first & named).sum())


def _by_whole_units(batch: Batch, counted: Flags, plan: Plan, canary: str) -> Iterator[Arrivals]:
    """A part at a time, so that memory stays near the size of the columns."""
    parts = len(batch) // _ROWS_AT_ONCE + 1
    part_of = np.where(counted, (batch.unit % np.uint64(parts)).astype(np.int64), parts)
    ends = np.bincount(part_of, minlength=parts).cumsum()
    for rows in np.split(stable_order(part_of), ends)[:parts]:
        part = batch.take(rows)
        arrivals = select_arrivals(Arms.of(part, part.of_variant(canary)), plan)
        arrivals.rows.note = part.source
        yield arrivals


def counts_of(batch: Batch, plan: Plan) -> ArmCounts:
    """Counts unpaired events as if all were the baseline's, for a forecast."""
    arrivals = select_arrivals(Arms.of(batch, np.zeros(len(batch), bool)), plan)
    table = SliceTable.empty(plan)
    table.allot(plan, [arrivals])
    rows = table.numbered(plan, arrivals.rows, arrivals.slice_names)
    rows.began = np.zeros(len(rows))
    return _count(plan, [cohort_of(rows)], len(table.names))


def _count(plan: Plan, cohorts: list[Cohort], slices: int) -> ArmCounts:
    counts = ArmCounts.empty(plan)
    counts.grow(slices)
    for cohort in cohorts:
        row, member_of = memberships(cohort.rows.slices)
        counts.add_units(cohort.rows, cohort.unit, row, member_of)
        counts.add_values(plan, cohort.rows, row, member_of)
    for cohort in cohorts:
        counts.add_runaways(cohort.rows, *memberships(cohort.rows.slices), counts.thresholds(1))
    return counts


def _cases(
    plan: Plan, cohorts: list[Cohort], records: Sequence[Scored], slice_names: list[str]
) -> list[Case]:
    def note_of(row: int) -> Note:
        record = records[row]
        return Note(record.id, record.pair, [*record.reasons])

    cases: list[Case] = []
    for cohort in cohorts:
        cases = worst_cases(plan, cohort, note_of, slice_names, cases)
    return cases


_OPENINGS: dict[Verdict, str] = {
    "revert": "Do not ship {}:",
    "stop": "Hold {} back:",
    "promote": "Ship {}:",
    "wait": "This set cannot decide on {}.",
}


def _unanswered(
    items: int, unanswered: Floats, unpaired: int, baseline: str, canary: str
) -> Iterator[Objection]:
    """Items that either arm skipped: the rest are its survivors, and may be the easy ones."""
    for arm, name in ((CANARY, canary), (BASELINE, baseline)):
        if unanswered[arm] > LOST_SHARE * items:
            sentence = f"{name} has no answer to {unanswered[arm]:,.0f} of the {items:,} items"
            yield Objection(
                Cause(Kind.UNANSWERED, arm=arm), f"{sentence}. Run both on the same set"
            )
    if unpaired > LOST_SHARE * 2 * items:
        sentence = f"{unpaired:,} events have no `pair`. Give every event its item"
        yield Objection(Cause(Kind.UNREPORTED, "pair"), sentence)


def _shortfall(decision: Decision, objections: list[Objection], min_units: int) -> str:
    if objections:
        return f"It may be that {objections[0].sentence}."
    few = f"It has {decision.canary_units:,} units, and a promotion needs {min_units:,}. "
    sentence = (few if decision.canary_units < min_units else "") + wording.open_checks(
        decision, outlook=False
    )
    return sentence.strip() or "No check has any data to pass on."
