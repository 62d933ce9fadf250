"""The requests on which the canary did worst, kept so that a person can look them up."""

from collections.abc import Callable
from itertools import groupby, islice

import numpy as np

from antimode.guard.decision import Case, Decision
from antimode.guard.intake.arrivals import NO_NOTE, Note
from antimode.guard.intake.matching import Cohort
from antimode.guard.plan import Plan, subject_of
from antimode.rubric.batch import NO_SLICE
from antimode.stats.arrays import finite, run_means, run_starts

MAX_CASES = 20


def worst_cases(
    plan: Plan,
    cohort: Cohort,
    note_of: Callable[[int], Note],
    slice_names: list[str],
    kept: list[Case],
) -> list[Case]:
    """For each criterion, the worst of those kept and these: lost pairs, or low scores."""
    rows = cohort.rows
    noted = np.flatnonzero(rows.canary & (rows.note != NO_NOTE))
    if not len(noted):
        return kept
    halves = run_starts(cohort.pair, rows.canary)
    means = run_means(np.where(np.isfinite(rows.values), rows.values, np.nan), halves)
    half, paired = np.cumsum(halves)[noted] - 1, rows.pair[noted] > 0
    cases = []
    for column, scale in enumerate(plan.scales):
        canary, baseline = means[half, column], np.where(paired, means[half - 1, column], np.nan)
        unpaired_loss = np.where(scale.in_worst_third(canary), scale.badness(canary), 0)
        loss = np.where(paired, scale.badness(canary) - scale.badness(baseline), unpaired_loss)
        lost = np.flatnonzero(loss > 0)
        for index in lost[np.argsort(-loss[lost], kind="stable")[:MAX_CASES]]:
            row = noted[index]
            note = note_of(rows.note[row])
            cases.append(
                Case(
                    metric=scale.name,
                    id=note.id,
                    pair=note.pair,
                    slices=[slice_names[code] for code in rows.slices[row] if code != NO_SLICE],
                    baseline=finite(baseline[index]),
                    canary=canary[index],
                    loss=loss[index],
                    reason=note.reasons[column],
                )
            )
    # Newer cases win ties: after a late break they are the ones that show it.
    distinct = {(c.metric, c.pair or c.id or id(c)): c for c in [*cases, *kept]}
    ranked = sorted(distinct.values(), key=lambda case: (case.metric, -case.loss))
    by_criterion = groupby(ranked, key=lambda case: case.metric)
    return [case for _, worst in by_criterion for case in islice(worst, MAX_CASES)]


def telling_cases(decision: Decision, cases: list[Case]) -> list[Case]:
    """First those of the criteria that halt it, and among them those in a slice that is blamed."""
    halting = {subject_of(check.metric) for check in decision.checks if check.halts}
    blamed = set(decision.blamed)
    return sorted(
        cases, key=lambda c: (c.metric not in halting, blamed.isdisjoint(c.slices), -c.loss)
    )[:MAX_CASES]
