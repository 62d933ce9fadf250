"""From arrays of harm to checks in each metric's own units. Live and offline decisions share it."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from antimode.events.slices import ALL
from antimode.guard.decision import Check, Decision, Gate, Overlay, SliceCount, State, Summary
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.coverage import Coverage
from antimode.guard.inference.measures import LATENCY_GRID, TAIL
from antimode.guard.intake.arrivals import BASELINE, CANARY
from antimode.guard.plan import Plan
from antimode.guard.verdict import PASS
from antimode.stats.arrays import Flags, Floats, Ints, finite
from antimode.stats.bounds import share_upper_bound
from antimode.stats.grids import LinearGrid, quantiles
from antimode.stats.histogram import bars

_STATES: tuple[State, ...] = get_args(State)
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


def checks_of(
    plan: Plan, slice_names: list[str], counts: ArmCounts, estimates: Estimates, required: Flags
) -> dict[tuple[int, int], Check]:
    """By slice and rule, each check that has data or that promotion waits for."""
    worst_cases = counts.thresholds().worst_cases(plan)
    checks = {}
    for row, index in np.argwhere(required | ~np.isnan(estimates.harm)).tolist():
        rule, at = plan.rules[index], (row, index)
        baseline, canary = estimates.means[at]
        below, above = (
            estimates.harm[at] - estimates.low[at],
            estimates.high[at] - estimates.harm[at],
        )
        if np.isnan(estimates.harm[at]):
            ends = (np.nan, np.nan)
        elif rule.kind == "latency":
            baseline, canary, ends = _p95s(counts.latency[row], below, above)
        else:
            size = worst_cases[at]
            if rule.kind == "cost":
                baseline, canary = estimates.means[at] + counts.hidden_cost(row)
            ends = (canary - baseline - below * size, canary - baseline + above * size)
        accepted = rule.slice_tolerance if row else rule.tolerance
        checks[at] = Check(
            metric=rule.metric,
            slice=slice_names[row],
            state=_STATES[estimates.states[at]],
            baseline=finite(baseline),
            canary=finite(canary),
            difference=finite(canary - baseline),
            interval=None if np.isnan(ends[0]) else (min(ends), max(ends)),
            n_baseline=round(estimates.units[at][BASELINE]),
            n_canary=round(estimates.units[at][CANARY]),
            tolerance=finite(accepted * (baseline if rule.relative else rule.worst_case)),
            lower_is_better=rule.worst_case > 0,
            blocking=bool(required[at] and estimates.states[at] != PASS),
            improved=bool(estimates.improved[at]),
        )
    return checks


def _p95s(counts: Floats, below: float, above: float) -> tuple[float, float, tuple[float, float]]:
    """The interval on the share of slow requests, as milliseconds of the canary's quantiles."""
    shares = 1 - TAIL + np.array([0, -below, above])
    baseline = quantiles(LATENCY_GRID.values(), counts[BASELINE], shares[:1])[0]
    canary, low, high = quantiles(LATENCY_GRID.values(), counts[CANARY], shares)
    return baseline, canary, (low - baseline, high - baseline)


def gates_of(plan: Plan, gated: Floats, canary_units: int) -> list[Gate]:
    gates = []
    for column, (baseline, canary) in zip(plan.gates, gated.astype(int).tolist(), strict=True):
        trials = min(canary[0], canary_units)
        gates.append(
            Gate(
                criterion=plan.scales[column].name,
                n_baseline=baseline[0],
                n_canary=canary[0],
                baseline_violations=baseline[1],
                canary_violations=canary[1],
                upper_bound=share_upper_bound(0, trials, 0.05)
                if trials and not canary[1]
                else None,
            )
        )
    return gates


def _gate_check(gate: Gate) -> Check:
    baseline = gate.baseline_violations / gate.n_baseline if gate.n_baseline else None
    canary = gate.canary_violations / gate.n_canary if gate.n_canary else None
    return Check(
        metric=f"{gate.criterion}.gate",
        slice=ALL,
        state="fail" if gate.canary_violations else "pass" if gate.n_canary else "open",
        baseline=baseline,
        canary=canary,
        difference=None if baseline is None or canary is None else canary - baseline,
        interval=None,
        n_baseline=gate.n_baseline,
        n_canary=gate.n_canary,
        tolerance=None,
        lower_is_better=True,
        blocking=gate.canary_violations > 0 or gate.n_canary == 0,
    )


def excess_harm(check: Check) -> float:
    """The estimated harm in multiples of the tolerance, to put unlike checks in order."""
    harm = (check.difference or 0.0) * (1 if check.lower_is_better else -1)
    return harm / max(abs(check.tolerance or 0.0), 1e-9)


def _urgency(check: Check) -> tuple[int, bool, bool, bool, float]:
    """Within a state: gates, what promotion waits for, means before shares, then by harm."""
    return (
        -_STATES.index(check.state),
        not (check.metric.endswith(".gate") and check.blocking),
        check.state == "open" and not check.blocking,
        check.metric.endswith(".low"),
        -excess_harm(check),
    )


def findings_of(
    plan: Plan,
    slice_names: list[str],
    counts: ArmCounts,
    checks: list[Check],
    gated: Floats,
    covered: Coverage,
) -> Decision:
    """A decision with all of its evidence, and no verdict yet."""
    canary_units = int(counts.units[0, CANARY])
    gates = gates_of(plan, gated, canary_units)
    checks = sorted([*checks, *map(_gate_check, gates)], key=_urgency)
    return Decision(
        verdict=None,
        reason="",
        canary_units=canary_units,
        not_covered=list(covered.gaps),
        why_not_covered=covered.gaps,
        checks=checks,
        gates=gates,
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
        (check.metric.partition(".")[0], check.slice)
        for check in checks
        if check.state in ("worse", "fail") and check.slice != ALL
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
