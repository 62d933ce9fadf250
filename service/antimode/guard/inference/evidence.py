"""The bets on harm, and the histograms of paired differences from which a pass is shown."""

from itertools import chain

import msgspec
import numpy as np

from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import measure
from antimode.guard.inference.periods import Periods
from antimode.guard.intake.arms import BASELINE, CANARY, NEW, REPEATED, RETURNING
from antimode.guard.intake.arrivals import Rows
from antimode.guard.intake.matching import WAITING, Cohort, Observations, matched_sets, paired_sets
from antimode.guard.plan import WORSE_FROM, Plan, by_slice
from antimode.rubric.batch import memberships
from antimode.stats import betting
from antimode.stats.arrays import Flags, Floats, distinct, grown, summed

EXCESS, COUNT, VALUES, HARMS = 0, 1, slice(2, 4), slice(4, None)
"""The parts of `Evidence.streak`."""


def winnings_of(plan: Plan, harms: Floats) -> tuple[Floats, Floats]:
    """The log winnings of `Evidence.bets` on these histograms, and their numbers of values."""
    allowed = harms[:, : len(plan.rules)]
    # Latency and cost come with their allowance. A blend with the plain series gives part of it.
    blend = WORSE_FROM * allowed + (1 - WORSE_FROM) * harms[:, plan.plain_series]
    both = np.hstack([allowed, blend])
    won = betting.winnings(both, plan.returns[1])
    won[0] = betting.winnings(both[0], plan.returns[0])
    return won, both.sum(axis=-1)


class Tally(msgspec.Struct):
    """Sums over observations, by slice and series."""

    harms: Floats
    """A histogram on `betting.POINTS`."""
    values: Floats
    """By arm, in the metric's units."""
    units: Floats

    @classmethod
    def empty(cls, slices: int, series: int) -> "Tally":
        return cls(*[np.zeros((slices, series, last)) for last in (len(betting.POINTS), 2, 2)])

    @classmethod
    def of(cls, sets: Observations, worst_cases: Floats) -> "Tally":
        shape = worst_cases.shape
        group = sets.slice * shape[1] + sets.series
        harm = (sets.values[:, 1] - sets.values[:, 0]) / worst_cases[sets.slice, sets.series]
        values, units = (
            np.stack([summed(group, arm, *shape) for arm in amounts.T], axis=-1)
            for amounts in (sets.values, sets.units)
        )
        return cls(betting.histogram(group, harm, *shape), values, units)

    def __add__(self, other: "Tally") -> "Tally":
        parts = zip(*map(msgspec.structs.astuple, (self, other)), strict=True)
        return Tally(*[grown(ours, len(theirs)) + theirs for ours, theirs in parts])


class StepEvidence(msgspec.Struct):
    """The units that began in the present step."""

    started: float
    tally: Tally
    warmup: betting.RestartingBets
    """By slice, on gross harm to each latency and cost while the canary warms up."""
    number: int = 0
    units: int = 0
    first: float = np.inf
    last: float = -np.inf
    """The times of the canary's first and last events."""

    @classmethod
    def begun(
        cls, plan: Plan, slices: int, started: float = -np.inf, number: int = 0
    ) -> "StepEvidence":
        warmup = betting.RestartingBets.opened(slices, int(plan.relative.sum()))
        return cls(started, Tally.empty(slices, len(plan.series)), warmup, number)

    @property
    def span(self) -> float:
        return max(self.last - self.first, 0)

    def note_times(self, rows: Rows) -> None:
        times = rows.time[rows.canary & (rows.time >= self.started)]
        self.first = float(times.min(initial=self.first))
        self.last = float(times.max(initial=self.last))

    def is_warming(self, plan: Plan, times: Floats) -> Flags:
        warmup = plan.settings.warmup
        return (times >= self.started) & (times < self.first + warmup) & (warmup > 0)


class Evidence(msgspec.Struct):
    counts: ArmCounts
    whole: Tally
    """Each unit's first observation, over all live steps."""
    shadow: Tally
    """The evidence of the shadow step, which counts toward later passes."""
    step: StepEvidence
    periods: Periods
    bets: betting.RestartingBets
    """By slice: each rule against its tolerance, then each rule against a part of it."""
    streak: Floats
    """By slice and rule, since harm was last within tolerance (Page's CUSUM): the excess harm, the
    observations, each arm's sum, and the histogram of harms."""
    ruled_out: Floats
    """By slice and rule: the margin of its latest pass in a slice, or zero."""
    leftovers: list[Floats]
    """The units that wait for a match, kept apart for each kind of visitor."""

    @classmethod
    def empty(cls, plan: Plan) -> "Evidence":
        series, rules = len(plan.series), len(plan.rules)
        return cls(
            ArmCounts.empty(plan),
            Tally.empty(1, series),
            Tally.empty(1, series),
            StepEvidence.begun(plan, 1),
            Periods.empty(plan),
            betting.RestartingBets.opened(1, 2 * rules),
            np.zeros((1, rules, 4 + len(betting.POINTS))),
            np.zeros((1, rules)),
            [np.zeros((1, series, 2, WAITING, 2)) for _ in (NEW, RETURNING, REPEATED)],
        )

    def after_shadow(self, plan: Plan) -> "Evidence":
        """Bets on harm begin anew, so that a good shadow cannot shield a canary that fails live."""
        live, visible = Evidence.empty(plan), [plan.shows_unseen(rule) for rule in plan.series]
        live.shadow = Tally(
            *[part * np.c_[visible] for part in msgspec.structs.astuple(self.whole)]
        )
        live.periods, live.ruled_out = self.periods, self.ruled_out
        live.grow(len(self.streak))
        return live

    @property
    def live(self) -> Tally:
        """A unit counts once. So where the same ones return, the present step may hold the most."""
        step = self.step.tally
        return step if step.units[0].sum() > self.whole.units[0].sum() else self.whole

    @property
    def canary_units(self) -> int:
        return int(self.counts.units[0, CANARY])

    def grow(self, slices: int) -> None:
        if slices > len(self.streak):
            for part in (self.counts, self.bets, self.step.warmup):
                part.grow(slices)
            self.streak, self.ruled_out = grown(self.streak, slices), grown(self.ruled_out, slices)
            self.leftovers = [grown(held, slices) for held in self.leftovers]
            nothing = Tally.empty(slices, self.whole.harms.shape[1])
            self.whole += nothing
            self.shadow += nothing
            self.step.tally += nothing

    def clear(self, row: int) -> None:
        """Empties a slot that has gone to another slice."""
        self.counts.clear(row)
        self.bets.reopen(row)
        self.step.warmup.reopen(row)
        tallies = chain(*map(msgspec.structs.astuple, (self.whole, self.shadow, self.step.tally)))
        for array in (self.streak, self.ruled_out, *self.leftovers, *tallies):
            array[row] = 0

    def add(self, plan: Plan, cohort: Cohort, first_wait: bool, in_step: bool) -> None:
        """Take in the first windows of the next units, which are all one kind of visitor."""
        rows, step, visitor = cohort.rows, self.step, int(cohort.rows.visitor[0])
        row, member_of = memberships(rows.slices)
        self.counts.follow_days(float(rows.time.min()))
        # Read before these rows are counted: a threshold must not know the values it bounds.
        thresholds = self.counts.thresholds()
        if first_wait and visitor != REPEATED:
            self.counts.add_units(rows, cohort.unit, row, member_of)
        self.counts.add_values(plan, rows, row, member_of)
        self.counts.add_runaways(rows, row, member_of, thresholds)

        canary, unit, paired = rows.canary[row], cohort.unit[row], rows.pair[row] > 0
        warming = step.is_warming(plan, rows.time[row])
        values = measure(
            plan, rows.values.take(row, axis=0), canary, member_of, thresholds, warming
        )
        worst_cases = thresholds.worst_cases(plan)
        new = Tally.empty(*worst_cases.shape)
        if paired.any():
            columns = member_of[paired], unit[paired], cohort.pair[row][paired], canary[paired]
            new += Tally.of(paired_sets(values[paired], *columns), worst_cases)
        if not paired.all():
            split = ~paired if paired.any() else slice(None)
            unpaired = values[split], member_of[split], unit[split], canary[split]
            new += Tally.of(matched_sets(*unpaired, self.leftovers[visitor]), worst_cases)

        if in_step:
            step.tally += new
            step.units += first_wait * len(distinct(cohort.unit[rows.canary]))
            if (gross := new.harms[:, plan.warmup_series]).any():
                won = betting.winnings(gross, betting.log_returns(np.zeros(1)))
                step.warmup.settle(won, gross.sum(axis=-1))
        rules = slice(len(plan.rules))
        self.periods.add(new.harms[0, rules], new.values[0, rules, BASELINE])
        self._follow_streak(plan, new)
        # A unit that was bet on at an earlier weight is no independent observation.
        if visitor != REPEATED:
            self.whole += new
            self.bets.settle(*winnings_of(plan, new.harms))

    def _follow_streak(self, plan: Plan, new: Tally) -> None:
        harms, plain = new.harms[:, : len(plan.rules)], plan.plain_series
        count = harms.sum(axis=-1)
        excess = harms @ betting.POINTS - by_slice(plan.margins, len(count)) * count
        self.streak += np.dstack([excess, count, new.values[:, plain], new.harms[:, plain]])
        self.streak[self.streak[..., EXCESS] <= 0] = 0
