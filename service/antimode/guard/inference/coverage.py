"""Which checks a promotion waits for, and what it would not vouch for."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from antimode.guard.health.gates import SCORED, GateRecord
from antimode.guard.health.routing import describes_answer, describes_variant
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import COST_CAP
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.plan import Plan, subject_of
from antimode.stats.arrays import Flags

GATING_SHARE = 0.02
_UNSCORED_SHARE = 0.2
_TOO_SOON = "no event has become evidence yet"


class Coverage(NamedTuple):
    required: Flags
    """By slice and rule."""
    gaps: dict[str, str]
    """What is not covered, and why."""


def coverage(
    plan: Plan, slice_names: list[str], counts: ArmCounts, passed: Flags, unseen: bool = False
) -> Coverage:
    """`unseen` says that no user sees the canary's answers, so none can give feedback."""
    required = np.zeros_like(passed)
    gaps: dict[str, str] = {}
    slice_gaps: dict[int, list[str]] = {}
    has_baseline = counts.units[:, BASELINE] > 0
    # The canary will never serve the baseline's own model, prompt or host.
    baselines_own = (counts.units[:, CANARY] == 0) & np.array(
        [describes_variant(name.partition("=")[0]) for name in slice_names]
    )
    seldom = counts.units[:, CANARY] <= GATING_SHARE * counts.units[0, CANARY]
    emptied = seldom & np.array([describes_answer(name) for name in slice_names])
    for index, rule in enumerate(plan.rules):
        reported = counts.reported[0, :, rule.column].any()
        if plan.is_optional(rule) or (unseen and rule.column in plan.feedback):
            if rule.kind == "mean" and not passed[0, index]:
                gaps[rule.metric] = "too little feedback has come to show a pass"
            continue
        required[0, index] = rule.required or reported
        if not reported and rule.metric == subject_of(rule.metric):
            gaps[rule.metric] = "neither arm has reported it" if counts.units.any() else _TOO_SOON
        if rule.kind == "mean" and reported:
            applies = counts.applies[:, :, rule.column].sum(axis=1)
            gating = (applies > GATING_SHARE * applies[0]) & has_baseline & ~baselines_own
            required[1:, index] = (gating & ~emptied)[1:]
            for row in np.flatnonzero(~required[:, index] & ~passed[:, index]).tolist():
                why = "is still open on little traffic" if applies[row] else "does not apply"
                slice_gaps.setdefault(row, []).append(f"{rule.metric} {why}")
    for row, reasons in slice_gaps.items():
        why = "; ".join(reasons) if has_baseline[row] else "the baseline has no traffic there"
        why = "the canary has no traffic there" if baselines_own[row] else why
        gaps[slice_names[row]] = why if counts.units[row].any() else "none of it is evidence"
    for dimension, reported in zip(plan.dimensions, counts.sliced.sum(axis=0), strict=True):
        if not reported:
            gaps[dimension] = "no event falls in any of its slices"
    return Coverage(required, dict(_blind_spots(plan, counts)) | gaps)


def _blind_spots(plan: Plan, counts: ArmCounts) -> Iterator[tuple[str, str]]:
    """What checks that have data still do not see."""
    applies, scored = counts.applies[0, CANARY], counts.reported[0, CANARY]
    for column, scale in enumerate(plan.scales):
        unscored = applies[column] - scored[column]
        worth_naming = 0 if scale.gate_at is not None else _UNSCORED_SHARE * applies[column]
        if scored[column] and unscored > worth_naming and not scale.is_feedback:
            yield (
                f"unscored events of {scale.name}",
                f"{unscored:,.0f} of the canary's {applies[column]:,.0f} have no score",
            )
    baseline, canary = counts.hidden_cost(0)
    if canary > baseline and any(rule.kind == "cost" for rule in plan.rules):
        yield (
            "runaway costs",
            f"the check counts no request as over {COST_CAP} times the baseline's mean. Beyond "
            f"that the canary spent {canary:.3g} USD a request, and the baseline {baseline:.3g}",
        )


def vouches(
    plan: Plan,
    slice_names: list[str],
    counts: ArmCounts,
    passed: Flags,
    gates: Mapping[str, GateRecord],
    unseen: bool = False,
) -> bool:
    """Every required check has passed and every gate has been scored. No data never passes."""
    required = coverage(plan, slice_names, counts, passed, unseen).required
    scored = [gates[plan.scales[column].name].counts[CANARY, SCORED] for column in plan.gates]
    checked_at_all = passed[0].any() or len(gates) > 0
    return bool(checked_at_all and passed[required].all() and all(scored))
