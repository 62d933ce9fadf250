"""Features as columns, and the conditions that are worth trying on each."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from antimode.events.event import attribute_text, number_text
from antimode.events.features import Feature, as_number
from antimode.events.rules import Condition
from antimode.stats.arrays import Flags, Floats, Ints
from antimode.stats.proportions import excess_z

WITHHELD = ""
"""Stands for a value that was there but was not kept."""
MIN_ROWS = 10
_MAX_FEATURES = 200
_MAX_VALUES = 100
_THRESHOLDS = np.array([0.01, 0.02, *np.linspace(0.05, 0.95, 19), 0.98, 0.99])


class Column:
    """One value a row."""

    def __init__(self, name: str, values: Sequence[Feature | None]) -> None:
        self.name = name
        if set(map(type, values)) <= {float, type(None)}:
            # Nearly all differ, and a dictionary of them would be most of the search's time.
            self._numbers: Floats = np.array(values, dtype=float)
            self._absent: Flags = np.isnan(self._numbers)
            _, first, self._codes = np.unique(self._numbers, return_index=True, return_inverse=True)
            distinct = [values[row] for row in first.tolist()]
        else:
            distinct = list(dict.fromkeys(values))
            place = {value: index for index, value in enumerate(distinct)}
            self._codes = np.fromiter(map(place.__getitem__, values), np.int64, len(values))
            self._numbers = np.array([as_number(value) for value in distinct])[self._codes]
            self._absent = self._codes == place.get(None, -1)
        self._spellings: dict[str, list[int]] = {}
        for code in np.flatnonzero(np.bincount(self._codes) > 1).tolist():
            if (value := distinct[code]) not in (None, WITHHELD) and not isinstance(value, tuple):
                self._spellings.setdefault(attribute_text(value), []).append(code)

    def rows(self, condition: Condition) -> Flags:
        if condition.operator == "is":
            return self._absent
        if condition.operator in ("=", "!="):
            equal = np.isin(self._codes, self._spellings[condition.value])
            return equal if condition.operator == "=" else ~equal & ~self._absent
        limit = float(condition.value)
        return self._numbers > limit if condition.operator == ">" else self._numbers <= limit

    def conditions(self, searched: Flags, low: Flags) -> Iterator[Condition]:
        numbers = self._numbers[searched & ~np.isnan(self._numbers)]
        present = int((searched & ~self._absent).sum())
        if present < searched.sum():
            yield Condition(self.name, "is", "absent")
        numeric = len(numbers) > 0.9 * present and len(np.unique(numbers)) > 2
        # A whole number may be a code, such as a shard's. A length or a fraction is not.
        if not (numeric and (self.name.endswith(("_chars", "_tokens")) or (numbers % 1).any())):
            yield from self._equalities(searched, low, present)
        if numeric:
            for limit in _round_limits(numbers):
                yield Condition(self.name, ">", limit)
                yield Condition(self.name, "<=", limit)

    def _equalities(self, searched: Flags, low: Flags, present: int) -> Iterator[Condition]:
        totals, lows = (
            np.bincount(self._codes[rows], minlength=self._codes.max() + 1).tolist()
            for rows in (searched, searched & low)
        )
        texts = list(self._spellings)
        total, bad = (
            np.array([sum(counts[code] for code in codes) for codes in self._spellings.values()])
            for counts in (totals, lows)
        )
        for index in _most_telling(bad, total, low[searched]):
            yield Condition(self.name, "=", texts[index])
            if len(texts) > 2 and total[index] >= present / 2:
                yield Condition(self.name, "!=", texts[index])


class SetColumn:
    """Several words or tools a row."""

    def __init__(self, name: str, values: Sequence[Feature | None]) -> None:
        self.name = name
        self._sets = [value if isinstance(value, tuple) else () for value in values]
        members = list(chain.from_iterable(self._sets))
        self._place = {member: index for index, member in enumerate(dict.fromkeys(members))}
        self._codes = np.fromiter(map(self._place.__getitem__, members), np.int32, len(members))
        self._row = np.repeat(np.arange(len(values)), [len(found) for found in self._sets])

    def rows(self, condition: Condition) -> Flags:
        rows = np.zeros(len(self._sets), dtype=bool)
        rows[self._row[self._codes == self._place[condition.value]]] = True
        return rows

    def conditions(self, searched: Flags, low: Flags) -> Iterator[Condition]:
        total, bad = (
            np.bincount(self._codes[rows[self._row]], minlength=len(self._place))
            for rows in (searched, searched & low)
        )
        members = list(self._place)
        for index in _most_telling(bad, total, low[searched]):
            yield Condition(self.name, "has", members[index])


def columns_of(
    rows: Sequence[Mapping[str, Feature]], ignored: Collection[str]
) -> dict[str, Column | SetColumn]:
    """The commonest features, in an order that does not depend on the rows'."""
    unwanted = {name.casefold() for name in ignored}
    counts = Counter(chain.from_iterable(rows))
    common = [
        name
        for name, count in counts.items()
        if count >= MIN_ROWS and name.casefold() not in unwanted
    ]
    names = sorted(common, key=lambda name: (-counts[name], name))[:_MAX_FEATURES]
    columns: dict[str, Column | SetColumn] = {}
    for name in names:
        values = [row.get(name) for row in rows]
        first = next(value for value in values if value is not None)
        columns[name] = (SetColumn if isinstance(first, tuple) else Column)(name, values)
    return columns


def _most_telling(bad: Ints, total: Ints, low: Flags) -> list[int]:
    z = excess_z(bad, total, low.sum() - bad, len(low) - total)
    order = np.lexsort((-total, -z))
    return [int(index) for index in order[total[order] >= MIN_ROWS][:_MAX_VALUES]]


def _round_limits(numbers: Floats) -> list[str]:
    """Quantiles, and round numbers between them, since limits in systems tend to be round."""
    distinct, found = np.unique(numbers), np.quantile(numbers, _THRESHOLDS, method="lower")
    limits = {float(f"{limit:.{digits}g}") for limit in found for digits in (1, 2, 3)}
    if len(distinct) <= _MAX_VALUES / 2:
        limits = set(distinct.tolist())
    elif len(limits) < len(np.unique(found)):
        limits = set(found.tolist())
    return [number_text(limit) for limit in sorted(limits) if distinct[0] <= limit < distinct[-1]]
