"""The tests of a comparison, which looks once at pairs, clustered by unit."""

import numpy as np

from antimode.guard.decision import Check
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import measure
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.matching import Cohort, join_pairs
from antimode.guard.plan import OVERALL_SHARE_OF_ALPHA, Plan, by_slice
from antimode.guard.report.checks import Estimates
from antimode.guard.verdict import states_of
from antimode.stats.arrays import Flags, Floats, Ints, finite, ratio, run_starts
from antimode.stats.bounds import mean_upper_bound, t_margin
from antimode.stats.exact import shares_of_alpha, sign_flip_p

_TIE = 1e-12
_PLAIN_TAIL = 0.025
_WEIGHT_OF_A_MEAN = 6
"""A criterion's mean is what most comparisons are for, so it gets this many shares of alpha."""


class FixedSample:
    """Arrays are by slice, then by series or rule."""

    def __init__(
        self, plan: Plan, cohort: Cohort, counts: ArmCounts, row: Ints, member_of: Ints
    ) -> None:
        self._plan, self._counts = plan, counts
        thresholds, canary = counts.thresholds(1), cohort.rows.canary[row]
        values = measure(plan, cohort.rows.values[row], canary, member_of, thresholds)
        values = values[:, : plan.warmup_series.start]
        joined, first = join_pairs(values, member_of, cohort.pair[row], canary)
        slices, unit = member_of[first], cohort.unit[row][first]
        self._worst_cases = thresholds.worst_cases(plan)[:, : values.shape[1]]
        harm = (joined[:, CANARY] - joined[:, BASELINE]) / self._worst_cases[slices]
        known, units = ~np.isnan(harm), np.flatnonzero(run_starts(slices, unit))
        sums = np.add.reduceat(np.nan_to_num(harm), units)
        sizes = np.add.reduceat(known.astype(float), units)

        def totals(where: Ints, amounts: Floats | Flags) -> Floats:
            result, starts = np.zeros((len(counts.units), *amounts.shape[1:])), run_starts(where)
            result[where[starts]] = np.add.reduceat(amounts, np.flatnonzero(starts), dtype=float)
            return result

        self._pairs, self._clusters = totals(slices, known), totals(slices[units], sizes > 0)
        self._harm = ratio(totals(slices[units], sums), self._pairs)
        residuals = sums - sizes * np.nan_to_num(self._harm)[slices[units]]
        squares = totals(slices[units], residuals**2) * self._clusters
        self._error = ratio(np.sqrt(ratio(squares, self._clusters - 1)), self._pairs)
        self._means = ratio(totals(slices, np.nan_to_num(joined)), self._pairs[:, None])
        self._lost, self._won = totals(slices, harm > _TIE), totals(slices, harm < -_TIE)
        scored = np.logical_or.reduceat(~np.isnan(values), first)
        self._half_scored = totals(slices, scored) - self._pairs
        bounds = np.searchsorted(slices[units], np.arange(1, len(counts.units)))
        self._test(np.split(np.where(np.abs(sums) > _TIE, sums, 0), bounds))

    def _test(self, by_unit: list[Floats]) -> None:
        plan, plain = self._plan, self._plan.plain_series
        p = np.ones_like(self._harm)
        for row, series in np.argwhere(self._harm > 0):
            p[row, series] = sign_flip_p(by_unit[row][:, series])
        self._alphas = self._share_alpha(by_unit)
        self._p_values, self._p_beyond = p[:, plain], p[:, : len(plan.rules)]
        self.worse: Flags = self._p_values <= self._alphas

    def _share_alpha(self, by_unit: list[Floats]) -> Floats:
        """None goes to a check with too few differences to win, or to a copy of a mean."""
        plan, plain = self._plan, self._plan.plain_series
        least_p = 0.5 ** np.array([np.count_nonzero(sums[:, plain], axis=0) for sums in by_unit])
        weights = np.array([_WEIGHT_OF_A_MEAN if r.kind == "mean" else 1.0 for r in plan.rules])
        means = {rule.column: i for i, rule in enumerate(plan.rules) if rule.kind == "mean"}
        copies = {
            index: means[rule.column]
            for index, rule in enumerate(plan.rules)
            if rule.kind == "low"
            and rule.column in means
            and np.array_equal(by_unit[0][:, index], by_unit[0][:, means[rule.column]])
        }
        weights[list(copies)] = 0
        alpha, slices = plan.settings.alpha, len(by_unit) - 1
        parts = shares_of_alpha(
            alpha * (1 - OVERALL_SHARE_OF_ALPHA), np.tile(weights, slices), least_p[1:].ravel()
        )
        overall = shares_of_alpha(alpha - parts.sum(), weights, least_p[0])
        alphas = np.append(overall, parts).reshape(least_p.shape)
        alphas[:, list(copies)] = alphas[:, list(copies.values())]
        return alphas

    def estimates(self) -> Estimates:
        plan, counts, harm, error = self._plan, self._counts, self._harm, self._error
        rules, plain, clusters = slice(len(plan.rules)), plan.plain_series, self._clusters
        margins, alphas = by_slice(plan.margins, len(harm)), np.maximum(self._alphas, 1e-300)
        moments = error[:, rules], clusters[:, rules]
        at_least = -mean_upper_bound(-harm[:, rules], *moments, alphas)
        at_most = mean_upper_bound(harm[:, rules], *moments, plan.settings.alpha)
        same = np.array([rule.relative and counts.is_same(rule) for rule in plan.rules], bool)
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
            means=self._means.transpose(0, 2, 1)[:, plain],
            units=np.repeat(self._pairs[:, plain, None], 2, axis=2),
            harm=harm[:, plain],
            low=np.fmax(harm[:, plain] - reach, -1),
            high=np.fmin(harm[:, plain] + reach, 1),
            worst_cases=self._worst_cases,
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
