"""How long a promotion will take at the present traffic. It decides nothing.

Each estimate is taken to be normal, and to pass once it is some standard errors within its margin.
A step is expected to end when the chance that all of its checks pass at once reaches a half.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import log_ndtr, ndtri

from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import COST_GRID
from antimode.guard.intake.arms import BASELINE
from antimode.guard.plan import TAILS, Plan, Rule
from antimode.guard.ramp import Need, Stage
from antimode.rubric.scored import ESCALATION
from antimode.stats.arrays import Flags, Floats, ratio
from antimode.stats.betting import POINTS

_UNITS = np.append(0, np.geomspace(10, 1e7, 145))[:, None]
"""The further units, of both arms, after which a pass is considered."""
_COST_OF_ONE, _COST_OF_A_STEP = 0.85, 1.2
"""About how many more standard errors a pass needs than a test at a fixed time would.

Both are fitted to simulated rollouts. A step also waits for holds and for checkpoints."""
_PRIOR_SPREAD = 0.15
"""A canary is taken to be equal to within this share of its room, until its data say otherwise."""
_LEAST_VARIANCE = 0.68
"""A variance counts as at least this times the room: no stake is over one, however steady."""
_ASTRAY = 3
"""Its data say otherwise once its estimate is this many standard errors from an equal one's."""


class Pace(msgspec.Struct):
    """What the baseline's traffic is like. The arrays are by rule, for all traffic."""

    units_a_second: float
    rooms: Floats
    """How far within its margin an equal canary's mean harm lies."""
    variances: Floats
    """The variance of one unit's value."""
    coverage: Floats
    """The share of the units that have a value."""
    slices: list[float]
    """Each one's share of the units."""

    @classmethod
    def of(cls, plan: Plan, counts: ArmCounts, units_a_second: float) -> "Pace":
        reported, units = counts.reported[0, BASELINE], counts.units[:, BASELINE]
        return cls(
            units_a_second,
            np.array([counts.room(rule) for rule in plan.rules]),
            np.nan_to_num([_variance(plan, rule, counts) for rule in plan.rules]),
            np.minimum(reported[[rule.column for rule in plan.rules]] / max(units[0], 1), 1),
            (units[1:] / max(units[0], 1)).tolist(),
        )

    @property
    def efforts(self) -> Floats:
        """By rule, in proportion to the pairs that an equal canary needs. NaN without values."""
        variances = _as_staked(2 * self.variances, self.rooms)
        return ratio(variances / np.maximum(self.rooms, 1e-9) ** 2, self.coverage)


def _as_staked(variance: Floats, room: Floats) -> Floats:
    """The variance that sets a bet's speed, given that no stake is over one."""
    return np.maximum(variance, _LEAST_VARIANCE * room + variance / 2)


def _variance(plan: Plan, rule: Rule, counts: ArmCounts) -> float:
    """The events of a unit are taken to be partly alike."""
    if rule.kind == "latency":
        variance = TAILS[rule.metric] * (1 - TAILS[rule.metric])
    elif rule.kind == "cost":
        cells, cap = counts.cost[0, BASELINE], counts.thresholds(1).cost_cap[0]
        shares, costs = cells / max(cells.sum(), 1), np.minimum(COST_GRID.values() / cap, 1)
        variance = shares @ costs**2 - (shares @ costs) ** 2
    else:
        count, total, squares = counts.moments(plan, rule)[0, BASELINE]
        variance = squares / max(count, 1) - (total / max(count, 1)) ** 2
    power = 1 if rule.column == ESCALATION else -0.5
    return float(variance * counts.events_a_unit**power)


class CheckStanding(NamedTuple):
    """Where some checks stand, on the evidence of all steps or of the live ones alone."""

    lead: Floats
    """How far each is estimated to be within its margin."""
    observations: Floats
    variance: Floats
    """The variance of one observation."""


class Prospects(NamedTuple):
    """One entry for each check that the whole proof needs."""

    rules: list[Rule]
    in_slice: Flags
    room: Floats
    share: Floats
    """The share of the units that give it an observation."""
    unit_variance: Floats
    whole: CheckStanding
    live: CheckStanding

    def precision(self, observations: Floats | float, variance: Floats) -> Floats:
        return observations / np.maximum(_as_staked(variance, self.room), 1e-9)

    def gain(self, weight: float, mirror: float) -> Floats:
        """The precision that one more unit adds."""
        if not mirror:
            more = max(weight, 1 - weight)
            return self.precision(self.share * (1 - more), self.unit_variance / more)
        seen = np.where(self.whole.observations > 30, self.whole.variance, 2 * self.unit_variance)
        return self.precision(self.share * mirror, seen)

    def log_chances(self, need: Need, added: Floats, errors: float) -> Floats:
        """The log chance that each check is `errors` standard errors within its margin.

        That is once further evidence has `added` so much precision.
        """
        known, whole = self.live if need.live_only else self.whole, self.whole
        held = self.precision(whole.observations, whole.variance)
        astray = (whole.lead - self.room) ** 2 - _ASTRAY**2 / np.maximum(held, 1e-9)
        prior = 1 / np.maximum(np.maximum((_PRIOR_SPREAD * self.room) ** 2, astray), 1e-12)
        truth = (prior * self.room + held * whole.lead) / (prior + held)
        own = self.precision(known.observations, known.variance)
        total = np.maximum(own + added, 1e-9)
        lead = (own * known.lead + added * truth) / total + (need.slack - 1) * self.room
        spread = np.sqrt(added + added**2 / (prior + held)) / total + 1e-12
        return log_ndtr((lead - errors / np.sqrt(total)) / spread)


class Forecast(NamedTuple):
    units: list[float]
    """By step: the further units of both arms that its checks need. Infinite if out of reach."""
    each: Floats
    """By check: the same for it alone, in the first of the steps."""


def forecast(
    plan: Plan,
    checks: Prospects,
    stages: Sequence[Stage],
    least_units: Sequence[float],
    mirror: float,
    paired: bool,
) -> Forecast:
    """Each step takes at least its `least_units`, whose evidence counts too.

    If `paired`, even a step that is no shadow has both arms answer the `mirror` share of units.
    """
    added = {live_only: np.zeros(len(checks.rules)) for live_only in (False, True)}
    units, each = list[float](), np.zeros(len(checks.rules))

    def chances(stage: Stage, asked: Flags, gain: Floats, cost: float) -> Floats:
        logs, errors = np.zeros((len(_UNITS), len(asked))), cost - ndtri(plan.settings.alpha)
        for need in stage.needs:
            found = checks.log_chances(need, added[need.live_only] + gain * _UNITS, errors)
            logs = np.minimum(logs, found * (asked & (need.in_slices | ~checks.in_slice)))
        return logs

    for stage, least in zip(stages, least_units, strict=True):
        asked = stage.asked(plan, checks.rules)
        gain = checks.gain(stage.weight, mirror * (paired or stage.is_shadow))
        gain *= asked | (not stage.is_shadow)
        logs = chances(stage, asked, gain, _COST_OF_A_STEP)
        # A pass/fail score's mean and its low share are one check.
        together = np.unique(logs.round(6), axis=1).sum(axis=1, keepdims=True)
        if not units:
            each = _first_likely(chances(stage, asked, gain, _COST_OF_ONE))
        units.append(max(float(_first_likely(together)[0]), least))
        if math.isinf(units[-1]):
            break
        added[False] += gain * units[-1]
        added[True] += gain * units[-1] * (not stage.is_shadow)
    return Forecast(units, each)


def _first_likely(log_chances: Floats) -> Floats:
    likely = log_chances >= math.log(0.5)
    return np.where(likely.any(axis=0), _UNITS[likely.argmax(axis=0), 0], np.inf)


def standing_of(harms: Floats, margins: Floats) -> CheckStanding:
    count = harms.sum(axis=-1)
    mean, square = (np.nan_to_num(ratio(harms @ POINTS**power, count)) for power in (1, 2))
    return CheckStanding(margins - mean, count, square - mean**2)
