"""The fixed-sample decision on an offline set, by the same rules and tolerances as a rollout's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from antimode.errors import InputError
from antimode.guard.decision import Check, Decision, Manifest, Verdict
from antimode.guard.health.traffic import LOST_SHARE, field_concerns, range_concerns
from antimode.guard.inference.counts import ArmCounts, SliceTable
from antimode.guard.inference.coverage import coverage, vouches
from antimode.guard.inference.measures import measure
from antimode.guard.intake.arrivals import BASELINE, CANARY, Note, select_arrivals
from antimode.guard.intake.matching import Cohort, cohort_of, join_pairs
from antimode.guard.plan import Plan, by_slice
from antimode.guard.report import wording
from antimode.guard.report.cases import worst_cases
from antimode.guard.report.checks import Estimates, checks_of, findings_of
from antimode.guard.verdict import PASS, Concern, Grounds, states_of
from antimode.rubric.batch import Batch, memberships
from antimode.stats.arrays import Flags, Floats, Ints, finite, ratio, run_starts
from antimode.stats.bounds import mean_upper_bound, t_margin

_TIE = 1e-12
_PLAIN_TAIL = 0.025


@dataclass(frozen=True)
class _Moments:
    """By slice and series: means over pairs, with errors clustered by unit."""

    means: Floats
    harm: Floats
    error: Floats
    clusters: Floats
    lost: Floats
    won: Floats
    pairs: Floats


def decide(
    batch: Batch, plan: Plan, baseline: str, canary: str, trouble: Sequence[Concern] = ()
) -> Decision:
    """`batch` holds the events of the two arms, each once. `trouble` is what befell scoring."""
    arrivals = select_arrivals(batch, np.zeros(len(batch)), batch.of_variant(canary), plan)
    rows, table = arrivals.rows, SliceTable.empty(plan)
    rows.time, rows.note = rows.began, batch.source
    rows.slices = table.numbered(plan, rows.slices, arrivals.slice_names)
    cohort = cohort_of(rows.take(rows.pair > 0), 0) if rows.pair.any() else None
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
    counts.add_runaways(cohort.rows, row, member_of, counts.thresholds())
    moments = _moments(plan, cohort, counts, row, member_of)
    estimates = _estimates(plan, counts, moments)
    covered = coverage(plan, table.names, counts, estimates.states == PASS)
    if unpaired := int((rows.pair == 0).sum()):
        covered.gaps["unpaired events"] = f"{unpaired:,} events have no `pair`"
    if unanswered := int(cohort.members.unanswered().sum()):
        covered.gaps["unanswered pairs"] = f"{unanswered:,} items have an answer from one arm only"
    checks = checks_of(plan, table.names, counts, estimates, covered.required)
    _add_fixed_sample_figures(plan, counts, moments, checks)

    decision = findings_of(plan, table.names, counts, [*checks.values()], arrivals.gated, covered)
    notes = {i: Note(r.id, r.pair, r.reasons) for i, r in enumerate(batch.records)}
    decision.cases = worst_cases(plan, cohort, notes, table.names, [])
    decision.baseline, decision.canary = baseline, canary
    decision.manifest = Manifest(rubric=plan.fingerprint, alpha=plan.settings.alpha)
    found = (
        *range_concerns(plan, arrivals.ranged),
        *field_concerns(plan, (baseline, canary), counts),
    )
    concerns = [*trouble, *found, *_unanswered(cohort, unpaired, baseline, canary)]
    passed, enough = estimates.states == PASS, decision.canary_units >= plan.settings.min_units
    vouched = enough and vouches(plan, table.names, counts, passed, arrivals.gated)
    grounds = Grounds.of(
        plan, table.names, estimates.states, bool(arrivals.breach), concerns, vouched
    )
    decision.verdict = verdict = grounds.verdict()
    if verdict == "revert":
        why = wording.failure(decision, arrivals.breach)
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


def _moments(plan: Plan, cohort: Cohort, counts: ArmCounts, row: Ints, member_of: Ints) -> _Moments:
    thresholds, canary = counts.thresholds(), cohort.rows.canary[row]
    values = measure(plan, cohort.rows.values[row], canary, member_of, thresholds)
    joined, first = join_pairs(values, member_of, cohort.pair[row], canary)
    slices, unit = member_of[first], cohort.unit[row][first]
    harm = (joined[:, CANARY] - joined[:, BASELINE]) / thresholds.worst_cases(plan)[slices]
    known, units = ~np.isnan(harm), np.flatnonzero(run_starts(slices, unit))
    sums = np.add.reduceat(np.nan_to_num(harm), units)
    sizes = np.add.reduceat(known.astype(float), units)

    def totals(where: Ints, amounts: Floats | Flags) -> Floats:
        result = np.zeros((len(counts.units), *amounts.shape[1:]))
        np.add.at(result, where, amounts)
        return result

    pairs, clusters = totals(slices, known), totals(slices[units], sizes > 0)
    mean = ratio(totals(slices[units], sums), pairs)
    squares = totals(slices[units], (sums - sizes * np.nan_to_num(mean)[slices[units]]) ** 2)
    return _Moments(
        means=ratio(totals(slices, np.nan_to_num(joined)), pairs[:, None]).transpose(0, 2, 1),
        harm=mean,
        error=ratio(np.sqrt(ratio(squares * clusters, clusters - 1)), pairs),
        clusters=clusters,
        lost=totals(slices, harm > _TIE),
        won=totals(slices, harm < -_TIE),
        pairs=pairs,
    )


def _estimates(plan: Plan, counts: ArmCounts, moments: _Moments) -> Estimates:
    harm, error, clusters = moments.harm, moments.error, moments.clusters
    slices, rules, plain = len(harm), len(plan.rules), plan.plain_series
    margins = by_slice(plan.margins, slices)
    alphas = plan.alphas(np.full(slices - 1, 1 / max(slices - 1, 1)))
    at_least = -mean_upper_bound(-harm, error, clusters, alphas)
    at_most = mean_upper_bound(harm, error, clusters, plan.settings.alpha)
    equal = (moments.lost + moments.won == 0) & (clusters >= plan.settings.min_units)
    states = states_of(
        plan,
        counts,
        passed=(at_most[:, :rules] <= margins) | (equal[:, plain] & plan.relative),
        worse=(at_least[:, plain] > 0) & (harm[:, :rules] > margins),
        failed=(at_least[:, :rules] > margins),
    )
    reach = t_margin(error, clusters, _PLAIN_TAIL)[:, plain]
    return Estimates(
        states=states,
        improved=mean_upper_bound(harm, error, clusters, alphas)[:, plain] < 0,
        means=moments.means[:, plain],
        units=np.repeat(moments.pairs[:, plain, None], 2, axis=2),
        harm=harm[:, plain],
        low=np.fmax(harm[:, plain] - reach, -1),
        high=np.fmin(harm[:, plain] + reach, 1),
    )


def _add_fixed_sample_figures(
    plan: Plan, counts: ArmCounts, moments: _Moments, checks: dict[tuple[int, int], Check]
) -> None:
    sizes = np.abs(counts.thresholds().worst_cases(plan))
    for (row, index), check in checks.items():
        at = row, plan.plain_series[index]
        if plan.rules[index].kind != "latency":
            check.standard_error = finite(moments.error[at] * sizes[at])
            check.lost, check.won = int(moments.lost[at]), int(moments.won[at])
        elif check.interval:
            check.standard_error = (check.interval[1] - check.interval[0]) / (2 * 1.96)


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
