"""The bets on harm, and the histograms of paired differences from which a pass is shown."""

from typing import NamedTuple

import msgspec
import numpy as np

from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import measure
from antimode.guard.intake.arrivals import CANARY
from antimode.guard.intake.matching import Cohort, Sets, matched_sets, paired_sets
from antimode.guard.plan import Plan, by_slice
from antimode.rubric.batch import memberships
from antimode.stats import betting
from antimode.stats.arrays import Floats, grown, summed


class Returns(NamedTuple):
    """What a plan's bets pay: overall in row 0, within a slice in row 1."""

    harm: Floats
    """In the order of `Evidence.bets`."""
    safety: Floats

    @classmethod
    def of(cls, plan: Plan) -> "Returns":
        harm_margins = np.hstack([plan.margins, np.zeros_like(plan.margins)])
        return cls(betting.log_returns(harm_margins), betting.log_returns(-plan.margins))


def winnings_by_slice(harms: Floats, returns: Floats) -> Floats:
    won = betting.winnings(harms, returns[1])
    won[0] = betting.winnings(harms[0], returns[0])
    return won


class Tally(msgspec.Struct):
    """Sums over observations, by slice and series."""

    harms: Floats
    values: Floats
    """By arm, in the metric's units."""
    units: Floats

    @classmethod
    def empty(cls, slices: int, series: int) -> "Tally":
        return cls(*[np.zeros((slices, series, last)) for last in (len(betting.POINTS), 2, 2)])

    @classmethod
    def of(cls, sets: Sets, worst_cases: Floats) -> "Tally":
        shape = worst_cases.shape
        group = sets.slice * shape[1] + sets.series
        harm = (sets.values[:, 1] - sets.values[:, 0]) / worst_cases[sets.slice, sets.series]
        by_arm = (group[:, None] * 2 + np.arange(2)).ravel()
        return cls(
            betting.histogram(group, harm, *shape),
            summed(by_arm, sets.values.ravel(), *shape, 2),
            summed(by_arm, sets.units.ravel(), *shape, 2),
        )

    def __iadd__(self, other: "Tally") -> "Tally":
        for name in self.__struct_fields__:
            added = getattr(other, name)
            setattr(self, name, grown(getattr(self, name), len(added)) + added)
        return self


class Evidence(msgspec.Struct):
    counts: ArmCounts
    whole: Tally
    step: Tally
    """Only the units that began in the present step."""
    bets: betting.RestartingBets
    """By slice: each rule against its tolerance, then each rule against no harm at all."""
    streak: Floats
    """By slice and rule, since harm was last within tolerance (Page's CUSUM): the excess harm, the
    observations, each arm's sum, and the histogram of harms. It describes a late break."""
    leftovers: Floats
    step_started: float = -np.inf
    step_units: int = 0

    @classmethod
    def empty(cls, plan: Plan) -> "Evidence":
        series, rules = len(plan.series), len(plan.rules)
        return cls(
            ArmCounts.empty(plan),
            Tally.empty(1, series),
            Tally.empty(1, series),
            betting.RestartingBets.opened(1, 2 * rules),
            np.zeros((1, rules, 4 + len(betting.POINTS))),
            np.zeros((1, series, 2, 2)),
        )

    @property
    def canary_units(self) -> int:
        return int(self.counts.units[0, CANARY])

    def begin_step(self, started: float) -> None:
        self.step = Tally.empty(*self.step.harms.shape[:2])
        self.step_started, self.step_units = started, 0

    def grow(self, slices: int) -> None:
        if slices > len(self.streak):
            self.counts.grow(slices)
            self.bets.grow(slices)
            self.streak, self.leftovers = grown(self.streak, slices), grown(self.leftovers, slices)
            nothing = Tally.empty(slices, self.whole.harms.shape[1])
            self.whole += nothing
            self.step += nothing

    def add(self, plan: Plan, returns: Returns, cohort: Cohort, first_sight: bool) -> None:
        """Take in the next units."""
        rows = cohort.rows
        row, member_of = memberships(rows.slices)
        # Read before these rows are counted: a threshold must not know the values it bounds.
        thresholds = self.counts.thresholds()
        units_before = self.canary_units
        if first_sight:
            self.counts.add_units(rows, cohort.unit, row, member_of)
        self.counts.add_values(plan, rows, row, member_of)
        self.counts.add_runaways(rows, row, member_of, thresholds)
        canary, unit, paired = rows.canary[row], cohort.unit[row], rows.pair[row] > 0
        values = measure(plan, rows.values[row], canary, member_of, thresholds)

        worst_cases = thresholds.worst_cases(plan)
        new = Tally.empty(*worst_cases.shape)
        if paired.any():
            columns = member_of[paired], unit[paired], cohort.pair[row][paired], canary[paired]
            new += Tally.of(paired_sets(values[paired], *columns), worst_cases)
        if (split := ~paired).any():
            sets = matched_sets(
                values[split], member_of[split], unit[split], canary[split], self.leftovers
            )
            new += Tally.of(sets, worst_cases)
        self.whole += new
        if rows.began[0] >= self.step_started:
            self.step += new
            self.step_units += self.canary_units - units_before
        self._bet(plan, returns, new)

    def _bet(self, plan: Plan, returns: Returns, new: Tally) -> None:
        rules = len(plan.rules)
        harms = new.harms[:, np.append(np.arange(rules), plan.plain_series)]
        count = harms.sum(axis=-1)
        self.bets.settle(winnings_by_slice(harms, returns.harm), count)

        count = count[:, :rules]
        excess = harms[:, :rules] @ betting.POINTS - by_slice(plan.margins, len(count)) * count
        self.streak += np.dstack(
            [excess, count, new.values[:, plan.plain_series], harms[:, rules:]]
        )
        self.streak[self.streak[..., 0] <= 0] = 0
