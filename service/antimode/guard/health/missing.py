"""One table of what is missing or lopsided, with one test of imbalance and two thresholds.

Its stops are rules, outside alpha. Each row allows for some imbalance, so an equal canary seldom
meets even the threshold to hold.
"""

import math
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.health.sentences import of_rates, of_shares
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.inference.measures import COST_CAP, Thresholds
from antimode.guard.inference.slices import SliceTable
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import GROSS, Plan
from antimode.rubric.batch import memberships
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import COST, ERRORS, LATENCY
from antimode.stats.arrays import Flags, Floats, Ints, grown, run_means, run_starts, summed
from antimode.stats.imbalance import ALLOWED, EXPECTED, HITS, TRIALS, Imbalance, Rates

HOLD, STOP = math.log(5), math.log(1000)
"""The log e-values at which a row holds a step, and at which it stops the rollout."""
_TRIES_A_SLICE = 10
"""A slice's e-value is divided by this many times the number of slices."""
LOST_SHARE = 0.02
"""One arm may have this much more of its traffic missing or unusable than the other."""
_RARE_SHARE = 0.002
"""The arms may differ this much in hangs, and in the scores of a criterion that most lack."""
_LOST_IN_A_SLICE = 0.1
"""The canary may leave this share of a slice's pairs unanswered, beyond what it leaves overall."""
_CROSSING_SHARE = 0.1
"""This share of the canary's units may also be served by the baseline."""
LEAST_ODDS, MOST_ODDS, LEAST_ODDS_IN_A_SLICE = 0.97, 1.25, 0.4
"""The canary's odds of getting a unit may be this many times those that are due."""
_OWN_ODDS = 20
"""Without a declared weight, a slice is the canary's own at this many times its usual odds."""
_DOUBTFUL = 1.6
"""The standard deviations at which a shortfall of units may explain a canary's gain."""
_RECENT_UNITS = 256
_UNUSABLE = Kind.LATE, Kind.MISDATED, Kind.REFUSED, Kind.ID_REUSED
_EVENT_MARGINS = dict.fromkeys((*_UNUSABLE, Kind.UNREPORTED), LOST_SHARE) | {
    Kind.SELDOM_SCORED: _RARE_SHARE,
    Kind.ABANDONED: 0.01,
}
"""By how much the arms may differ, in each rate that counts events. The other rates count units."""


class Missing(msgspec.Struct):
    shares: dict[Cause, Imbalance] = {}
    """Each compares a share of the units with the declared one, overall or by slice."""
    rates: dict[Cause, Rates] = {}
    """Each compares a rate of events between the two arms."""
    surplus: Imbalance = msgspec.field(default_factory=Imbalance)
    """By slice: the canary's units, where the ones that seem dropped may turn up."""
    recent: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    """Units by arm, fading, so that it follows a change of weight that nobody declared."""
    overspent: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    """By arm: what runaway requests cost beyond the cap."""

    def _row(self, kind: Kind, occasion: int = 0) -> Imbalance:
        return self.shares.setdefault(Cause(kind, occasion=occasion), Imbalance())

    def _rate(self, kind: Kind, subject: str = "", arm: int = CANARY) -> Rates:
        return self.rates.setdefault(Cause(kind, subject, arm=arm), Rates())

    def clear(self, slot: int) -> None:
        for row in (*self.shares.values(), self.surplus):
            row.totals[slot : slot + 1] = row.stretch[slot : slot + 1] = 0

    def watch_pairs(self, rows: Rows, slices: int, mirror: float) -> None:
        """Counts unanswered pairs. A unit weighs one, however many pairs it has."""
        asked = rows.take(np.flatnonzero((rows.pair > 0) & ~rows.canary))
        if not len(asked):
            return
        asked = asked.take(np.argsort(asked.unit))
        dropped = ~np.isin(asked.pair, rows.pair[rows.canary])
        row, member_of = memberships(asked.slices)
        starts = run_starts(member_of, asked.unit[row])
        shares = run_means(dropped[row, None].astype(float), starts)[:, 0]
        hits, units = (summed(member_of[starts], by, slices) for by in (shares, None))
        known = self._row(Kind.UNANSWERED)
        # A loss that is spread over all slices has its own, stricter limit.
        overall = (known.totals[0, HITS] + hits[0]) / (known.totals[0, TRIALS] + units[0])
        due = np.full(slices, min(mirror, 1 - overall))
        least = due * (1 - _LOST_IN_A_SLICE)
        due[0], least[0] = mirror, mirror * (1 - LOST_SHARE)
        known.add(np.column_stack([hits, units, units * (1 - due), units * (1 - least)]))

    def watch_split(self, first: Rows, weight: Floats, slices: int, occasion: int) -> None:
        """Takes the first events of new units, each with its declared weight or NaN."""
        canary, declared = first.canary, ~np.isnan(weight)
        self.recent = self.recent * np.exp(-len(first) / _RECENT_UNITS) + first.by_arm()
        share = np.full(len(first), self.recent[CANARY] / self.recent.sum())
        fewest, most = (with_odds(weight, odds) for odds in (LEAST_ODDS, MOST_ODDS))
        whole, sliced = (np.flatnonzero(declared), None), memberships(first.slices)
        self._row(Kind.TOO_FEW, occasion).add(_counts(*whole, 1, ~canary, 1 - weight, 1 - fewest))
        self._row(Kind.TOO_MANY, occasion).add(_counts(*whole, 1, canary, weight, most))
        least = with_odds(share, LEAST_ODDS_IN_A_SLICE)
        self._row(Kind.DROPPED_SLICE).add(_counts(*sliced, slices, ~canary, 1 - share, 1 - least))
        usual = np.where(declared, [weight, most], [share, with_odds(share, _OWN_ODDS)])
        self.surplus.add(_counts(*sliced, slices, canary, *usual))

    def watch_stickiness(self, crossed: Flags) -> None:
        """`crossed` covers the units that began on the canary and made a further request."""
        counts = crossed.sum(), len(crossed), 0, _CROSSING_SHARE * len(crossed)
        self._row(Kind.NOT_STICKY).add(np.array([counts]))

    def watch_outliers(self, plan: Plan, rows: Rows, bounds: Thresholds, later: bool) -> None:
        """Counts what no bounded check weighs: hangs, runaway costs, abandons and complaints."""
        ended = rows.values[:, ERRORS] != SKIPPED
        left = rows.by_arm(ended & (rows.values[:, LATENCY] == SKIPPED))
        self._rate(Kind.ABANDONED).compare(left, rows.by_arm(ended), _EVENT_MARGINS[Kind.ABANDONED])
        for rule in plan.rules:
            values = rows.values[:, rule.column]
            if rule.metric == "latency_p99":
                beyond = values - max(GROSS, 1 + rule.tolerance) * bounds.latency(rule)
                events = rows.by_arm(np.isfinite(beyond))
                self._rate(Kind.HANGS).compare_units(rows.units(beyond > 0), events, _RARE_SHARE)
            elif rule.metric == "cost":
                beyond = values - bounds.cost_cap[0]
                events, over = rows.by_arm(np.isfinite(beyond)), beyond > 0
                self._rate(Kind.RUNAWAY_COSTS).compare_units(rows.units(over), events)
                self.overspent += summed(rows.canary[over].astype(np.int64), beyond[over], 2)
            elif rule.kind == "low" and rule.column in plan.feedback:
                scale = plan.scales[rule.column]
                bad = rows.units(np.isfinite(values) & scale.in_worst_third(values))
                units = np.array([len(arm) * (not later) for arm in rows.units(values > -np.inf)])
                self._rate(Kind.COMPLAINTS, scale.name).compare_units(bad, units, rule.tolerance)

    def catch_up(
        self, plan: Plan, counts: ArmCounts, lost: Mapping[str, Floats], received: Floats
    ) -> None:
        """Adds what is new in the running totals of lost events, and of values left out."""

        def follow(kind: Kind, subject: str, arm: int, hits: Floats, events: Floats) -> None:
            row, sides = self._rate(kind, subject, arm), [1 - arm, arm]
            row.compare(hits[sides] - row.hits, events[sides] - row.events, _EVENT_MARGINS[kind])

        for kind in _UNUSABLE:
            # A backfill of the baseline's past is dated before the start, and hides nothing.
            for arm in (CANARY,) if kind == Kind.MISDATED else (CANARY, BASELINE):
                follow(kind, "", arm, lost.get(kind, np.zeros(2)), received)
        for column, name in plan.subjects.items():
            reported = counts.reported[0, :, column]
            due = np.maximum(counts.answers(column), reported)
            if column in (LATENCY, COST):
                for arm in (CANARY, BASELINE):
                    follow(Kind.UNREPORTED, name, arm, due - reported, due)
            elif column in plan.always_scored:
                follow(Kind.SELDOM_SCORED, name, BASELINE, reported, due)

    def set_by_variant(self, plan: Plan, table: SliceTable) -> Flags:
        """By slice: its attribute is declared so, or units that seem dropped turn up elsewhere."""
        found, slices = np.zeros(len(table.names), bool), len(table.names)
        short = self.shares.get(Cause(Kind.DROPPED_SLICE), Imbalance()).totals
        lacking, extra = (grown(counts, slices) for counts in (short, self.surplus.totals))
        deficit = (lacking[:, HITS] - lacking[:, EXPECTED]) * (
            lacking[:, HITS] > lacking[:, ALLOWED]
        )
        is_own = grown(self.surplus.evidence()[1], slices) >= HOLD
        surplus = (extra[:, HITS] - extra[:, EXPECTED]) * is_own
        for name, dimension in zip(plan.dimensions, table.dimensions, strict=True):
            slots = [*dimension.slots.values()]
            moved = 2 * surplus[slots].sum() > deficit[slots].sum() > 0
            found[slots] = moved or plan.is_set_by_variant(name)
        return found

    def missing_share(self, occasion: int) -> float:
        """The share of the canary's units that seem to be missing, unless chance explains it."""
        row = self.shares.get(Cause(Kind.TOO_FEW, occasion=occasion), Imbalance())
        hits, trials, expected, _ = row.totals[0].tolist()
        lacking, due = hits - expected, max(trials - expected, 1)
        return (
            lacking / due if lacking > _DOUBTFUL * math.sqrt(due * expected / max(trials, 1)) else 0
        )

    def objections(
        self,
        plan: Plan,
        arms: tuple[str, str],
        counts: ArmCounts,
        table: SliceTable,
        occasion: int = 0,
    ) -> Iterator[Objection]:
        """`occasion` numbers the declared weights. Only the latest counts: it corrects the rest."""
        for cause, row in self.shares.items():
            if cause.kind in (Kind.TOO_FEW, Kind.TOO_MANY) and cause.occasion != occasion:
                continue
            tries = np.log(_TRIES_A_SLICE * len(row.totals)) * (np.arange(len(row.totals)) > 0)
            sure, suspected = (evidence - tries for evidence in row.evidence())
            slots = np.flatnonzero(suspected >= HOLD)
            if cause.kind == Kind.DROPPED_SLICE and len(slots):
                slots = slots[~self.set_by_variant(plan, table)[slots] & (slots > 0)]
            for slot in slots.tolist():
                found = cause._replace(slice=table.names[slot])
                yield Objection(found, of_shares(found, row.totals[slot], arms), sure[slot] >= STOP)
        for cause, rates in self.rates.items():
            if rates.rates[1] > rates.rates[0] and self._matters(cause, plan, counts):
                # The events of one unit tend to go the same way.
                design_effect = max(counts.events_a_unit, 1) if cause.kind in _EVENT_MARGINS else 1
                (sure,), (suspected,) = rates.evidence(design_effect)
                # One runaway can cost more than all the rest, so it holds if the baseline has none.
                if suspected >= HOLD or (cause.kind == Kind.RUNAWAY_COSTS and not rates.hits[0]):
                    stops = sure >= STOP and cause.kind != Kind.SELDOM_SCORED
                    yield Objection(cause, of_rates(cause, rates, arms), bool(stops))

    def _matters(self, cause: Cause, plan: Plan, counts: ArmCounts) -> bool:
        """Whether the estimated excess in this rate would be worth a hold, if it were real."""
        rates = self.rates[cause]
        if cause.kind == Kind.RUNAWAY_COSTS:
            tolerance = plan.tolerance_of("cost", COST)
            baseline, canary = self.overspent / np.maximum(rates.events, 1)
            return bool(canary - baseline > tolerance * counts.thresholds().cost_cap[0] / COST_CAP)
        column = next((c for c, name in plan.subjects.items() if name == cause.subject), 0)
        if cause.kind == Kind.COMPLAINTS:
            # Where users speak up only to complain, the mean is level and their number is not.
            return bool(2 * counts.low[0, CANARY, column] > counts.reported[0, CANARY, column])
        if cause.kind == Kind.SELDOM_SCORED:
            return counts.mostly_lacks(column)
        excess = rates.rates[1] - rates.rates[0]
        return cause.kind == Kind.HANGS or bool(excess > _EVENT_MARGINS[cause.kind])


def _counts(rows: Ints, member_of: Ints | None, slices: int, *columns: Floats | Flags) -> Floats:
    """By slice, from each unit's hit, and its expected and allowed chance of one."""
    place = np.zeros_like(rows) if member_of is None else member_of
    hits, expected, allowed = (summed(place, column[rows], slices) for column in columns)
    return np.column_stack([hits, summed(place, None, slices), expected, allowed])


def with_odds(share: Floats, factor: float) -> Floats:
    return share * factor / (share * factor + 1 - share)
