"""Each unit's totals so far, for a sample of units that is bounded by hash."""

from typing import cast

import msgspec
import numpy as np

from antimode.guard.inference.measures import absolute
from antimode.guard.intake.arms import CANARY, NEW
from antimode.guard.intake.arrivals import Rows, in_sample
from antimode.guard.intake.eligibility import LONGEST_VISIT
from antimode.guard.plan import Plan
from antimode.rubric.scored import ERRORS
from antimode.stats.arrays import Flags, Floats, Hashes, Ints, run_starts

MAX_UNITS = 12_000
"""The most units of each arm whose totals are kept."""
_LONG = 20
SCOPES = "all", "later events", f"events after a unit's {_LONG}th"
"""Late events are also tested apart, or many short units would dilute harm to a few long ones."""
BEGAN, VISITOR, PAIRED, LAST = range(4)
_LARGEST = 1e30


class Totals(msgspec.Struct):
    keys: Hashes
    """Ascending: each unit's hash, with the arm in its last bit."""
    facts: Floats
    """By unit: its beginning, its kind of visitor, whether it is paired, and its last time."""
    sums: Floats
    """By unit, scope and rule, and then for the events themselves: a sum and a count."""
    shares: Floats
    """The share of each arm's units that is in the sample."""

    @classmethod
    def empty(cls, plan: Plan) -> "Totals":
        sums = np.zeros((0, len(SCOPES), len(plan.unit_rules) + 1, 2), np.float32)
        return cls(np.zeros(0, np.uint64), np.zeros((0, 4)), cast(Floats, sums), np.ones(2))

    @property
    def canary(self) -> Flags:
        return (self.keys & np.uint64(1)).astype(bool)

    @property
    def events(self) -> Floats:
        """The number of events, by unit and scope."""
        return self.sums[:, :, -1, 1]

    def canary_events(self) -> float:
        """The canary's events, scaled up as if every unit were in the sample."""
        return float(self.events[self.canary, 0].sum() / (self.shares[CANARY] or 1))

    def add(self, plan: Plan, rows: Rows, later: bool, warming: Flags, sample: float) -> Flags:
        """Gives the rows that were taken: those of sampled units that are still on their arm."""
        self.thin(np.minimum(self.shares, sample))
        keys, crossed = unit_keys(rows), self.began_on_other_arm(rows)
        taken: Flags = is_sampled(keys, self.shares) & ~crossed
        order = np.flatnonzero(taken)[np.lexsort((rows.time[taken], keys[taken]))]
        if len(order):
            self._add(plan, rows.take(order), keys[order], later, warming[order])
        return taken

    def began_on_other_arm(self, rows: Rows) -> Flags:
        known = self._find(unit_keys(rows) ^ np.uint64(1)) >= 0
        crossed: Flags = known & (rows.pair == 0)
        return crossed

    def has_ended(self, plan: Plan, settled: float) -> Flags:
        """The units that began before any whose first visit may still have been going on.

        Otherwise an arm with short visits would show all of its escalations and costs too soon.
        """
        window, began = plan.settings.unit_window, self.facts[:, BEGAN]
        going = (self.facts[:, LAST] > settled - window) & (
            began > settled - LONGEST_VISIT * window
        )
        ended: Flags = began < began[going].min(initial=np.inf)
        return ended

    def _add(self, plan: Plan, rows: Rows, keys: Hashes, later: bool, warming: Flags) -> None:
        starts = run_starts(keys)
        first = np.flatnonzero(starts)
        if len(new := first[self._find(keys[first]) < 0]):
            facts = np.column_stack([rows.began, rows.visitor, rows.pair > 0, rows.time])[new]
            order = np.argsort(every := np.append(self.keys, keys[new]), kind="stable")
            blank = np.zeros((len(new), *self.sums.shape[1:]), self.sums.dtype)
            self.keys, self.facts = every[order], np.vstack([self.facts, facts]).take(order, axis=0)
            self.sums = np.concatenate([self.sums, blank]).take(order, axis=0)
        columns = [
            np.where(
                warming & rule.relative, np.nan, absolute(plan, rule, rows.values[:, rule.column])
            )
            for rule in plan.unit_rules
        ]
        values = np.column_stack([*columns, rows.values[:, ERRORS]])
        known, unit, run = np.isfinite(values), self._find(keys[first]), np.cumsum(starts) - 1
        self.facts[unit, LAST] = np.maximum(
            self.facts[unit, LAST], np.maximum.reduceat(rows.time, first)
        )
        # Criteria that wait longer come apart from the rest, and so count their own events.
        before = (self.sums[unit, 0, :, 1] * known.any(axis=0)).max(axis=1)
        rank = before[run] + np.arange(len(keys)) - first[run]
        amounts = np.dstack([np.where(known, np.minimum(values, _LARGEST), 0), known])
        for scope, chosen in enumerate((rank >= 0, later | (rows.visitor != NEW), rank >= _LONG)):
            if chosen.any():
                counted = amounts if chosen.all() else amounts * chosen[:, None, None]
                self.sums[unit, scope] += np.add.reduceat(counted, first)
        self.thin(shares_within(MAX_UNITS, self.keys, self.shares))

    def _find(self, keys: Hashes) -> Ints:
        """Each key's place, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[at] == keys, at, -1)

    def thin(self, shares: Floats) -> None:
        """A share only ever falls, so the units that stay have lost none of their events."""
        if (shares < self.shares).any():
            kept, self.shares = is_sampled(self.keys, shares), shares
            self.keys, self.facts, self.sums = self.keys[kept], self.facts[kept], self.sums[kept]


def unit_keys(rows: Rows) -> Hashes:
    """Each row's unit, with its arm in the last bit."""
    keys: Hashes = rows.unit & ~np.uint64(1) | rows.canary.astype(np.uint64)
    return keys


def is_sampled(keys: Hashes, shares: Floats) -> Flags:
    return in_sample(keys, shares[(keys & np.uint64(1)).astype(int)])


def shares_within(most: int, keys: Hashes, shares: Floats) -> Floats:
    """Each arm's share of a sample, lowered with room to spare if it has over `most` keys."""
    held = np.bincount((keys & np.uint64(1)).astype(int), minlength=2)
    return np.where(held > most, 0.9 * most / np.maximum(held, 1), 1) * shares
