"""Each check's state and interval from the bets so far, valid at every look."""

import math
from functools import cached_property

import numpy as np

from antimode.guard.decision import Check, RecentFigures
from antimode.guard.inference.evidence import COUNT, HARMS, VALUES, Evidence, Tally
from antimode.guard.plan import WARMUP_SHARE, Plan, Rule, by_slice
from antimode.guard.ramp import Need
from antimode.guard.report.checks import Estimates
from antimode.guard.verdict import FAIL, WORSE, states_of
from antimode.rubric.scored import ESCALATION
from antimode.stats import betting
from antimode.stats.arrays import Flags, Floats, Ints, ratio

_LARGEST_LOG = 700
_MARGIN_DRIFT = 1.1
"""A slice's margin follows its share, and a pass on one this much wider still stands."""
_STAKES = {"latency_p50": 0.18, "latency_p95": 0.25, "latency_p99": 0.7, "cost": 0.95}
"""The best stakes for an equal canary under the default tolerances, where the tail is heavy."""
_SCORE_VARIANCE, _ESCALATION_VARIANCE, _FAILURE_VARIANCE = 0.25, 0.1, 0.014
"""A pass is staked for differences with these variances, which are the largest that are common."""


def _best_stake(rule: Rule, margins: Floats) -> Floats:
    """Kelly's stake for an equal canary, which is the margin over the variance."""
    if rule.relative:
        return np.full_like(margins, _STAKES[rule.metric])
    variance = _ESCALATION_VARIANCE if rule.column == ESCALATION else _FAILURE_VARIANCE
    variance = _SCORE_VARIANCE if rule.kind in ("mean", "low") else variance
    return np.maximum(margins, 0.01) / variance


class HarmTests:
    """The bets that can halt a rollout. Arrays are by slice and rule."""

    def __init__(
        self, plan: Plan, evidence: Evidence, alphas: Floats, left_to_totals: Flags
    ) -> None:
        """`alphas` gives each slice's chance of a false halt for one check.

        The rules that are `left_to_totals` are judged on units' totals instead.
        """
        self.plan, self.evidence, self.left_to_totals = plan, evidence, left_to_totals
        self.target, step = -np.log(alphas), evidence.step
        # Each step's warm-up has its own part of what warming up may spend.
        part = WARMUP_SHARE / ((step.number + 1) * (step.number + 2))
        warmup = np.full((len(alphas), len(plan.rules)), -np.inf)
        warmup[:, plan.relative] = step.warmup.total() + math.log(part)
        self.failed_warming = warmup >= self.target
        log_fail, self.log_worse = np.hsplit(evidence.bets.total(), 2)
        self.log_fail = np.fmax(log_fail, warmup)
        self.failed = (self.log_fail >= self.target) & ~left_to_totals

    def states(self, passed: Flags | bool = False) -> Ints:
        won = (self.log_worse >= self.target) & ~self.left_to_totals
        worse = won & self.beyond if won.any() else won
        return states_of(self.plan, self.evidence.counts, passed, worse, self.failed)

    @cached_property
    def beyond(self) -> Flags:
        """Estimated over the tolerance on the whole run, and a latency of late in milliseconds."""
        whole = self.evidence.whole.harms[:, : len(self.plan.rules)]
        margins = by_slice(self.plan.margins, len(whole))
        beyond: Flags = whole @ betting.POINTS > margins * whole.sum(axis=-1)
        for index, rule in enumerate(self.plan.rules):
            if rule.kind == "latency" and beyond[:, index].any():
                counts = self.evidence.counts
                baseline, canary = counts.percentiles(rule, counts.recent_latency).T
                beyond[:, index] &= canary > (1 + rule.tolerance) * baseline
        return beyond


class SequentialTests:
    """The bets that can pass a step, and each check's figures. Arrays are by slice and rule."""

    def __init__(self, harm: HarmTests, margins: Floats, missing_share: float) -> None:
        """A pass rules out `margins`, though `missing_share` of the canary's units may be lost."""
        self.harm, self.plan, self.evidence = harm, harm.plan, harm.evidence
        self.margins, self.missing_share = margins, missing_share
        self._rules = len(self.plan.rules)
        # A promotion needs every pass at once, so each may spend the whole of alpha.
        self._pass_target = -math.log(self.plan.settings.alpha)

    def tally(self, need: Need) -> Tally:
        return self.evidence.live if need.live_only else self._with_shadow

    def clears(self, need: Need) -> Flags:
        """The checks that meet the need. Unless it is `in_slices`, there is only row 0."""
        if need.slack == 1 and not need.live_only:
            cleared = (self._pass_log_e_values >= self._pass_target) | (self.ruled_out > 0)
        else:
            cleared = self._safety(need) >= self._pass_target
        cleared = (cleared | self._constant[: len(cleared)]) & ~self.harm.left_to_totals
        return cleared if need.in_slices else cleared[:1]

    @cached_property
    def ruled_out(self) -> Floats:
        """The margin on which each slice has passed, or zero.

        A slice keeps its pass while it looks as good, or many would seldom all pass at once.
        """
        if len(self.margins) == 1:
            return np.zeros_like(self.margins)
        harms, earlier = self._with_shadow.harms[:, : self._rules], self.evidence.ruled_out
        good = 2 * harms @ betting.POINTS <= self.margins * harms.sum(axis=-1)
        kept = earlier * (good & (earlier <= _MARGIN_DRIFT * self.margins))
        found = np.where(self._pass_log_e_values >= self._pass_target, self.margins, kept)
        found[0] = 0
        return found

    @cached_property
    def _with_shadow(self) -> Tally:
        return self.evidence.live + self.evidence.shadow

    @cached_property
    def _worst_cases(self) -> Floats:
        return self.evidence.counts.thresholds().worst_cases(self.plan)

    @cached_property
    def _pass_log_e_values(self) -> Floats:
        return self._safety(Need(in_slices=True))

    @cached_property
    def _while_broken(self) -> Floats:
        return self.evidence.periods.while_broken(self.plan, self._worst_cases[0])

    def _stakes(self, margins: Floats) -> Floats:
        stakes = np.zeros_like(margins)
        for index, rule in enumerate(self.plan.rules):
            stakes[:, index] = _best_stake(rule, margins[:, index])
        # A step waits for its unluckiest slice, which passes sooner with less at stake.
        stakes[1:] *= 0.7
        return stakes

    def _safety(self, need: Need) -> Floats:
        """The log e-values of harm under the margin, from bets on the histograms reversed.

        Overall it must also win without the periods in which the baseline was broken, and without
        any gain that missing units could explain.
        """
        rows = slice(None if need.in_slices else 1)
        harms, margins = self.tally(need).harms[rows, : self._rules], self.margins[rows].copy()
        if need.slack > 1:
            rooms = np.array([self.evidence.counts.room(rule) for rule in self.plan.rules])
            margins[0] = np.minimum(margins[0] + (need.slack - 1) * rooms, 1)
        stakes = self._stakes(margins)
        gain = -np.nan_to_num(ratio(harms[0] @ betting.POINTS, harms[0].sum(axis=-1)))
        margins[0] -= np.clip(gain, 0, self.missing_share) * ~self.plan.relative
        bets = betting.Bets(harms[..., ::-1], stakes)
        paid = betting.Bets(self._while_broken[:, ::-1], stakes[0]).winnings(-margins[0])
        forfeit = np.zeros((len(harms), *paid.shape))
        forfeit[0] = np.maximum(paid, 0)
        return bets.log_e_values(-margins, forfeit)

    @cached_property
    def _constant(self) -> Flags:
        """A latency or cost that has always been equal in both arms leaves nothing to bet on."""
        count = self.evidence.live.harms[:, : self._rules].sum(axis=-1)
        enough: Flags = count + 1e-6 >= self.plan.settings.min_units
        return self.evidence.counts.constant(self.plan) & enough

    def estimates(self, states: Ints) -> Estimates:
        """A check that halts is told by the live steps or its late break, the rest by all."""
        evidence, plain = self.evidence, self.plan.plain_series
        halted, live, every = (states >= WORSE)[..., None], evidence.whole, self._with_shadow
        harms = np.where(halted, live.harms[:, plain], every.harms[:, plain])
        values = np.where(halted, live.values[:, plain], every.values[:, plain])
        units = np.where(halted, live.units[:, plain], every.units[:, plain])
        late, unread = self._broke_late(states), self.harm.failed_warming | self.harm.left_to_totals
        harms[late], values[late] = evidence.streak[late, HARMS], evidence.streak[late, VALUES]
        harms[unread], values[unread] = 0, 0
        units[unread] = np.broadcast_to(evidence.counts.units[:, None], units.shape)[unread]
        count, kept = np.rint(harms.sum(axis=-1)), (self.ruled_out > 0) & (states < WORSE)
        safety = betting.Bets(harms[..., ::-1], self._stakes(self.margins))
        # A report may name many gains, so each needs a halt's evidence. Latency and cost are
        # few, so a pass's is enough.
        claimed = np.broadcast_to(self.harm.target, count.shape).copy()
        claimed[0, self.plan.relative] = self._pass_target
        return Estimates(
            states=states,
            improved=safety.log_e_values(0.0) >= claimed,
            means=ratio(values, count[..., None]),
            units=units,
            worst_cases=self._worst_cases,
            harm=ratio(harms @ betting.POINTS, count),
            low=betting.Bets(harms).lower_bound(self.harm.target - math.log(1 - betting.DEFERRED)),
            high=np.minimum(
                -safety.lower_bound(self._pass_target), np.where(kept, self.ruled_out, 1)
            ),
            margins=np.maximum(self.margins, self.ruled_out),
        )

    def _broke_late(self, states: Ints) -> Flags:
        """Checks that failed on their latest stretch, which the whole run's figures would hide."""
        whole, count = self.evidence.whole.harms[:, : self._rules], self.evidence.streak[..., COUNT]
        diluted = (count < whole.sum(axis=-1) / 2) | ~self.harm.beyond
        late: Flags = (states == FAIL) & (count > 0) & diluted & ~self.harm.failed_warming
        return late

    def annotate(self, checks: dict[tuple[int, int], Check], states: Ints) -> None:
        """Add the e-values, and the recent past of late failures and of latencies that halt."""
        late, counts = self._broke_late(states), self.evidence.counts
        for at, check in checks.items():
            log_e_values = self.harm.log_worse if states[at] == WORSE else self.harm.log_fail
            check.threshold = math.exp(self.harm.target[at[0], 0])
            check.alpha = 1 / check.threshold
            check.e_value = math.exp(min(log_e_values[at], _LARGEST_LOG))
            check.pass_e_value = math.exp(min(self._pass_log_e_values[at], _LARGEST_LOG))
            if (rule := self.plan.rules[at[1]]).kind == "latency":
                if states[at] >= WORSE and (recent := counts.lately(rule, at[0])):
                    check.recent, check.tolerance = recent, rule.tolerance * recent.baseline
            elif late[at]:
                count = self.evidence.streak[at][COUNT]
                baseline, canary = self.evidence.streak[at][VALUES] / count
                check.recent = RecentFigures(
                    observations=round(count), baseline=baseline, canary=canary
                )
            if states[at] == FAIL and check.interval and check.tolerance is not None:
                # The bet has ruled out every harm within the tolerance, whichever stake won it.
                beyond = max if check.lower_is_better else min
                low, high = (beyond(end, check.tolerance) for end in check.interval)
                check.interval = low, high
