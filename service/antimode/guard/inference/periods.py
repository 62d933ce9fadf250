"""The overall evidence by period, so that a pass need not rest on a broken baseline."""

import msgspec
import numpy as np

from antimode.guard.plan import Plan
from antimode.stats import betting
from antimode.stats.arrays import Floats, ratio
from antimode.stats.bounds import surprise

_MOST_PERIODS = 48
_BROKEN, _LEAST_RISE = 9.0, 0.01
"""How surprising and how large a rise in the baseline's own badness must be."""


class Periods(msgspec.Struct):
    tallies: Floats
    """By period and rule: the sum of the baseline's values, then the histogram of harms."""

    @classmethod
    def empty(cls, plan: Plan) -> "Periods":
        return cls(np.zeros((0, len(plan.rules), 1 + len(betting.POINTS))))

    def add(self, harms: Floats, baseline: Floats) -> None:
        self.tallies = np.append(self.tallies, np.column_stack([baseline, harms])[None], axis=0)
        if len(self.tallies) > _MOST_PERIODS:
            sizes = self.tallies[..., 1:].sum(axis=(1, 2))
            first = int(np.argmin(sizes[:-1] + sizes[1:]))
            self.tallies[first] += self.tallies[first + 1]
            self.tallies = np.delete(self.tallies, first + 1, axis=0)

    def while_broken(self, plan: Plan, worst_cases: Floats) -> Floats:
        """By rule, the harms from periods in which the baseline was twice as bad as usual."""
        harms = self.tallies[..., 1:]
        count = harms.sum(axis=-1)
        badness = ratio(self.tallies[..., 0], count) / worst_cases[: len(plan.rules)]
        for index, rule in enumerate(plan.rules):
            if rule.kind == "mean":
                means = badness[:, index] * rule.worst_case
                badness[:, index] = plan.scales[rule.column].badness(means)
        known = (~np.isnan(badness)).sum(axis=0)
        if not known.any():
            return np.zeros(harms.shape[1:])
        # The lower third, since the baseline may have been broken for half of the time.
        usual = np.nan_to_num(np.sort(badness, axis=0)[known // 3, np.arange(len(known))])
        least = np.maximum(np.maximum(usual, plan.margins[0]), _LEAST_RISE)
        rise = np.nan_to_num(badness - usual)
        broken = (rise > least) & (surprise(rise, count, least, np.ones(1)) > _BROKEN)
        found: Floats = (harms * broken[..., None]).sum(axis=0)
        return found
