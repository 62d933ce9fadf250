"""Which slices are shown to be harmed more than the rest. A uniform failure blames none."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from antimode.guard.decision import Check
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import COST_GRID, LATENCY_GRID
from antimode.guard.inference.totals import SCOPES
from antimode.guard.plan import Plan, Rule
from antimode.stats.arrays import Floats, ratio
from antimode.stats.grids import LinearGrid

_ALPHA = 0.005
_FEWEST_UNITS = 3


def blamed(plan: Plan, names: list[str], counts: ArmCounts, checks: Sequence[Check]) -> list[str]:
    """The slices, worst first. `checks` must be in that order too."""
    halting = [check for check in checks if check.halts]
    found: dict[str, float] = {}
    for rule in plan.rules:
        own = {check.slice for check in halting if check.metric == rule.metric}
        if len(names) > 1 and own:
            z, rest_harm = _apart(plan, rule, counts)
            tolerance = np.log1p(rule.tolerance) if rule.relative else rule.tolerance
            # A slice that halts by itself, while the rest is within tolerance, needs no more.
            alone = np.isin(names, list(own)) & (rest_harm <= tolerance) & (z > 1)
            for row in np.flatnonzero(alone | (z >= -ndtri(_ALPHA / len(names)))).tolist():
                found[names[row]] = max(found.get(names[row], 0), z[row])
    later = [check.slice for check in halting if check.slice in SCOPES[1:]]
    return sorted(found, key=lambda name: -found[name]) + list(dict.fromkeys(later))


def moments(plan: Plan, rule: Rule, counts: ArmCounts) -> Floats:
    """By slice and arm: the number of values, their sum and their sum of squares, as badness."""
    if rule.kind == "mean":
        scale = plan.scales[rule.column]
        cells = counts.scores[:, :, rule.column]
        values = scale.badness(LinearGrid(scale.low, scale.high).values())
    elif rule.relative:
        grid, cells = (
            (COST_GRID, counts.cost) if rule.kind == "cost" else (LATENCY_GRID, counts.latency)
        )
        values = np.log(np.maximum(grid.values(), grid.smallest))
    else:
        events = (counts.applies if rule.kind == "missing" else counts.reported)[..., rule.column]
        bad = np.nan_to_num(counts.plain(rule)) * events
        cells, values = np.dstack([events - bad, bad]), np.arange(2.0)
    return np.dstack([cells @ values**power for power in range(3)])


def _apart(plan: Plan, rule: Rule, counts: ArmCounts) -> tuple[Floats, Floats]:
    """By slice: by how many standard errors its harm exceeds the rest's, and the rest's harm."""
    own = moments(plan, rule, counts)
    harms, variance = [], np.zeros(len(own))
    overall = ratio(own[0, :, 2], own[0, :, 0]) - ratio(own[0, :, 1], own[0, :, 0]) ** 2
    for part in (own, own[0] - own):
        means = ratio(part[..., 1], part[..., 0])
        spread = np.fmax(ratio(part[..., 2], part[..., 0]) - means**2, overall)
        harms.append(np.diff(means).ravel())
        variance += ratio(spread * counts.events_a_unit, part[..., 0]).sum(axis=1)
    z = np.nan_to_num((harms[0] - harms[1]) / np.sqrt(variance + 1e-6))
    return np.where(counts.units.min(axis=1) >= _FEWEST_UNITS, z, 0), harms[1]
