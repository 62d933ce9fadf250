"""The last search before a pass: harm in any part of the traffic holds the step.

A hold spends no alpha, so its bar is far lower than a halt's: harm beyond the tolerance that would
be a mild surprise in an equal canary.
"""

from collections.abc import Iterator

import numpy as np

from antimode.events.slices import ALL
from antimode.guard.cause import Objection
from antimode.guard.inference.evidence import COUNT, EXCESS, Evidence
from antimode.guard.inference.long_units import in_all_answers
from antimode.guard.inference.measures import measure
from antimode.guard.inference.sequential import HarmTests
from antimode.guard.inference.totals_tests import TotalsTests
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import Plan, by_slice
from antimode.guard.verdict import cause_of
from antimode.rubric.batch import memberships
from antimode.stats import betting
from antimode.stats.arrays import Flags, Floats, grown, ratio, run_means, run_starts, summed
from antimode.stats.bounds import surprise

_OVERALL_BAR = 20
"""The odds against an equal canary at which an overall check holds a step."""
_FAILURE_BAR, _OTHER_BAR = 5, 150
"""The same for a slice, to be multiplied by the number of slices. Most of their budget goes to
scores and errors, which are how a slice collapses."""
_NEGLIGIBLE = 0.002
"""Events that were set aside hold nothing while they are under this share of the canary's units."""
_COST_JUMP = 0.1
"""One dear request adds about this share of the cap on cost."""
_HARDLY_SERVED = 0.1
"""A slice is the canary's own where the baseline's share is under this part of the canary's."""
_HARD_REQUESTS = 0.25
"""A hard kind of request may score this share of the range below the rest, under any variant."""


def sums_of(plan: Plan, evidence: Evidence, rows: Rows) -> Floats:
    """By slice, rule and arm: the sum of units' values, and their number. Such sums add."""
    rows = rows.take(np.lexsort((rows.canary, rows.unit)))
    row, member_of = memberships(rows.slices)
    canary, warming = rows.canary[row], evidence.step.is_warming(plan, rows.time[row])
    values = measure(
        plan, rows.values[row], canary, member_of, evidence.counts.thresholds(), warming
    )
    starts = run_starts(member_of, rows.unit[row], canary)
    means = run_means(values[:, : len(plan.rules)], starts)
    unit, rule = np.nonzero(~np.isnan(means))
    place = (member_of[starts][unit] * len(plan.rules) + rule) * 2 + canary[starts][unit]
    shape = len(evidence.streak), len(plan.rules), 2
    return np.stack([summed(place, means[unit, rule], *shape), summed(place, None, *shape)], -1)


class Contradictions:
    def __init__(self, harm: HarmTests, slice_names: list[str]) -> None:
        plan, evidence, left_to_totals = harm.plan, harm.evidence, harm.left_to_totals
        self._plan, self._evidence, self._names = plan, evidence, slice_names
        lacks = evidence.counts.mostly_lacks
        self._ignored = np.logical_or(
            left_to_totals, [r.kind == "missing" and lacks(r.column) for r in plan.rules]
        )
        rules, slices = len(plan.rules), len(slice_names)
        harms = evidence.whole.harms[:, :rules]
        count = harms.sum(axis=-1)
        overall = (harms[0] @ betting.POINTS**2 + 1) / (count[0] + 1)
        # A slice may be noisier than the whole, which shows in what the canary has won there.
        won = 2 * harms @ np.minimum(betting.POINTS, 0) ** 2 / np.maximum(count, 1)
        self._variance = np.maximum(overall, won)
        self._jump = np.array([_COST_JUMP if rule.kind == "cost" else 1 for rule in plan.rules])
        self._sizes = evidence.counts.thresholds().worst_cases(plan)[:, :rules]
        self._usual = ratio(evidence.whole.values[:, :rules, BASELINE], count)
        bars = [_FAILURE_BAR if rule.shows_collapse else _OTHER_BAR for rule in plan.rules]
        odds = np.array([[_OVERALL_BAR] * rules, np.multiply(bars, slices)])
        self._bars = np.log(by_slice(odds, slices))

    def in_evidence(self) -> Iterator[Objection]:
        """The latest stretch of every check, required or not, in every slice."""
        excess, count = self._evidence.streak[..., EXCESS], self._evidence.streak[..., COUNT]
        found = surprise(ratio(excess, count), count, self._variance, self._jump)
        yield from self._objections(found, "the latest evidence")

    def in_unsettled(self, rows: Rows) -> Iterator[Objection]:
        """`rows` are in order of time, and a collapse may have begun with any of them."""
        owed = [self._plan.is_owed(rule) for rule in self._plan.rules]
        found = np.zeros_like(self._usual)
        while len(rows) >= 4:
            found = np.maximum(found, self._surprise(sums_of(self._plan, self._evidence, rows)))
            rows = rows.take(slice(len(rows) - len(rows) // 4, None))
        yield from self._objections(np.where(owed, 0, found), "events that have not settled")

    def in_set_aside(self, sums: Floats) -> Iterator[Objection]:
        """Events that were set aside are never dropped, so a negligible share holds nothing.

        They may be late because they hung, in either arm. So a slice's hold a promotion only if
        they are also worse, or more, than the baseline's over all slices.
        """
        sums, units = grown(sums, len(self._names)), np.maximum(self._evidence.counts.units, 1)
        count, theirs = sums[..., CANARY, 1], sums[0, :, BASELINE]
        shift = (ratio(theirs[:, 0], theirs[:, 1]) - self._usual[0]) / self._sizes[0]
        variance = np.nan_to_num(2 * abs(shift) * (1 - abs(shift)))
        pooled, alone = sums.copy(), ~_is_alongside(sums)
        expected = np.stack(np.broadcast_arrays(self._usual + shift * self._sizes, 1), -1)
        pooled[alone, BASELINE] = (expected * theirs[:, 1:])[alone]
        served, rate = units[:, CANARY, None], theirs[:, 1] / units[0, BASELINE]
        more = surprise(count / served - rate, served, rate, np.ones(1))
        unlike = np.maximum(self._surprise(pooled, variance), more)
        found = np.minimum(self._surprise(sums), unlike) * (count >= _NEGLIGIBLE * served)
        kinds = "late, misdated, unmatched, under a reused id or of the baseline's units"
        yield from self._objections(found, f"events that are {kinds}")

    def in_own_slices(self) -> Iterator[Objection]:
        """A slice that the baseline hardly serves has no test, so it is held to the whole."""
        counts, found = self._evidence.counts, np.zeros_like(self._usual)
        shares, units = ratio(counts.units, counts.units[0]), counts.units[:, CANARY]
        own = shares[:, BASELINE] < _HARDLY_SERVED * shares[:, CANARY]
        for index, rule in enumerate(self._plan.rules):
            if rule.shows_collapse and not self._plan.is_optional(rule):
                reported = counts.reported[..., rule.column]
                means = ratio(counts.sums[..., rule.column], reported)
                harm = (means[:, CANARY] - means[0, BASELINE]) / rule.worst_case
                count = own * np.minimum(units, reported[:, CANARY])
                # Hoeffding's bound, for harm beyond what a hard kind of request explains.
                found[:, index] = (
                    2 * count * np.maximum(np.nan_to_num(harm) - _HARD_REQUESTS, 0) ** 2
                )
        yield from self._objections(found, "traffic that only the canary has")

    def in_totals(self, testing: TotalsTests) -> Iterator[Objection]:
        """Tests units' totals between checkpoints: all of them, and the present step's alone."""
        once, latest = testing.each_once(), testing.since_last_rise()
        views = [once] if np.array_equal(once, latest) else [once, latest]
        tests = [test for chosen in views for test in testing.tests(chosen)]
        for test in tests:
            if test.is_beyond and test.p_worse * _OVERALL_BAR * len(tests) <= 1:
                yield _objection(*test.name, "units' totals so far")
        yield from in_all_answers(testing)

    def _surprise(self, sums: Floats, least_variance: Floats | float = 0) -> Floats:
        """Against the baseline's own part, or its usual level where that part is too small."""
        means, count = ratio(sums[..., 0], sums[..., 1]), sums[..., 1]
        alongside = _is_alongside(sums)
        baseline = np.where(alongside, means[..., BASELINE], self._usual)
        harm = (means[..., CANARY] - baseline) / self._sizes
        settled = self._evidence.whole.units[:, : len(self._plan.rules), BASELINE]
        count = np.minimum(count[..., CANARY], np.where(alongside, count[..., BASELINE], settled))
        # Pairs may agree closely, but an arm by itself is as noisy as its level allows.
        level = np.nan_to_num(np.abs(self._usual / self._sizes)) % 1
        variance = np.maximum(self._variance, ~alongside * level * (1 - level))
        variance = np.maximum(variance, least_variance)
        return surprise(harm - by_slice(self._plan.margins, len(harm)), count, variance, self._jump)

    def _objections(self, found: Floats, where: str) -> Iterator[Objection]:
        over = np.where(self._ignored, -np.inf, found - self._bars)
        if (over >= 0).any():
            row, worst = np.unravel_index(np.argmax(over), over.shape)
            yield _objection(self._plan.rules[worst].metric, self._names[row], where)


def _is_alongside(sums: Floats) -> Flags:
    """The baseline's part is large enough to compare the canary's with."""
    return 4 * sums[..., BASELINE, 1] >= sums[..., CANARY, 1]


def _objection(metric: str, slice_name: str, where: str) -> Objection:
    title = metric if slice_name == ALL else f"{metric} in {slice_name}"
    sentence = f"{title} looks beyond tolerance in {where}"
    return Objection(cause_of(metric, slice_name), sentence, stops=False)
