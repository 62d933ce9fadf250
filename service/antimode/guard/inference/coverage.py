"""Which checks the whole proof needs, and what it would not cover."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from antimode.guard.health.gates import SCORED, GateRecord
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import COST_CAP
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.plan import GATING_SHARE, Plan, subject_of
from antimode.stats.arrays import Flags, Floats

_TOO_SOON = "no event has become evidence yet"


class Coverage(NamedTuple):
    """By slice and rule."""

    required: Flags
    margins: Floats
    """The harm that a pass must rule out."""


def coverage(plan: Plan, counts: ArmCounts, optional: Flags | bool = False) -> Coverage:
    """The canary need not serve the `optional` slices, so they count by the lesser arm's share."""
    applies = counts.applies[..., [rule.column for rule in plan.rules]]
    pooled = applies.sum(axis=1) / np.maximum(applies[0].sum(axis=0), 1)
    least = (applies / np.maximum(applies[0], 1)).min(axis=1)
    shares = np.where(np.reshape(optional, (-1, 1)), least, pooled)
    required = (shares > GATING_SHARE) & (counts.units[:, BASELINE, None] > 0)
    margins = np.zeros_like(shares)
    for index, rule in enumerate(plan.rules):
        margins[:, index] = plan.pass_margin(rule, shares[:, index])
        reported, wanted = counts.reported[0, :, rule.column].any(), not plan.is_optional(rule)
        required[:, index] &= wanted and reported and rule.kind == "mean"
        required[0, index] = wanted and (rule.required or reported)
    margins[0] = plan.margins[0]
    return Coverage(required, margins)


def has_been_checked(plan: Plan, counts: ArmCounts, gates: Mapping[str, GateRecord]) -> bool:
    """Some check has data, and every gate has been scored. No data never passes."""
    scored = [gates[plan.scales[column].name].counts[CANARY, SCORED] for column in plan.gates]
    reported = (counts.reported[0, CANARY, r.column] for r in plan.rules if not plan.is_optional(r))
    return all(scored) and bool(scored or any(reported))


def gaps(
    plan: Plan, slice_names: list[str], counts: ArmCounts, required: Flags, passed: Flags
) -> dict[str, str]:
    """What is not covered, and why."""
    found = dict(_blind_spots(plan, counts))
    slice_gaps: dict[int, list[str]] = {}
    for index, rule in enumerate(plan.rules):
        reported = counts.reported[0, :, rule.column].any()
        if rule.column in plan.feedback and not required[0, index]:
            if rule.kind == "mean" and not passed[0, index]:
                found[rule.metric] = "too little feedback has come to show a pass"
        elif not reported and rule.metric == subject_of(rule.metric):
            found[rule.metric] = "neither arm has reported it" if counts.units.any() else _TOO_SOON
        elif rule.kind == "mean":
            applies = counts.applies[:, :, rule.column].sum(axis=1)
            for row in np.flatnonzero(~required[:, index] & ~passed[:, index]).tolist():
                why = "is still open on little traffic" if applies[row] else "does not apply"
                slice_gaps.setdefault(row, []).append(f"{rule.metric} {why}")
    for row, reasons in slice_gaps.items():
        served = zip(("baseline", "canary"), counts.units[row], strict=True)
        absent = [f"the {arm} has no traffic there" for arm, units in served if not units]
        why = "none of it is evidence" if len(absent) == 2 else "; ".join(absent or reasons)
        found[slice_names[row]] = why
    for dimension, reported in zip(plan.dimensions, counts.sliced.sum(axis=0), strict=True):
        if not reported:
            found[dimension] = "no event falls in any of its slices"
    return found


def unscored(plan: Plan, counts: ArmCounts) -> Iterator[tuple[str, str]]:
    """The criteria whose unscored answers could hide more harm than their tolerance."""
    for column in plan.always_scored:
        scale, scored = plan.scales[column], counts.reported[0, CANARY, column]
        answers = counts.answers(column)[CANARY]
        allowed = 0 if column in plan.gates else plan.tolerance_of("mean", column)
        if scored and (lacking := answers - scored) > allowed * answers:
            share = f"{lacking:,.0f} of the canary's {answers:,.0f} answers"
            yield scale.name, f"{share} ({lacking / answers:.1%}) are unscored on {scale.name}"


def _blind_spots(plan: Plan, counts: ArmCounts) -> Iterator[tuple[str, str]]:
    """What checks that have data still do not see."""
    for name, why in unscored(plan, counts):
        yield f"unscored events of {name}", why
    baseline, canary = counts.hidden_cost(0)
    if canary > baseline and any(rule.kind == "cost" for rule in plan.rules):
        yield (
            "runaway costs",
            f"the check counts no request as over {COST_CAP} times the baseline's mean. Beyond "
            f"that the canary spent {canary:.3g} USD a request, and the baseline {baseline:.3g}",
        )
