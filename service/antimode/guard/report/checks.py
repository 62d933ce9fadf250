"""From arrays of harm to checks in each metric's own units. Live and offline decisions share it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from antimode.events.slices import ALL
from antimode.guard.decision import Check, Decision, Overlay, SliceCount, Summary
from antimode.guard.health.gates import GateRecord
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.coverage import unscored
from antimode.guard.inference.measures import LATENCY_GRID
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.plan import PER_UNIT, TAILS, Plan, Rule, subject_of
from antimode.guard.report.blame import blamed
from antimode.guard.verdict import OPEN, PASS, STATES
from antimode.stats.arrays import Flags, Floats, Ints, finite
from antimode.stats.grids import LinearGrid, quantiles
from antimode.stats.histogram import bars

_SLICE_OVERLAYS = 6


@dataclass(frozen=True)
class Estimates:
    """Where each check stands, by slice and rule. Harm runs from -1 to 1."""

    states: Ints
    improved: Flags
    means: Floats
    """By arm, in the metric's units."""
    units: Floats
    harm: Floats
    low: Floats
    high: Floats
    worst_cases: Floats
    """What a harm of one is, in the metric's units."""
    margins: Floats
    """The harm that a pass rules out."""


def checks_of(
    plan: Plan, slice_names: list[str], counts: ArmCounts, estimates: Estimates, blocking: Flags
) -> dict[tuple[int, int], Check]:
    """By slice and rule, each check that has data or that promotion waits for."""
    worst_cases = estimates.worst_cases
    plain, checks = [counts.plain(rule) for rule in plan.rules], {}
    listed = blocking | ~np.isnan(estimates.harm) | (estimates.states > OPEN)
    for row, index in np.argwhere(listed).tolist():
        rule, at = plan.rules[index], (row, index)
        (baseline, canary), harm = plain[index][row], estimates.harm[at]
        below, above = harm - estimates.low[at], estimates.high[at] - harm
        usual, difference = baseline, canary - baseline
        if np.isnan(harm) or (rule.kind == "latency" and np.isnan(difference)):
            ends = (np.nan, np.nan)
        elif rule.kind == "latency":
            ends = _latency_ends(counts.latency[row, CANARY], rule, below, above, canary) - baseline
        else:
            usual, size = estimates.means[at][BASELINE], worst_cases[at]
            difference = estimates.means[at][CANARY] - usual
            if rule.kind == "cost":
                difference += max(np.diff(counts.hidden_cost(row))[0], 0)
            ends = (difference - below * size, difference + above * size)
        # Row 0 is all traffic, and each later row is a slice.
        accepted = rule.slice_tolerance if row else rule.tolerance
        scale, passed = usual if rule.relative else rule.worst_case, estimates.states[at] == PASS
        checks[at] = Check(
            metric=rule.metric,
            slice=slice_names[row],
            state=STATES[estimates.states[at]],
            baseline=finite(baseline),
            canary=finite(canary),
            difference=finite(difference),
            interval=None if np.isnan(ends[0]) else (min(ends), max(ends)),
            n_baseline=round(estimates.units[at][BASELINE]),
            n_canary=round(estimates.units[at][CANARY]),
            tolerance=finite(accepted * scale),
            ruled_out=finite(max(accepted, estimates.margins[at]) * scale) if passed else None,
            lower_is_better=rule.worst_case > 0,
            blocking=bool(blocking[at]),
            # Fewer slow requests need not move a percentile.
            improved=bool(estimates.improved[at]) and not (rule.kind == "latency" and ends[1] > 0),
        )
    return checks


def _latency_ends(canary: Floats, rule: Rule, below: float, above: float, figure: float) -> Floats:
    """The interval on the share of slow requests, as milliseconds of the canary's quantiles."""
    shares = 1 - TAILS[rule.metric] + np.array([-below, above])
    low, high = quantiles(LATENCY_GRID.values(), canary, shares)
    return np.array([min(low, figure), max(high, figure)])


def excess_harm(check: Check) -> float:
    """The estimated harm in multiples of the tolerance, to put unlike checks in order."""
    harm = (check.difference or 0.0) * (1 if check.lower_is_better else -1)
    return harm / max(abs(check.tolerance or 0.0), 1e-9)


def _urgency(check: Check) -> tuple[int, bool, bool, bool, float]:
    """Sorts checks by state. Within one, gates come first, then what a promotion waits for.

    Means then come before low scores and totals of units, and greater harm before less.
    """
    return (
        -STATES.index(check.state),
        not (check.metric.endswith(".gate") and check.blocking),
        check.state == "open" and not check.blocking,
        ".low" in check.metric or check.metric.endswith(PER_UNIT),
        -excess_harm(check),
    )


def draft_decision(
    plan: Plan,
    slice_names: list[str],
    counts: ArmCounts,
    checks: list[Check],
    gates: Mapping[str, GateRecord],
    gaps: dict[str, str],
) -> Decision:
    """The part of a decision that a rollout and a comparison share. It has no verdict yet."""
    canary_units = int(counts.units[0, CANARY])
    checks = sorted([*checks, *(gate.check(name) for name, gate in gates.items())], key=_urgency)
    return Decision(
        verdict=None,
        reason="",
        canary_units=canary_units,
        not_covered=list(gaps),
        why_not_covered=gaps,
        cautions=[why for _, why in unscored(plan, counts)],
        checks=checks,
        blamed=blamed(plan, slice_names, counts, checks),
        gates=[gate.gate(name, canary_units) for name, gate in gates.items()],
        slices=[
            SliceCount(slice=name, n_baseline=units[BASELINE], n_canary=units[CANARY])
            for name, units in zip(slice_names, counts.units.astype(int).tolist(), strict=True)
            if any(units)
        ],
        histograms=_overlays(plan, slice_names, counts, checks),
        summary=_summary(plan, checks),
    )


def _overlays(
    plan: Plan, slice_names: list[str], counts: ArmCounts, checks: list[Check]
) -> list[Overlay]:
    """Every criterion and latency overall, and in the slices where they halt the rollout."""
    columns = {scale.name: column for column, scale in enumerate(plan.scales)}
    halting = [
        (subject_of(check.metric), check.slice)
        for check in checks
        if check.halts and check.slice in slice_names[1:]
    ]
    wanted = list(dict.fromkeys(halting))[:_SLICE_OVERLAYS]
    overlays = []
    for metric, name in [*wanted, *[(metric, ALL) for metric in [*columns, "latency_p95"]]]:
        row = slice_names.index(name)
        if metric in columns:
            scale, cells = plan.scales[columns[metric]], counts.scores[row, :, columns[metric]]
            baseline, canary = (bars(LinearGrid(scale.low, scale.high), arm) for arm in cells)
        elif metric == "latency_p95":
            metric, cells = "latency_ms", counts.latency[row]
            baseline, canary = (bars(LATENCY_GRID, arm, cells.sum(axis=0)) for arm in cells)
        else:
            continue
        if cells.any():
            overlays.append(Overlay(metric=metric, slice=name, baseline=baseline, canary=canary))
    return overlays


def _summary(plan: Plan, checks: list[Check]) -> Summary | None:
    overall = {check.metric: check for check in checks if check.slice == ALL}
    scales = [s for s in plan.scales if s.gate_at is None and s.weight > 0 and s.name in overall]
    means = np.array([[overall[s.name].baseline, overall[s.name].canary] for s in scales], float)
    if not scales or np.isnan(means).any():
        return None
    goodness = [1 - scale.badness(arms) for scale, arms in zip(scales, means, strict=True)]
    baseline, canary = np.average(goodness, axis=0, weights=[scale.weight for scale in scales])
    return Summary(baseline=baseline, canary=canary, difference=canary - baseline)
