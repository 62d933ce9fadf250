"""Reading the evidence: each check's state, interval and outlook, valid at every look."""

import math
from functools import cached_property

import numpy as np

from antimode.guard.decision import Check, Recent
from antimode.guard.inference.evidence import Evidence, Returns, winnings_by_slice
from antimode.guard.plan import WARMUP_SHARE, Plan, by_slice
from antimode.guard.report.checks import Estimates
from antimode.guard.verdict import FAIL, OPEN, WORSE, states_of
from antimode.stats import betting
from antimode.stats.arrays import Flags, Floats, Ints, ratio

_LARGEST_LOG = 700
_MIXTURE_COST = 1.2
"""About what spreading wealth over the stakes loses against the best one, in log wealth."""


class Reading:
    """The evidence as it stands. `alphas` is each slice's chance of a false halt for one check."""

    def __init__(self, plan: Plan, evidence: Evidence, returns: Returns, alphas: Floats) -> None:
        self._plan, self._evidence, self._returns = plan, evidence, returns
        self._rules = len(plan.rules)
        self._halt_target = -np.log(alphas)
        self._pass_target = -math.log(plan.settings.alpha)
        step = evidence.step
        self._log_e_values = evidence.bets.total()
        # Each step's warm-up has its own part of what warming up may spend.
        part = WARMUP_SHARE / ((step.number + 1) * (step.number + 2))
        gross = np.full((len(alphas), self._rules), -np.inf)
        gross[:, plan.relative] = step.warmup.total() + math.log(part)
        self._gross = gross >= self._halt_target
        self._log_e_values[:, : self._rules] = np.fmax(self._log_e_values[:, : self._rules], gross)
        self._failed, self.shown_worse = np.hsplit(self._log_e_values >= self._halt_target, 2)

    def states(self, passes: bool = True) -> Ints:
        """It is much quicker without the `passes`."""
        passed = np.zeros_like(self._failed)
        if passes:
            # A promotion needs every pass at once, so each may spend the whole of alpha.
            passed = (self._pass_log_e_values >= self._pass_target) | self._constant()
        worse = self.shown_worse & self._beyond() if self.shown_worse.any() else self.shown_worse
        return states_of(self._plan, self._evidence.counts, passed, worse, self._failed)

    @cached_property
    def _worst_cases(self) -> Floats:
        return self._evidence.counts.thresholds().worst_cases(self._plan)

    @cached_property
    def _pass_winnings(self) -> Floats:
        """The bet that harm is under the margin is the bet that its negative is over minus it.

        Overall it must also win without the periods in which the baseline was broken.
        """
        step, safety = self._evidence.step, self._returns.safety
        won = winnings_by_slice(step.tally.harms[:, : self._rules, ::-1], safety)
        broken = step.periods.while_broken(self._plan, self._worst_cases[0])
        won[0] -= np.maximum(betting.winnings(broken[:, ::-1], safety[0]), 0)
        return won

    @cached_property
    def _pass_log_e_values(self) -> Floats:
        return betting.log_total(self._pass_winnings + betting.LOG_SHARES)

    def _constant(self) -> Flags:
        """A latency or cost that has always been equal in both arms leaves nothing to bet on."""
        plan, evidence = self._plan, self._evidence
        same = [rule.relative and evidence.counts.is_same(rule) for rule in plan.rules]
        count = evidence.step.tally.harms[:, : self._rules].sum(axis=-1)
        constant: Flags = np.array(same, bool) & (count + 1e-6 >= plan.settings.min_units)
        return constant

    def estimates(self, states: Ints) -> Estimates:
        """A halt rests on the whole run or its late break, and the rest on the present step."""
        evidence, plain = self._evidence, self._plan.plain_series
        halted = (states >= WORSE)[..., None]
        harms, values, units = (
            np.where(
                halted,
                getattr(evidence.whole, part)[:, plain],
                getattr(evidence.step.tally, part)[:, plain],
            )
            for part in ("harms", "values", "units")
        )
        late = self._broke_late(states)
        harms[late], values[late] = evidence.streak[late, 4:], evidence.streak[late, 2:4]
        harms[self._gross], values[self._gross] = 0, 0
        units[self._gross] = np.broadcast_to(evidence.counts.units[:, None], units.shape)[
            self._gross
        ]
        count = np.rint(harms.sum(axis=-1))
        flat = harms.reshape(-1, len(betting.POINTS))
        halt_target = np.repeat(self._halt_target - math.log(1 - betting.DEFERRED), self._rules)
        benefit = betting.winnings(harms[..., ::-1], self._returns.harm[0, self._rules :])
        return Estimates(
            states=states,
            improved=betting.log_total(benefit + betting.LOG_SHARES) >= self._halt_target,
            means=ratio(values, count[..., None]),
            units=units,
            worst_cases=self._worst_cases,
            harm=ratio(harms @ betting.POINTS, count),
            low=betting.lower_bound(flat, halt_target).reshape(count.shape),
            high=betting.upper_bound(flat, np.full(len(flat), self._pass_target)).reshape(
                count.shape
            ),
        )

    def _broke_late(self, states: Ints) -> Flags:
        """Checks that failed on their latest stretch, which the whole run's figures would hide."""
        whole, count = self._evidence.whole.harms[:, : self._rules], self._evidence.streak[..., 1]
        diluted = (count < whole.sum(axis=-1) / 2) | ~self._beyond()
        late: Flags = (states == FAIL) & (count > 0) & diluted & ~self._gross
        return late

    def _beyond(self) -> Flags:
        """Estimated over the tolerance, on the whole run."""
        whole = self._evidence.whole.harms[:, : self._rules]
        margins = by_slice(self._plan.margins, len(whole))
        beyond: Flags = whole @ betting.POINTS > margins * whole.sum(axis=-1)
        return beyond

    def annotate(self, checks: dict[tuple[int, int], Check], states: Ints) -> None:
        """Add the e-values, the outlook of open checks, and the recent past of late failures."""
        evidence = self._evidence
        best, late = self._pass_winnings.max(axis=-1), self._broke_late(states)
        for at, check in checks.items():
            bet = at[1] + self._rules * (states[at] == WORSE)
            check.threshold = math.exp(self._halt_target[at[0], 0])
            check.alpha = 1 / check.threshold
            check.e_value = math.exp(min(self._log_e_values[at[0], bet], _LARGEST_LOG))
            check.pass_e_value = math.exp(min(self._pass_log_e_values[at], _LARGEST_LOG))
            if states[at] == OPEN and best[at] > 0:
                more = max((self._pass_target + _MIXTURE_COST) / best[at] - 1, 0.05)
                check.units_needed = int(float(f"{more * evidence.step.units + 1:.2g}"))
            _, count, baseline, canary = evidence.streak[at][:4]
            if late[at] and self._plan.rules[at[1]].kind != "latency":
                check.recent = Recent(
                    observations=round(count), baseline=baseline / count, canary=canary / count
                )
            if states[at] == FAIL and check.interval and check.tolerance is not None:
                # The bet has ruled out every harm within the tolerance, whichever stake won it.
                beyond = max if check.lower_is_better else min
                low, high = (beyond(end, check.tolerance) for end in check.interval)
                check.interval = low, high
