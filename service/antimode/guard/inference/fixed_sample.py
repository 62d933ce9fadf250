"""The tests of a comparison, which looks once at pairs, clustered by unit."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from antimode.guard.decision import Check
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import Thresholds, measure
from antimode.guard.intake.matching import Cohort
from antimode.guard.plan import OVERALL_SHARE_OF_ALPHA, WEIGHT_OF_A_MEAN, Plan, by_slice
from antimode.guard.report.checks import Estimates
from antimode.guard.verdict import states_of
from antimode.rubric.batch import memberships
from antimode.stats.arrays import (
    Flags,
    Floats,
    Ints,
    finite,
    ratio,
    run_means,
    run_starts,
    run_sums,
)
from antimode.stats.bounds import mean_upper_bound, t_margin
from antimode.stats.exact import MOST_FLIPPED, many_flips_p, shares_of_alpha, sign_flip_p

_TIE = 1e-12
_PLAIN_TAIL = 0.025


class _Sums:
    """Six sums over pairs and six over units, each by slice and series."""

    def __init__(self, slices: int, series: int) -> None:
        self.by_pair = np.zeros((6, slices, series))
        """The pairs with both values, with any, lost and won; then each arm's sum."""
        self.by_unit = np.zeros((6, slices, series))
        """For a unit with harm `h` over `n` pairs: n > 0, h != 0, h, h * h, h * n and n * n."""
        self.few: dict[tuple[int, int], list[float]] = defaultdict(list)
        """The units' sums that are not zero, for as long as an exact test needs them."""

    def add(self, plan: Plan, cohort: Cohort, thresholds: Thresholds) -> None:
        row, member_of = memberships(cohort.rows.slices)
        canary, series = cohort.rows.canary[row], slice(self.by_pair.shape[2])
        values = cohort.rows.values.take(row, axis=0)
        measured = measure(plan, values, canary, member_of, thresholds).T[series]
        halves = run_starts(member_of, cohort.pair[row], canary)
        first = np.flatnonzero(halves)[::2]
        slices = member_of[first]
        units = np.flatnonzero(run_starts(slices, cohort.unit[row[first]]))
        add_pairs, add_units = _adder(slices), _adder(unit_slices := slices[units])
        worst_cases = thresholds.worst_cases(plan).T
        for column, values in enumerate(measured):
            before, after = run_means(values, halves).reshape(-1, 2).T
            harm = (after - before) / worst_cases[column][slices]
            known, scored = ~np.isnan(harm), ~(np.isnan(before) & np.isnan(after))
            arms = (np.where(known, arm, 0) for arm in (before, after))
            add_pairs(self.by_pair[..., column], known, scored, harm > _TIE, harm < -_TIE, *arms)

            sums = run_sums(np.where(np.abs(harm) > _TIE, harm, 0), units)
            sizes, differs = run_sums(known, units), np.abs(sums) > _TIE
            by_unit = self.by_unit[..., column]
            add_units(by_unit, sizes > 0, differs, sums, sums**2, sums * sizes, sizes**2)
            for at in np.flatnonzero(differs & (by_unit[1] <= MOST_FLIPPED)[unit_slices]).tolist():
                self.few[int(unit_slices[at]), column].append(sums[at])


def _adder(slices: Ints) -> Callable[..., None]:
    """A function that adds each of several amounts, by slice, to its row of totals."""
    starts = np.flatnonzero(run_starts(slices))

    def add(totals: Floats, *amounts: Floats | Flags) -> None:
        for total, amount in zip(totals, amounts, strict=True):
            total[slices[starts]] += run_sums(amount, starts)

    return add


class FixedSample:
    """Arrays are by slice, then by series or rule. No unit may be in two of the `cohorts`."""

    def __init__(self, plan: Plan, cohorts: Iterable[Cohort], counts: ArmCounts) -> None:
        self._plan, self._counts, thresholds = plan, counts, counts.thresholds(1)
        self._worst_cases = thresholds.worst_cases(plan)[:, : plan.warmup_series.start]
        sums = _Sums(*self._worst_cases.shape)
        for cohort in cohorts:
            sums.add(plan, cohort, thresholds)
        self._pairs, scored, self._lost, self._won = sums.by_pair[:4]
        self._clusters, differing, total, squares, products, sizes = sums.by_unit
        self._half_scored = scored - self._pairs
        self._means = ratio(sums.by_pair[4:], self._pairs).transpose(1, 2, 0)
        self._harm = harm = ratio(total, self._pairs)
        residuals = np.maximum(squares - 2 * harm * products + harm**2 * sizes, 0)
        spread = np.sqrt(ratio(residuals * self._clusters, self._clusters - 1))
        self._error = ratio(spread, self._pairs)

        p = np.where(total > 0, many_flips_p(total, squares, differing), 1)
        for row, series in np.argwhere((total > 0) & (differing <= MOST_FLIPPED)).tolist():
            p[row, series] = sign_flip_p(np.array(sums.few[row, series]))
        self._alphas = self._share_alpha(0.5 ** differing[:, plan.plain_series], sums.by_unit[:, 0])
        self._p_values, self._p_beyond = p[:, plan.plain_series], p[:, : len(plan.rules)]
        self.worse: Flags = self._p_values <= self._alphas

    def _share_alpha(self, least_p: Floats, overall: Floats) -> Floats:
        """None goes to a check with too few differences to win, or to a copy of a mean."""
        plan = self._plan
        weights = np.array([WEIGHT_OF_A_MEAN if r.kind == "mean" else 1.0 for r in plan.rules])
        means = {rule.column: i for i, rule in enumerate(plan.rules) if rule.kind == "mean"}
        copies = {
            index: means[rule.column]
            for index, rule in enumerate(plan.rules)
            if rule.kind == "low"
            and rule.column in means
            and np.array_equal(overall[:, index], overall[:, means[rule.column]])
        }
        weights[list(copies)] = 0
        alpha, slices = plan.settings.alpha, len(least_p) - 1
        parts = shares_of_alpha(
            alpha * (1 - OVERALL_SHARE_OF_ALPHA), np.tile(weights, slices), least_p[1:].ravel()
        )
        rest = shares_of_alpha(alpha - parts.sum(), weights, least_p[0])
        alphas = np.append(rest, parts).reshape(least_p.shape)
        alphas[:, list(copies)] = alphas[:, list(copies.values())]
        return alphas

    def estimates(self) -> Estimates:
        plan, counts, harm, error = self._plan, self._counts, self._harm, self._error
        rules, plain, clusters = slice(len(plan.rules)), plan.plain_series, self._clusters
        margins, alphas = by_slice(plan.margins, len(harm)), np.maximum(self._alphas, 1e-300)
        moments = error[:, rules], clusters[:, rules]
        at_least = -mean_upper_bound(-harm[:, rules], *moments, alphas)
        at_most = mean_upper_bound(harm[:, rules], *moments, plan.settings.alpha)
        same = counts.constant(plan)
        beyond = np.where(plan.relative, self._p_beyond <= self._alphas, at_least > margins)
        states = states_of(
            plan,
            counts,
            passed=(at_most <= margins) | (same & (clusters[:, rules] >= plan.settings.min_units)),
            worse=self.worse & (harm[:, rules] > margins),
            failed=self.worse & beyond,
        )
        reach = t_margin(error, clusters, _PLAIN_TAIL)[:, plain]
        return Estimates(
            states=states,
            improved=mean_upper_bound(harm[:, plain], error[:, plain], clusters[:, plain], alphas)
            < 0,
            means=self._means[:, plain],
            units=np.repeat(self._pairs[:, plain, None], 2, axis=2),
            harm=harm[:, plain],
            low=np.fmax(harm[:, plain] - reach, -1),
            high=np.fmin(harm[:, plain] + reach, 1),
            worst_cases=self._worst_cases,
            margins=margins,
        )

    def annotate(self, checks: dict[tuple[int, int], Check]) -> None:
        for (row, index), check in checks.items():
            at = row, self._plan.plain_series[index]
            check.alpha, check.p_value = self._alphas[row, index], self._p_values[row, index]
            check.half_scored = int(self._half_scored[at])
            if self._plan.rules[index].kind != "latency":
                check.standard_error = finite(self._error[at] * abs(self._worst_cases[at]))
                check.lost, check.won = int(self._lost[at]), int(self._won[at])
            elif check.interval:
                check.standard_error = (check.interval[1] - check.interval[0]) / (2 * 1.96)
