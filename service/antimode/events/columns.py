"""Records as columns, so that a field is read for many records in one pass."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from antimode.events import content, values

Reader = Callable[[Any], Any]
OnError = Callable[[int, ValueError], None]
"""It is told the row of a value that cannot be read."""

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
_FEWEST_TO_SHARE = 8


class Table(NamedTuple):
    """Records that have the same keys in the same order."""

    rows: Sequence[int]
    """Where they are among all the records."""
    records: Sequence[dict[Any, Any]]
    columns: dict[Any, Sequence[Any]]


def tables_of(records: Sequence[dict[Any, Any]]) -> list[Table]:
    shapes = list(map(tuple, records))
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return [_table(range(len(records)), records)]
    rows_of = defaultdict(list)
    for row, keys in enumerate(shapes):
        rows_of[keys].append(row)
    return [_table(rows, [records[row] for row in rows]) for rows in rows_of.values()]


def _table(rows: Sequence[int], records: Sequence[dict[Any, Any]]) -> Table:
    columns = zip(*[record.values() for record in records], strict=True)
    return Table(rows, records, dict(zip(records[0], columns, strict=True)))


def read_column(read: Reader, column: Sequence[Any], on_error: OnError) -> Sequence[Any]:
    """What `read` makes of each value. None stays None, and stands for a value that it refuses."""
    try:
        if len(column) >= _FEWEST_TO_SHARE and read in _OFTEN_REPEATED and _repeats(column):
            meanings = {value: read(value) for value in set(column) - {None}}
            return list(map(meanings.get, column))
        return [None if value is None else read(value) for value in column]
    except ValueError:
        found = [None] * len(column)
    for row, value in enumerate(column):
        try:
            found[row] = None if value is None else read(value)
        except ValueError as error:
            on_error(row, error)
    return found


def _repeats(column: Sequence[Any]) -> bool:
    start = column[:64]
    return _TEXT_OR_FLAG.issuperset(map(type, column)) and 2 * len(set(start)) <= len(start)
