"""Scores from a scorer, a judge or an evaluator can dry up through no fault of a canary."""

from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.concern import Concern
from antimode.guard.health.gates import SCORED, GateRecord
from antimode.guard.health.traffic import LOST_SHARE
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arms import CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import Plan
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import ERRORS
from antimode.stats.arrays import Flags

_OVERDUE_SCORES = 5
"""Scores that should have come, at the usual rate, before none at all is more than chance."""
_LAPSE_SECONDS = 3600


class Supply(msgspec.Struct):
    """Of one criterion's scores, over the settled events that it applies to."""

    events: int = 0
    scored: int = 0
    since_last: int = 0
    latest: float = 0.0
    """When the last of them began."""


def watch_supplies(supplies: dict[str, Supply], plan: Plan, rows: Rows) -> None:
    for column in plan.checked:
        if not (scale := plan.scales[column]).is_feedback:
            # A request that failed has nothing to score.
            due = (rows.values[:, column] != SKIPPED) & (rows.values[:, ERRORS] != 1)
            order = np.argsort(times := rows.time[due], kind="stable")
            scored = np.isfinite(rows.values[due, column][order])
            supply = supplies.setdefault(scale.name, Supply())
            supply.latest = float(times.max(initial=supply.latest))
            supply.events += len(scored)
            supply.scored += int(scored.sum())
            supply.since_last = (
                int(scored[::-1].argmax()) if scored.any() else supply.since_last + len(scored)
            )


def outage_concerns(supplies: dict[str, Supply], plan: Plan, now: float) -> Iterator[Concern]:
    """A pass from before an outage says nothing of the canary since. `now` is its latest event."""
    lapse = _LAPSE_SECONDS + max(plan.waits)
    for name, supply in supplies.items():
        usual = supply.scored / max(supply.events - supply.since_last, 1)
        # A criterion that no longer applies to anything could never show that it has recovered.
        if supply.since_last * usual >= _OVERDUE_SCORES and now - supply.latest < lapse:
            yield Concern(
                f"outage:{name}",
                f"{name} has no score for the last {supply.since_last:,} events. Check its scorer, "
                "judge or evaluator",
                shown=False,
            )


def gate_concerns(plan: Plan, counts: ArmCounts, gates: dict[str, GateRecord]) -> Iterator[Concern]:
    """A judge that is behind in both arms alike may still hold the answer that breaks a gate."""
    allowed = {rule.column: rule.tolerance for rule in plan.rules if rule.kind == "missing"}
    for column in plan.gates:
        scale = plan.scales[column]
        due = counts.applies[0, CANARY, column] - counts.errors[CANARY]
        unscored = due - gates[scale.name].counts[CANARY, SCORED]
        if scale.wait and unscored > max(allowed.get(column, LOST_SHARE) * due, 0):
            yield Concern(
                f"ungated:{scale.name}",
                f"the hard gate {scale.name} has no score for {unscored:,.0f} of the canary's "
                f"{due:,.0f} answers. Check that its judge or evaluator keeps up",
                shown=False,
            )


def survivor_concerns(plan: Plan, counts: ArmCounts, worse: Flags) -> Iterator[Concern]:
    """`worse` says, by rule, where the canary is shown worse overall."""
    for index, rule in enumerate(plan.rules):
        if rule.kind == "missing" and worse[index] and counts.mostly_lacks(rule.column):
            name = plan.scales[rule.column].name
            baseline, canary = 1 - counts.plain(rule)[0]
            yield Concern(
                f"survivors:{name}",
                f"{name} is scored for {canary:.1%} of the canary's events and {baseline:.1%} of "
                "the baseline's, so the scores that it does get prove nothing. If they come from "
                f"users, give {name} the type `feedback`, which lifts this hold",
                shown=False,
            )
