"""Features as columns, and the conditions that are worth trying on each."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from antimode.events.event import attribute_text, number_text
from antimode.events.features import Feature, as_number
from antimode.events.rules import Clause
from antimode.stats.arrays import Flags, Floats
from antimode.stats.proportions import excess_z

WITHHELD = ""
"""Stands for a value that was there but was not kept."""
MIN_ROWS = 10
_MAX_FEATURES = 200
_MAX_VALUES = 100
_ROWS_AT_ONCE = 256
"""So many stay in the processor's cache while each of their features is read."""
_THRESHOLDS = np.array([0.01, 0.02, *np.linspace(0.05, 0.95, 19), 0.98, 0.99])


class Column:
    """One feature of every event: a number, a label, or several labels such as words or tools."""

    def __init__(self, name: str, values: Sequence[Feature | None]) -> None:
        self.name, self._size, self._row = name, len(values), np.arange(len(values))
        self._is_set = isinstance(next(value for value in values if value is not None), tuple)
        if self._is_set:
            sets = [value if isinstance(value, tuple) else () for value in values]
            self._row, values = self._row.repeat([*map(len, sets)]), [*chain.from_iterable(sets)]
        if set(map(type, values)) <= {float, type(None)}:
            # Nearly all differ, and a dictionary of them would be most of the search's time.
            self._numbers: Floats = np.array(values, dtype=float)
            self._absent: Flags = np.isnan(self._numbers)
            distinct, codes = np.unique(self._numbers, return_inverse=True)
            labels: Sequence[Feature | None] = [*distinct[~np.isnan(distinct)].tolist(), None]
        else:
            labels = list(dict.fromkeys(values))
            place = {value: index for index, value in enumerate(labels)}
            codes = np.fromiter(map(place.__getitem__, values), np.int64, len(values))
            self._numbers = np.array([as_number(value) for value in labels])[codes]
            self._absent = codes == place.get(None, -1)
        # Values that are spelt alike are one label. Zero stands for those that cannot be in a rule.
        self._labels: dict[str, int] = {}
        spelt = np.zeros(len(labels), np.int32)
        for code in np.flatnonzero(np.bincount(codes) > 1).tolist():
            if (value := labels[code]) not in (None, WITHHELD) and not isinstance(value, tuple):
                text = str(value) if self._is_set else attribute_text(value)
                spelt[code] = self._labels.setdefault(text, len(self._labels) + 1)
        self._codes = spelt[codes]

    def rows(self, condition: Clause) -> Flags:
        if condition.operator == "is":
            return self._absent
        if condition.operator in (">", "<="):
            limit = float(condition.value)
            return self._numbers > limit if condition.operator == ">" else self._numbers <= limit
        equal: Flags = self._codes == self._labels[condition.value]
        if condition.operator == "has":
            return np.bincount(self._row[equal], minlength=self._size) > 0
        return equal if condition.operator == "=" else ~equal & ~self._absent

    def conditions(self, searched: Flags, low: Flags) -> Iterator[Clause]:
        if self._is_set:
            yield from (Clause(self.name, "has", text) for text, _ in self._best(searched, low))
            return
        numbers = self._numbers[searched & ~np.isnan(self._numbers)]
        present = int((searched & ~self._absent).sum())
        if present < searched.sum():
            yield Clause(self.name, "is", "absent")
        numeric = len(numbers) > 0.9 * present and len(np.unique(numbers)) > 2
        # A whole number may be a code, such as a shard's. A length or a fraction is not.
        if not (numeric and (self.name.endswith(("_chars", "_tokens")) or (numbers % 1).any())):
            for text, events in self._best(searched, low):
                yield Clause(self.name, "=", text)
                if len(self._labels) > 2 and events >= present / 2:
                    yield Clause(self.name, "!=", text)
        for limit in _round_limits(numbers) if numeric else ():
            yield Clause(self.name, ">", limit)
            yield Clause(self.name, "<=", limit)

    def _best(self, searched: Flags, low: Flags) -> list[tuple[str, int]]:
        """The labels that go most with low values, each with its number of searched events."""
        texts = [*self._labels]
        total, bad = (
            np.bincount(self._codes[rows[self._row]], minlength=len(texts) + 1)[1:]
            for rows in (searched, searched & low)
        )
        z = excess_z(bad, total, low[searched].sum() - bad, searched.sum() - total)
        order = np.lexsort((-total, -z))
        return [(texts[at], total[at]) for at in order[total[order] >= MIN_ROWS][:_MAX_VALUES]]


def columns_of(
    rows: Sequence[Mapping[str, Feature]], ignored: Collection[str]
) -> dict[str, Column]:
    """The commonest features, in an order that does not depend on the rows'."""
    unwanted = {name.casefold() for name in ignored}
    counts = Counter(chain.from_iterable(rows))
    common = [n for n in counts if counts[n] >= MIN_ROWS and n.casefold() not in unwanted]
    names = sorted(common, key=lambda name: (-counts[name], name))[:_MAX_FEATURES]
    values: dict[str, list[Feature | None]] = {name: [] for name in names}
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        for name, column in values.items():
            column += [row.get(name) for row in some]
    return {name: Column(name, values.pop(name)) for name in names}


def _round_limits(numbers: Floats) -> list[str]:
    """Quantiles, and round numbers between them, since limits in systems tend to be round."""
    distinct, found = np.unique(numbers), np.quantile(numbers, _THRESHOLDS, method="lower")
    limits = {float(f"{limit:.{digits}g}") for limit in found for digits in (1, 2, 3)}
    if len(distinct) <= _MAX_VALUES / 2:
        limits = set(distinct.tolist())
    elif len(limits) < len(np.unique(found)):
        limits = set(found.tolist())
    return [number_text(limit) for limit in sorted(limits) if distinct[0] <= limit < distinct[-1]]
