"""A step in which one audience has the canary, and everyone else the baseline.

Staff do not ask what customers ask, so a difference shows nothing unless it is gross. This is a
rule, outside alpha, and none of it counts toward a later step.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.events.slices import ALL
from antimode.guard.decision import Check, State
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import GROSS, MEAN_LATENCY, Plan, Rule
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import ERRORS
from antimode.stats.arrays import Floats, summed
from antimode.stats.bounds import share_lower_bound, share_upper_bound

_GROSS_SHARE = 1 / 3
"""Harm is gross from this share of a score's range, or of the requests."""
_GROSS_ERRORS = 0.1
"""The bar for errors is lower, since they depend less on who asks."""
_ALPHA = 0.001
"""Each arm's bound may be wrong with this chance at each look."""
UNITS, HARM, VALUE = range(3)


class AudienceEvidence(msgspec.Struct):
    sums: dict[str, Floats] = {}
    """By metric and arm: the observations, and the sums of their harms and values.

    An observation is the mean of those events of a unit that settle together."""

    def add(self, plan: Plan, rows: Rows, first_wait: bool) -> None:
        """Rows come once for each of the plan's waits, so errors count only at the first."""
        failed = rows.values[:, ERRORS] == 1
        for metric, rule in _rules(plan):
            sums = self.sums.setdefault(metric, np.zeros((2, 3)))
            values = rows.values[:, rule.column]
            if rule.column == ERRORS and not first_wait:
                continue
            if rule.kind == "missing":
                values = np.where((values == SKIPPED) | failed, SKIPPED, np.isnan(values))
            for arm in (BASELINE, CANARY):
                ours = np.isfinite(values) & (rows.canary == arm)
                distinct, unit = np.unique(rows.unit[ours], return_inverse=True)
                events = summed(unit, None, len(distinct))
                sums[arm, [UNITS, VALUE]] += len(distinct), (values[ours] / events[unit]).sum()
                sums[arm, HARM] += (_harms(plan, rule, values[ours], sums) / events[unit]).sum()

    def checks(self, plan: Plan) -> Iterator[Check]:
        for metric, rule in _rules(plan):
            sums = self.sums.get(metric, np.zeros((2, 3)))
            if not sums[:, UNITS].all():
                continue
            (ours, harm, _), (theirs, usual, _) = sums[[CANARY, BASELINE]].tolist()
            margin = _GROSS_ERRORS if rule.column == ERRORS else _GROSS_SHARE
            margin = margin if rule.relative else max(margin, rule.tolerance)
            least = share_lower_bound(harm, ours, _ALPHA) - share_upper_bound(usual, theirs, _ALPHA)
            state: State = "pass" if harm / ours - usual / theirs <= margin else "open"
            baseline, canary = (sums[:, VALUE] / sums[:, UNITS]).tolist()
            yield Check(
                metric=metric,
                slice=ALL,
                state="fail" if least > margin else state,
                baseline=baseline,
                canary=canary,
                difference=canary - baseline,
                interval=None,
                n_baseline=round(theirs),
                n_canary=round(ours),
                tolerance=(GROSS - 1) * baseline if rule.relative else margin * rule.worst_case,
                lower_is_better=rule.worst_case > 0,
                blocking=state == "open" and not plan.is_optional(rule),
            )


def _rules(plan: Plan) -> Iterator[tuple[str, Rule]]:
    """The rules that are checked, by name. One on mean latency stands for all its percentiles."""
    for rule in plan.rules:
        if rule.metric == "latency_p95":
            yield MEAN_LATENCY, rule
        elif rule.kind not in ("low", "latency"):
            yield rule.metric, rule


def _harms(plan: Plan, rule: Rule, values: Floats, sums: Floats) -> Floats:
    """Each value's harm, from 0 to 1. A latency or a cost has all of it if gross, or else none."""
    if rule.relative:
        usual = sums[BASELINE, VALUE] / sums[BASELINE, UNITS] if sums[BASELINE, UNITS] else np.inf
        return (values > GROSS * usual).astype(float)
    return plan.scales[rule.column].badness(values) if rule.kind == "mean" else values
