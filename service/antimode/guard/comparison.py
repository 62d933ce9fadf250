"""The fixed-sample decision on an offline set, by the same rules and tolerances as a rollout's."""

from dataclasses import dataclass

import numpy as np

from antimode.errors import InputError
from antimode.guard.decision import Check, Decision, Manifest, Verdict
from antimode.guard.health.traffic import LOST_SHARE, field_concerns, range_concerns
from antimode.guard.inference.counts import ArmCounts, SliceTable
from antimode.guard.inference.coverage import coverage, never_scored, vouches
from antimode.guard.inference.measures import measure
from antimode.guard.intake.arrivals import BASELINE, CANARY, Note, select_arrivals
from antimode.guard.intake.matching import Cohort, cohort_of, join_pairs
from antimode.guard.plan import Plan, by_slice
from antimode.guard.report import wording
from antimode.guard.report.cases import worst_cases
from antimode.guard.report.checks import PASS, Estimates, checks_of, findings_of, states_of
from antimode.rubric.batch import Batch, memberships
from antimode.stats.arrays import Flags, Floats, Ints, finite, ratio, run_starts
from antimode.stats.bounds import mean_upper_bound, t_margin

_TIE = 1e-12
_PLAIN_TAIL = 0.025


@dataclass(frozen=True)
class _Estimates:
    """By slice and series: means over pairs, with errors clustered by unit."""

    means: Floats
    harm: Floats
    error: Floats
    clusters: Floats
    lost: Floats
    won: Floats
    pairs: Floats


def decide(batch: Batch, plan: Plan, baseline: str, canary: str) -> Decision:
    """`batch` holds the events of the two arms, each once."""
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
    estimates = _estimate(plan, cohort, counts, row, member_of)
    standing = _standing(plan, counts, estimates)
    covered = coverage(plan, table.names, counts, standing.states == PASS)
    if unpaired := int((rows.pair == 0).sum()):
        covered.gaps["unpaired events"] = f"{unpaired:,} events have no `pair`"
    if unanswered := int(cohort.roster.unanswered().sum()):
        covered.gaps["unanswered pairs"] = f"{unanswered:,} items have an answer from one arm only"
    checks = checks_of(plan, table.names, counts, standing, covered.required)
    _add_fixed_sample_figures(plan, counts, estimates, checks)

    decision = findings_of(plan, table.names, counts, [*checks.values()], arrivals.gated, covered)
    notes = {i: Note(r.id, r.pair, r.reasons) for i, r in enumerate(batch.records)}
    decision.cases = worst_cases(plan, cohort, notes, table.names, [])
    decision.baseline, decision.canary = baseline, canary
    decision.manifest = Manifest(rubric=plan.fingerprint, alpha=plan.settings.alpha)
    concerns = (
        *range_concerns(plan, arrivals.ranged),
        *field_concerns(plan, (baseline, canary), counts),
    )
    blind = [concern.sentence for concern in concerns if concern.shown]
    blind += _unanswered(cohort, unpaired, baseline, canary)
    if arrivals.breach or any(check.state == "fail" for check in decision.checks):
        outcome: tuple[Verdict, str] = "revert", wording.failure(decision, arrivals.breach)
    elif blind:
        outcome = "stop", f"the comparison cannot see, because {blind[0]}."
    elif any(check.state == "worse" for check in decision.checks):
        outcome = "stop", wording.worsening(decision)
    elif concerns:
        outcome = "wait", f"It may be that {concerns[0].sentence}."
    elif (
        vouches(covered, standing.states == PASS, arrivals.gated)
        and decision.canary_units >= plan.settings.min_units
    ):
        outcome = "promote", wording.success(decision, decision.canary_units)
    else:
        outcome = "wait", _shortfall(decision, plan.settings.min_units)
    decision.verdict = outcome[0]
    decision.reason = f"{_OPENINGS[outcome[0]].format(canary)} {outcome[1]}"
    return decision


_OPENINGS: dict[Verdict, str] = {
    "revert": "Do not ship {}:",
    "stop": "Hold {} back:",
    "promote": "Ship {}:",
    "wait": "This set cannot decide on {}.",
}


def _estimate(
    plan: Plan, cohort: Cohort, counts: ArmCounts, row: Ints, member_of: Ints
) -> _Estimates:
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
    return _Estimates(
        means=ratio(totals(slices, np.nan_to_num(joined)), pairs[:, None]).transpose(0, 2, 1),
        harm=mean,
        error=ratio(np.sqrt(ratio(squares * clusters, clusters - 1)), pairs),
        clusters=clusters,
        lost=totals(slices, harm > _TIE),
        won=totals(slices, harm < -_TIE),
        pairs=pairs,
    )


def _standing(plan: Plan, counts: ArmCounts, estimates: _Estimates) -> Estimates:
    harm, error, clusters = estimates.harm, estimates.error, estimates.clusters
    slices, rules, plain = len(harm), len(plan.rules), plan.plain_series
    margins = by_slice(plan.margins, slices)
    alphas = plan.alphas(np.full(slices - 1, 1 / max(slices - 1, 1)))
    at_least = -mean_upper_bound(-harm, error, clusters, alphas)
    at_most = mean_upper_bound(harm, error, clusters, plan.settings.alpha)
    equal = (estimates.lost + estimates.won == 0) & (clusters >= plan.settings.min_units)
    states = states_of(
        passed=(at_most[:, :rules] <= margins) | (equal[:, plain] & plan.relative),
        worse=(at_least[:, plain] > 0) & (harm[:, :rules] > margins),
        failed=(at_least[:, :rules] > margins) & ~never_scored(plan, counts),
    )
    reach = t_margin(error, clusters, _PLAIN_TAIL)[:, plain]
    return Estimates(
        states=states,
        improved=mean_upper_bound(harm, error, clusters, alphas)[:, plain] < 0,
        means=estimates.means[:, plain],
        units=np.repeat(estimates.pairs[:, plain, None], 2, axis=2),
        harm=harm[:, plain],
        low=np.fmax(harm[:, plain] - reach, -1),
        high=np.fmin(harm[:, plain] + reach, 1),
    )


def _add_fixed_sample_figures(
    plan: Plan, counts: ArmCounts, estimates: _Estimates, checks: dict[tuple[int, int], Check]
) -> None:
    sizes = np.abs(counts.thresholds().worst_cases(plan))
    for (row, index), check in checks.items():
        at = row, plan.plain_series[index]
        if plan.rules[index].kind != "latency":
            check.standard_error = finite(estimates.error[at] * sizes[at])
            check.lost, check.won = int(estimates.lost[at]), int(estimates.won[at])
        elif check.interval:
            check.standard_error = (check.interval[1] - check.interval[0]) / (2 * 1.96)


def _unanswered(cohort: Cohort, unpaired: int, baseline: str, canary: str) -> list[str]:
    """Items that either arm skipped: the rest are its survivors, and may be the easy ones."""
    roster = cohort.roster
    items, unanswered = roster.requests.sum(), roster.unanswered()
    sentences = [
        f"{name} has no answer to {unanswered[arm]:,.0f} of the {items:,} items. "
        "Run both on the same set"
        for arm, name in ((CANARY, canary), (BASELINE, baseline))
        if unanswered[arm] > LOST_SHARE * items
    ]
    if unpaired > LOST_SHARE * len(cohort.rows):
        sentences.append(f"{unpaired:,} events have no `pair`. Give every event its item")
    return sentences


def _shortfall(decision: Decision, min_units: int) -> str:
    few = f"It has {decision.canary_units:,} units, and a promotion needs {min_units:,}. "
    sentence = (few if decision.canary_units < min_units else "") + wording.open_checks(
        decision, outlook=False
    )
    return sentence.strip() or "No check has any data to pass on."
