"""Records as columns, so that a field is read for many records in one pass."""

import math
import string
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from antimode.events import content, values
from antimode.events.times import read_time

ValueReader = Callable[[Any], Any]
Columns = dict[Any, Sequence[Any]]


class ReadingStep(NamedTuple):
    key: Any
    """Where the value is, among the keys that the plan was made for."""
    name: str
    """The event field, attribute or score to fill."""
    read: ValueReader
    field: str
    """What an error calls it."""


_OFTEN_REPEATED = {
    content.read_reference,
    values.read_attribute,
    values.read_error,
    values.read_flag,
    values.read_identifier,
    values.read_label,
    values.read_score,
    values.read_stray_attribute,
}
"""Readers of short values, whose results are immutable and so can be shared among events."""
_TEXT_OR_FLAG = {str, bool, type(None)}
"""Among these types, equal values read alike. 1 and True do not, nor do a table's cells."""


def _are_texts(column: Sequence[Any]) -> bool:
    return {*map(type, column)} == {str} and all(column) and all(map(str.isascii, column))


def _are_identifiers(column: Sequence[Any]) -> bool:
    if {*map(type, column)} != {str} or max(map(len, column)) > values.MAX_IDENTIFIER_CHARS:
        return False
    joined = "".join(column).encode(errors="replace")
    return not joined.translate(None, _ID_BYTES) and values.NO_IDENTIFIER.isdisjoint(column)


def _are_within(low: float, high: float, column: Sequence[Any]) -> bool:
    if {*map(type, column)} != {float} or math.isnan(sum(column)):
        return False
    return bool(low <= min(column) and max(column) <= high)


_ID_BYTES = f"{string.ascii_letters}{string.digits}-_:/".encode()
_IS_TIDY: dict[ValueReader, Callable[[Sequence[Any]], bool]] = {
    content.read_input: _are_texts,
    values.read_identifier: _are_identifiers,
    values.read_amount: partial(_are_within, 0, values.MAX_AMOUNT),
    values.read_milliseconds: partial(_are_within, 0, values.MAX_AMOUNT),
    read_time: partial(_are_within, 1e8, 1e10),
}
"""For some readers, a quick test that they would change no value of a column."""


def by_keys(records: Sequence[Any]) -> dict[tuple[Any, ...], Sequence[int]]:
    """The rows of the dicts that have the same keys in the same order."""
    shapes = list(map(tuple, records))
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return {shapes[0]: range(len(records))}
    rows_of = defaultdict(list)
    for row, keys in enumerate(shapes):
        rows_of[keys].append(row)
    return {**rows_of}


def transposed(records: Sequence[dict[Any, Any]]) -> Columns:
    """They must have the same keys in the same order."""
    columns = zip(*[record.values() for record in records], strict=True)
    return dict(zip(records[0], columns, strict=True))


def read_column(read: ValueReader, column: Sequence[Any]) -> list[Any]:
    """What `read` makes of each value. None stays None."""
    if isinstance(read, GroupReader) and (groups := read.alike(column)):
        return groups
    if read in _IS_TIDY and _IS_TIDY[read](column):
        return list(column)
    if read in _OFTEN_REPEATED:
        return read_repeated(read, column)
    return [None if value is None else read(value) for value in column]


def add_columns(
    targets: Sequence[dict[str, Any]], steps: list[ReadingStep], columns: Columns
) -> None:
    for key, name, read, _ in steps:
        for target, value in zip(targets, read_column(read, columns[key]), strict=True):
            if value is not None:
                target[name] = value


class GroupReader:
    """Reads an object of names and values, by the steps that `plans` has for its keys."""

    def __init__(self, plans: Mapping[tuple[Any, ...], list[ReadingStep]]) -> None:
        self._plans = plans

    def __call__(self, value: Any) -> dict[str, Any]:
        group, found = value if type(value) is dict else values.read_group(value), {}
        for key, name, read, _ in self._plans[tuple(group)]:
            if (value := read(group[key])) is not None:
                found[name] = value
        return found

    def alike(self, groups: Sequence[Any]) -> list[dict[str, Any]] | None:
        """Many at once, a column at a time. None unless they are dicts with the same keys."""
        if {*map(type, groups)} != {dict} or len(by_keys(groups)) > 1:
            return None
        found: list[dict[str, Any]] = [{} for _ in groups]
        add_columns(found, self._plans[tuple(groups[0])], transposed(groups))
        return found


def read_repeated(read: ValueReader, column: Sequence[Any]) -> list[Any]:
    """The same, but it reads each value once if they repeat. The results are shared."""
    if _repeats(column):
        meanings = {value: read(value) for value in set(column) - {None}}
        return list(map(meanings.get, column))
    return [None if value is None else read(value) for value in column]


def _repeats(column: Sequence[Any]) -> bool:
    start = column[:64]
    return _TEXT_OR_FLAG.issuperset(map(type, column)) and 2 * len(set(start)) <= len(start)
