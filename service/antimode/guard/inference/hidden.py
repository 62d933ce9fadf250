"""The search for a slice that nobody declared, in which the canary fails.

It is searched for in half of the units and confirmed in the other half, as discovery does.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, cast

import msgspec
import numpy as np

from antimode.events.event import attribute_text
from antimode.events.features import LENGTHS
from antimode.events.rules import Clause, Operator
from antimode.events.slices import WITHHELD_VALUE
from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.inference.totals import is_sampled, shares_within, unit_keys
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.intake.traits import NO_TRAIT, Trait
from antimode.guard.plan import Plan, Rule
from antimode.rubric.scored import ESCALATION
from antimode.stats.arrays import Codes, Floats, Hashes, ratio, stacked, summed
from antimode.stats.bounds import surprise
from antimode.stats.proportions import excess_z

MAX_EVENTS = 12_000
"""The most events of each arm that are kept for the search."""
_MOST_TRAITS = 20_000
_MOST_WITHHELD = 100
_FEWEST_UNITS = 4
_LEAST_VARIANCE = 0.01
_UNLIKE = 3
"""A trait that one arm has this many times as often says what it did, and not who asked."""
_ODDS_TO_HOLD = 5
"""A slice holds the step at these odds against chance, times the slices and checks tried."""
_ODDS_TO_CONFIRM = 1000


def _searched(plan: Plan) -> list[Rule]:
    return [rule for rule in plan.rules if rule.kind in ("mean", "rate")]


class HiddenSlice(NamedTuple):
    """A condition, with a trait's code in place of its value."""

    attribute: str
    operator: Operator
    code: int

    def where(self, value: str) -> str:
        return str(Clause(self.attribute, self.operator, value))

    def placeholder(self, index: int) -> str:
        """Names it in a sentence, with its index in `TraitSample.withheld` for its value."""
        return self.where(f"(withheld {index + 1})")


class TraitSample(msgspec.Struct):
    """Events with their traits and outcomes, for a sample of units that is bounded by hash."""

    keys: Hashes = msgspec.field(default_factory=lambda: np.zeros(0, np.uint64))
    values: Floats = msgspec.field(default_factory=lambda: np.zeros((0, 0), np.float32))
    codes: Codes = msgspec.field(default_factory=lambda: np.zeros((0, 0), np.uint32))
    traits: dict[int, Trait] = {}
    shares: Floats = msgspec.field(default_factory=lambda: np.ones(2))
    added: int = 0
    searched: int = 0
    """What had been `added` at the last search."""
    withheld: list[HiddenSlice] = []
    """Those that a sentence has named without their values."""

    def name(self, traits: Mapping[int, Trait]) -> None:
        if len(self.traits) > _MOST_TRAITS:
            used = np.unique(self.codes).tolist()[: _MOST_TRAITS // 2]
            self.traits = {code: self.traits[code] for code in used if code in self.traits}
        self.traits |= traits

    def add(self, plan: Plan, rows: Rows, unseen: bool) -> None:
        """In a shadow step the canary is `unseen`, so feedback and escalation are left out."""
        keys = unit_keys(rows)
        taken = rows.traits.any(axis=1) & is_sampled(keys, self.shares)
        if not taken.any():
            return
        values = rows.values[taken][:, [rule.column for rule in _searched(plan)]]
        values[:, [unseen and not plan.shows_unseen(rule) for rule in _searched(plan)]] = np.nan
        self.keys, self.added = np.append(self.keys, keys[taken]), self.added + len(values)
        self.values = stacked([self.values, cast(Floats, values.astype(np.float32))])
        self.codes = stacked([self.codes, rows.traits[taken]])
        if ((shares := shares_within(MAX_EVENTS, self.keys, self.shares)) < self.shares).any():
            kept, self.shares = is_sampled(self.keys, shares), shares
            self.keys, self.values = self.keys[kept], self.values[kept]
            self.codes = self.codes[kept]

    def search(self, plan: Plan, declared: Collection[str]) -> Iterator[Objection]:
        """For each criterion, its worst slice: one that holds the step, or is confirmed."""
        rules, (conditions, sums, overall) = _searched(plan), self._tallies(plan)
        if not (conditions and rules):
            return
        pooled = _evidence(rules, sums.sum(axis=1), overall.sum(axis=0))
        halves = [_evidence(rules, sums[:, half], overall[half]) for half in (0, 1)]
        tried = (sums[..., 0].sum(axis=1).min(axis=1) >= _FEWEST_UNITS).sum()
        # A declared slice's scores have checks of their own. Its rare events show sooner here.
        means = [rule.kind == "mean" for rule in rules]
        checked = np.outer([self._rule(found) in declared for found in conditions], means)
        pooled[checked] = halves[0][checked] = 0
        suspected = pooled >= math.log(_ODDS_TO_HOLD * max(tried, 1))
        for index in np.flatnonzero(suspected.any(axis=0)).tolist():
            best = int(halves[0][:, index].argmax())
            held_out = halves[1][best, index]
            confirmed = suspected[best, index] and held_out >= math.log(_ODDS_TO_CONFIRM)
            best, rule = best if confirmed else int(pooled[:, index].argmax()), rules[index]
            units, badness, _ = sums[best, :, :, index].sum(axis=0).T
            baseline, canary = _best_value(plan, rule) + rule.worst_case * badness / units
            share = units[CANARY] / overall[:, CANARY, index, 0].sum()
            sentence = (
                f"{rule.metric} is {canary:.3g} against the baseline's {baseline:.3g} where "
                f"{self._named(conditions[best])}, which is {share:.1%} of the traffic"
            )
            if confirmed:
                sentence += ". A search found that slice, and other units confirm it"
            yield Objection(Cause(Kind.HIDDEN_SLICE, rule.metric), sentence, bool(confirmed))

    def _rule(self, found: HiddenSlice) -> str:
        trait = self.traits[found.code]
        return found.where(WITHHELD_VALUE if trait.is_private else attribute_text(trait.value))

    def _named(self, found: HiddenSlice) -> str:
        """A private value is replaced by a number, by which a reviewer can look it up."""
        is_new = self.traits[found.code].is_private and found not in self.withheld
        if is_new and len(self.withheld) < _MOST_WITHHELD:
            self.withheld.append(found)
        if found in self.withheld:
            return found.placeholder(self.withheld.index(found))
        return self._rule(found)

    def _tallies(self, plan: Plan) -> tuple[list[HiddenSlice], Floats, Floats]:
        """By condition, half, arm and rule: units, and their sums of badness and of its square."""
        row, place = np.nonzero(self.codes != NO_TRAIT)
        codes, cell = np.unique(self.codes[row, place], return_inverse=True)
        unit = np.unique(self.keys, return_inverse=True)[1]
        # The top bit of a key gives its half, and the last bit its arm.
        group = ((self.keys >> np.uint64(62) & np.uint64(2)) | self.keys & np.uint64(1)).astype(int)
        cell = cell * 4 + group[row]
        cells = np.zeros((len(codes), 2, 2, len(_searched(plan)), 3))
        overall = np.zeros(cells.shape[1:])
        for index, rule in enumerate(_searched(plan) if len(codes) else ()):
            known = np.isfinite(values := self.values[:, index].astype(float))
            badness = np.where(known, values - _best_value(plan, rule), 0) / rule.worst_case
            if rule.column == ESCALATION:
                badness[:] = (np.bincount(unit, badness) > 0)[unit]
            # A unit weighs one in all, however many events it has.
            weights = known / np.maximum(np.bincount(unit, known), 1)[unit]
            for power in range(3):
                amounts = weights * badness**power
                cells[..., index, power] = summed(cell, amounts[row], len(codes), 2, 2)
                overall[..., index, power] = summed(group, amounts, 2, 2)
        found = dict(_conditions(codes.tolist(), self.traits, cells))
        return [*found], np.array([*found.values()]), overall


def _best_value(plan: Plan, rule: Rule) -> float:
    if rule.column < 0:
        return 0.0
    scale = plan.scales[rule.column]
    return scale.low if scale.lower_is_better else scale.high


def _conditions(
    codes: list[int], traits: Mapping[int, Trait], cells: Floats
) -> Iterator[tuple[HiddenSlice, Floats]]:
    """Each value, and for a number each range that is open at one end."""
    numbers = defaultdict(list)
    for at, trait in enumerate(map(traits.get, codes)):
        if trait and not isinstance(trait.value, str):
            numbers[trait.attribute].append((trait.value, at))
        if trait and trait.attribute not in LENGTHS:
            yield HiddenSlice(trait.attribute, "=", codes[at]), cells[at]
    for attribute, values in numbers.items():
        rising = [at for _, at in sorted(values)]
        below = np.cumsum(cells[rising], axis=0)
        for limit, sums in zip(rising[1:], below, strict=False):
            yield HiddenSlice(attribute, "<", codes[limit]), sums
            yield HiddenSlice(attribute, ">=", codes[limit]), below[-1] - sums


def _evidence(rules: list[Rule], sums: Floats, overall: Floats) -> Floats:
    """By condition and rule: the log odds against harm this far beyond that of all traffic."""
    units, usual = np.maximum(sums[..., 0], 1e-9), ratio(overall, overall[..., :1])
    means, squares = sums[..., 1] / units, sums[..., 2] / units
    # Harm to all is the overall checks' business, and may be no more than the time of day.
    canary = means[:, CANARY] - np.maximum(usual[CANARY, :, 1] - usual[BASELINE, :, 1], 0)
    harm, fewer, more = canary - means[:, BASELINE], units.min(axis=1), units.max(axis=1)
    # The first test suits pass and fail, and the second a score that hardly varies.
    ours, theirs = units[:, CANARY], units[:, BASELINE]
    counts = canary * ours, ours, sums[:, BASELINE, :, 1], theirs
    overall_variance = np.fmax(usual[BASELINE, :, 2] - usual[BASELINE, :, 1] ** 2, _LEAST_VARIANCE)
    variance = np.maximum((squares - means**2)[:, BASELINE], overall_variance)
    steady = surprise(harm, fewer, variance * (1 + fewer / more), np.ones(1))
    shares = units / np.maximum(overall[..., 0], 1e-9)
    alike = (fewer >= _FEWEST_UNITS / 2) & (shares.max(axis=1) < _UNLIKE * shares.min(axis=1))
    beyond = alike & (harm > [rule.slice_tolerance for rule in rules])
    return np.where(beyond, np.fmax(excess_z(*np.nan_to_num(counts).clip(0)) ** 2 / 2, steady), 0)
