"""Scores that come later from a judge or an evaluator can dry up through no fault of a canary."""

from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arrivals import CANARY, Rows
from antimode.guard.plan import Plan
from antimode.guard.verdict import Concern
from antimode.rubric.score import SKIPPED
from antimode.stats.arrays import Floats

_OVERDUE_SCORES = 5
"""Scores that should have come, at the usual rate, before none at all is more than chance."""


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


def outage_concerns(supplies: dict[str, Supply]) -> Iterator[Concern]:
    """A pass from before an outage says nothing of the canary since, so it promotes nothing."""
    for name, supply in supplies.items():
        usual = supply.scored / max(supply.events - supply.since_last, 1)
        if supply.since_last * usual >= _OVERDUE_SCORES:
            yield Concern(
                f"outage:{name}",
                f"{name} has no score for the last {supply.since_last:,} events. Check its judge "
                "or evaluator",
                shown=False,
            )


def gate_concerns(plan: Plan, counts: ArmCounts, gated: Floats) -> Iterator[Concern]:
    """A judge that is behind in both arms alike may still hold the answer that breaks a gate."""
    allowed = {rule.column: rule.tolerance for rule in plan.rules if rule.kind == "missing"}
    for gate, column in enumerate(plan.gates):
        scale = plan.scales[column]
        due = counts.applies[0, CANARY, column] - counts.errors[CANARY]
        unscored = due - gated[gate, CANARY, 0]
        if scale.wait and column in allowed and unscored > max(allowed[column] * due, 0):
            yield Concern(
                f"ungated:{scale.name}",
                f"the hard gate {scale.name} has no score for {unscored:,.0f} of the canary's "
                f"{due:,.0f} answers. Check that its judge or evaluator keeps up",
                shown=False,
            )
