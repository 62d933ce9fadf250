"""Harm to the average answer. The checks count a unit once, though long ones have more answers."""

from collections.abc import Iterator

import numpy as np

from antimode.events.slices import ALL
from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.inference.totals_tests import TotalsTests
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.plan import WORSE_FROM, subject_of
from antimode.guard.verdict import cause_of
from antimode.stats.arrays import ratio

_HOLDING_Z, _STOPPING_Z = 2.5, 4.5
"""The standard errors by which the harm must exceed half the tolerance."""
_FEWEST_SETS = 100
"""With fewer, the standard error of such uneven values cannot be trusted."""
_HEAVY = 20
"""A unit with this many events is a heavy one."""
_COLLAPSE = 0.5
"""A heavy unit that is worse by this share of the range is more than a hard user."""


def in_all_answers(testing: TotalsTests) -> Iterator[Objection]:
    plan, totals, chosen = testing.plan, testing.totals, testing.each_once()
    arms = np.array([~totals.canary, totals.canary], float)
    for index, rule in enumerate(plan.unit_rules):
        sums, events = totals.sums[:, 0, index].astype(float).T
        if not rule.shows_collapse or plan.is_optional(rule) or events.max(initial=0) <= 1:
            continue
        subject, usual = subject_of(rule.metric), ratio(arms @ sums, arms @ events)[BASELINE]
        harm = np.nan_to_num((sums - usual * events) / rule.worst_case)

        # Over its arm's mean length, a unit's harm averages to that of the arm's answers.
        counted = chosen & (events > 0)
        lengths = ratio(arms @ (events * counted), arms @ counted)[totals.canary.astype(int)]
        weighted = np.where(counted, ratio(harm, lengths), np.nan)
        ((sets, mean, error),) = testing.compared(weighted[:, None]).tolist()
        lead = mean - WORSE_FROM * rule.tolerance
        if sets >= _FEWEST_SETS and mean > rule.tolerance and lead > _HOLDING_Z * error:
            yield Objection(
                cause_of(rule.metric, ALL),
                f"{subject} is {100 * mean:.1f} points worse on the average answer, counting each "
                "answer of a long unit",
                stops=lead > _STOPPING_Z * error,
            )

        # A few units have no standard error to go by, however much of the traffic they are.
        collapsed = (events >= _HEAVY) & (harm > _COLLAPSE * events)
        shares = ratio(arms @ (harm * collapsed), arms @ events)
        if shares[CANARY] - shares[BASELINE] > rule.tolerance:
            units = collapsed & totals.canary
            yield Objection(
                Cause(Kind.HEAVY_UNITS, subject),
                f"{subject} has collapsed for {units.sum():,} of the canary's units, with "
                f"{events[units].sum() / events[totals.canary].sum():.0%} of its events. If such a "
                "`unit` is a placeholder for many users, leave it out. If its requests are at "
                "fault, promote by hand",
                stops=False,
            )
