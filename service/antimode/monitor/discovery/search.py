"""Beam search for rules that gather the low scores, on rows packed as bits."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from antimode.events.rules import Clause, Rule
from antimode.monitor.discovery.columns import MIN_ROWS
from antimode.stats.arrays import Flags, Floats, Hashes, Ints
from antimode.stats.proportions import excess_z, share
from antimode.stats.shape import MIN_EVENTS

MAX_RULES = 8
MAX_CONDITIONS = 3
_BEAM = 6


def packed(rows: Flags) -> Hashes:
    return np.packbits(np.pad(rows, (0, -len(rows) % 64))).view(np.uint64)


def _count(bits: Hashes) -> Ints:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int64))


class RuleSearch:
    """Each rule that it gives takes its rows away from the rules after it."""

    def __init__(
        self,
        conditions: Sequence[Clause],
        bits: Sequence[Hashes],
        low: Flags,
        earlier: Flags,
        design_effect: float,
    ) -> None:
        self._all, self._all_bits, self._design_effect = conditions, bits, design_effect
        self._kinds = [packed(rows) for rows in (low & ~earlier, ~earlier, low & earlier)]
        self._left = packed(np.ones(len(low), dtype=bool))
        self._recent, self._earlier = (~earlier).sum(), earlier.sum()
        self._size, self._given = len(low), 0
        # A condition must gain more than the best of this many would by chance.
        self._price = math.log(len(conditions) + 1) + 1.5

    def rules(self, allowed: Sequence[bool], rival: Flags | None = None) -> list[Rule]:
        """Of the allowed conditions, best first, until none gathers as well as the rival rows."""
        self._conditions = list(compress(self._all, allowed))
        self._bits = np.array(list(compress(self._all_bits, allowed)))
        values_of: dict[str, list[int]] = {}
        for index, condition in enumerate(self._conditions):
            if condition.operator == "=":
                values_of.setdefault(condition.feature, []).append(index)
        found: list[Rule] = []
        while self._conditions and self._given < MAX_RULES:
            score, chosen = self._best(np.arange(len(self._conditions)))
            # Several bad values of one attribute beat a proxy that happens to span some of them.
            joint, values = max(map(self._joint, values_of.values()), default=(0.0, []))
            best = max(score, joint)
            if joint > score:
                score, chosen = self._best(np.array(values))
            rule = tuple(self._conditions[index] for index in chosen)
            # A logged attribute wins a close call, and a word only a tie.
            margin = 0.0 if any(c.feature == "input" for c in rule) else self._price
            if score <= 0 or (rival is not None and best + margin < self._score(rival)):
                break
            found.append(rule)
            self._left, self._given = self._left & ~self._rows(chosen), self._given + 1
        return found

    def is_worthwhile(self, rows: Flags) -> bool:
        return self._score(rows) > 0

    def remove(self, rows: Flags) -> None:
        self._left = self._left & ~packed(rows)

    def left(self) -> Flags:
        return np.unpackbits(self._left.view(np.uint8), count=self._size).astype(bool)

    def _score(self, rows: Flags) -> float:
        return float(self._gain(*self._tallies(packed(rows), self._left))) - self._price

    def _rows(self, chosen: tuple[int, ...]) -> Hashes:
        return np.asarray(np.bitwise_and.reduce(self._bits[list(chosen)]) & self._left)

    def _contrast(self, bad: Ints, total: Ints) -> Floats:
        """The log likelihood ratio of these rows against the rest."""
        all_bad, all_total, _ = self._tallies(self._left, self._left)
        counts = bad, total, all_bad - bad, all_total - total
        return excess_z(*(count / self._design_effect for count in counts)) ** 2 / 2

    def _gain(self, bad: Ints, total: Ints, bad_before: Ints) -> Floats:
        """The same, but small for rows that were as bad before."""
        gain = self._contrast(bad, total)
        if self._earlier >= MIN_EVENTS:
            # As shares of all events, so that traffic which is new counts as a change too.
            counts = bad, self._recent, bad_before, self._earlier
            change = excess_z(*(count / self._design_effect for count in counts)) ** 2 / 2
            # The harmonic mean is large only where both are.
            gain = 2 * share(gain * change, gain + change)
        return np.where(total >= MIN_ROWS, gain, 0.0)

    def _tallies(self, bits: Hashes, within: Hashes) -> list[Ints]:
        """Recent low events, all recent events, and earlier low events."""
        return [_count(bits & (within & kind)) for kind in self._kinds]

    def _best(self, first: Ints) -> tuple[float, tuple[int, ...]]:
        gains = self._gain(*self._tallies(self._bits[first], self._left))
        beam = self._varied({(int(i),): float(g) for i, g in zip(first, gains, strict=True)})
        best = max(((gain - self._price, rule) for rule, gain in beam.items()), default=(0.0, ()))
        for length in range(2, MAX_CONDITIONS + 1):
            longer: dict[tuple[int, ...], float] = {}
            for rule, gain in beam.items():
                tallies, own = (
                    self._tallies(b, self._rows(rule)) for b in (self._bits, self._left)
                )
                # Leaving out what was always weak makes a change clearer, but not a better rule.
                is_sharper = self._contrast(*tallies[:2]) > self._contrast(*own[:2])
                gains = self._gain(*tallies) * is_sharper
                for index in np.argsort(-gains, kind="stable")[:_BEAM].tolist():
                    if gains[index] > gain + self._price:
                        longer[*rule, index] = float(gains[index])
            beam = self._varied(longer)
            for rule, gain in beam.items():
                best = max(best, (gain - length * self._price, rule), key=lambda pair: pair[0])
        return best

    def _varied(self, gains: dict[tuple[int, ...], float]) -> dict[tuple[int, ...], float]:
        """The best few, at most two on the same features, or one number's limits fill the beam."""
        kept: dict[tuple[int, ...], float] = {}
        used: list[set[str]] = []
        for rule in sorted(gains, key=lambda rule: -gains[rule]):
            names = {self._conditions[index].feature for index in rule}
            if gains[rule] > 0 and used.count(names) < 2 and len(kept) < _BEAM:
                kept[rule] = gains[rule]
                used.append(names)
        return kept

    def _joint(self, values: list[int]) -> tuple[float, list[int]]:
        """The score of an attribute's worst values taken together, and those values."""
        bad, total, before = tallies = self._tallies(self._bits[values], self._left)
        usual = share(before * self._recent, self._earlier)
        order = np.argsort(-share(bad - usual, total), kind="stable")
        gains = self._gain(*(np.cumsum(counts[order]) for counts in tallies))
        worst = [values[index] for index in order[: gains.argmax() + 1]]
        return float(gains.max()) - self._price - len(values) * math.log(2), worst
