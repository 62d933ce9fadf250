"""Scores that come later from a judge or an evaluator can dry up through no fault of a canary."""

from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.arrivals import Rows
from antimode.guard.plan import Plan
from antimode.guard.sight import Doubt
from antimode.rubric.score import SKIPPED
from antimode.stats.arrays import Flags

_OVERDUE_SCORES = 5
"""Scores that should have come, at the usual rate, before none at all is more than chance."""


def evaluator_gaps(plan: Plan) -> Flags:
    """The rules on the unscored share of such criteria. They may stop, but never revert."""
    return np.array(
        [rule.kind == "missing" and plan.scales[rule.column].wait > 0 for rule in plan.rules], bool
    )


class Supply(msgspec.Struct):
    """Of one criterion's scores, over the settled events that it applies to."""

    events: int = 0
    scored: int = 0
    since_last: int = 0


def watch_supplies(supplies: dict[str, Supply], plan: Plan, rows: Rows) -> None:
    for column, scale in enumerate(plan.scales):
        if scale.wait:
            values = rows.values[np.argsort(rows.time, kind="stable"), column]
            scored = np.isfinite(values[values != SKIPPED])
            supply = supplies.setdefault(scale.name, Supply())
            supply.events += len(scored)
            supply.scored += int(scored.sum())
            supply.since_last = (
                int(scored[::-1].argmax()) if scored.any() else supply.since_last + len(scored)
            )


def outage_doubts(supplies: dict[str, Supply]) -> Iterator[Doubt]:
    """A pass from before an outage says nothing of the canary since, so it promotes nothing."""
    for name, supply in supplies.items():
        usual = supply.scored / max(supply.events - supply.since_last, 1)
        if supply.since_last * usual >= _OVERDUE_SCORES:
            yield Doubt(
                f"outage:{name}",
                f"{name} has no score for the last {supply.since_last:,} events. Check its judge "
                "or evaluator",
                shown=False,
            )
