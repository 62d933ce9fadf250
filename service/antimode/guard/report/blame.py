"""Which slices are shown to be harmed more than the rest. A uniform failure blames none."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from antimode.guard.decision import Check
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.totals import SCOPES
from antimode.guard.plan import Plan, Rule
from antimode.stats.arrays import Floats, ratio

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


def _apart(plan: Plan, rule: Rule, counts: ArmCounts) -> tuple[Floats, Floats]:
    """By slice: by how many standard errors its harm exceeds the rest's, and the rest's harm."""
    own = counts.moments(plan, rule)
    harms, variance = [], np.zeros(len(own))
    overall = ratio(own[0, :, 2], own[0, :, 0]) - ratio(own[0, :, 1], own[0, :, 0]) ** 2
    for part in (own, own[0] - own):
        means = ratio(part[..., 1], part[..., 0])
        spread = np.fmax(ratio(part[..., 2], part[..., 0]) - means**2, overall)
        harms.append(np.diff(means).ravel())
        variance += ratio(spread * counts.events_a_unit, part[..., 0]).sum(axis=1)
    z = np.nan_to_num((harms[0] - harms[1]) / np.sqrt(variance + 1e-6))
    return np.where(counts.units.min(axis=1) >= _FEWEST_UNITS, z, 0), harms[1]
