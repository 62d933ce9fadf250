"""Reading the evidence: each check's state, interval and outlook, valid at every look."""

import math

import numpy as np

from antimode.guard.decision import Check, Recent
from antimode.guard.inference.evidence import Evidence, Returns, winnings_by_slice
from antimode.guard.plan import Plan, by_slice
from antimode.guard.report.checks import Estimates
from antimode.guard.verdict import FAIL, OPEN, WORSE, states_of
from antimode.stats import betting
from antimode.stats.arrays import Flags, Floats, Ints, ratio

_MIXTURE_COST = 1.2
"""About what spreading wealth over the stakes loses against the best one, in log wealth."""


class Reading:
    """The evidence as it stands. `alphas` is each slice's chance of a false halt for one check."""

    def __init__(self, plan: Plan, evidence: Evidence, returns: Returns, alphas: Floats) -> None:
        self._plan, self._evidence, self._returns = plan, evidence, returns
        self._rules = len(plan.rules)
        self._halt_target = -np.log(alphas)
        self._pass_target = -math.log(plan.settings.alpha)
        self._shown = evidence.bets.total() >= self._halt_target

    def states(self) -> Ints:
        plan, evidence = self._plan, self._evidence
        # A promotion needs every pass at once, so each may spend the whole of alpha.
        passed = betting.log_total(self._pass_winnings() + betting.LOG_SHARES) >= self._pass_target
        failed, worse = np.hsplit(self._shown, 2)
        return states_of(
            plan,
            evidence.counts,
            passed | self._constant(evidence.step.harms),
            worse & self._beyond(),
            failed,
        )

    def _pass_winnings(self) -> Floats:
        """The bet that harm is under the margin is the bet that its negative is over minus it."""
        harms = self._evidence.step.harms[:, : self._rules, ::-1]
        return winnings_by_slice(harms, self._returns.safety)

    def _constant(self, harms: Floats) -> Flags:
        """A latency or cost that has always been equal in both arms leaves nothing to bet on."""
        plain = harms[:, self._plan.plain_series]
        count = plain.sum(axis=-1)
        equal = count - plain[..., betting.ZERO] < 1e-6
        constant: Flags = equal & (count + 1e-6 >= self._plan.settings.min_units)
        return self._plan.relative & constant

    def estimates(self, states: Ints) -> Estimates:
        """A halt rests on the whole run or its late break, and the rest on the present step."""
        evidence, plain = self._evidence, self._plan.plain_series
        halted = (states >= WORSE)[..., None]
        harms, values, units = (
            np.where(
                halted,
                getattr(evidence.whole, part)[:, plain],
                getattr(evidence.step, part)[:, plain],
            )
            for part in ("harms", "values", "units")
        )
        late = self._broke_late(states)
        harms[late], values[late] = evidence.streak[late, 4:], evidence.streak[late, 2:4]
        count = np.rint(harms.sum(axis=-1))
        flat = harms.reshape(-1, len(betting.POINTS))
        halt_target = np.repeat(self._halt_target - math.log(1 - betting.DEFERRED), self._rules)
        benefit = betting.winnings(harms[..., ::-1], self._returns.harm[0, self._rules :])
        return Estimates(
            states=states,
            improved=betting.log_total(benefit + betting.LOG_SHARES) >= self._halt_target,
            means=ratio(values, count[..., None]),
            units=units,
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
        late: Flags = (states == FAIL) & (count > 0) & diluted
        return late

    def _beyond(self) -> Flags:
        """Estimated over the tolerance, on the whole run."""
        whole = self._evidence.whole.harms[:, : self._rules]
        margins = by_slice(self._plan.margins, len(whole))
        beyond: Flags = whole @ betting.POINTS > margins * whole.sum(axis=-1)
        return beyond

    def annotate(self, checks: dict[tuple[int, int], Check], states: Ints) -> None:
        """Add the outlook of open checks, and the recent past of those that failed late."""
        evidence = self._evidence
        best, late = self._pass_winnings().max(axis=-1), self._broke_late(states)
        for at, check in checks.items():
            if states[at] == OPEN and best[at] > 0:
                more = max((self._pass_target + _MIXTURE_COST) / best[at] - 1, 0.05)
                check.units_needed = int(float(f"{more * evidence.step_units + 1:.2g}"))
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
