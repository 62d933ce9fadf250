"""From the rows of a table, as people and programs lay one out, to records."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from antimode.errors import InputError
from antimode.events.event import printable, shorten
from antimode.events.files.cells import holds_json, read_cell
from antimode.events.spellings import TypedRecord
from antimode.events.values import Cell, DayCount, numeral

_SAMPLE = 100
_SERIAL_DATE = re.compile(r"4[0-9]{4}([.,][0-9]+)?")
"""Days since 1900, for the years 2009 to 2036."""
_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")

Row = tuple[str, list[str]]
"""Its place, and its cells. Not all of them are empty."""


def records_of(rows: Iterator[Row]) -> Iterator[tuple[str, TypedRecord]]:
    """The first rows give the header, and how each column is written."""
    sample = list(islice(rows, _SAMPLE))
    if not sample:
        return
    (top, header), *sample = without_titles(sample)
    names = _names(top, header)
    sampled = [cells for _, cells in sample]
    marks, day_counts = _decimal_marks(sampled, len(names)), _day_counts(sampled, names)
    in_json = [holds_json([c[n] for c in sampled if len(c) > n]) for n in range(len(names))]
    last = before_last = (top, header)
    for place, cells in chain(sample, rows):
        if cells == header:
            continue
        if any(cell.strip() for cell in cells[len(names) :]) or len(cells) < len(names):
            raise InputError(
                f"{place}: {len(cells)} cells, but the header on {top} has "
                f"{len(names)}; check the row's quotes and separators"
            )
        record = TypedRecord(zip(names, map(read_cell, cells, marks, in_json), strict=True))
        for name in day_counts:
            if cell := record[name]:
                record[name] = DayCount.meaning(cell, getattr(cell, "value", str(cell)))
        yield place, record
        before_last, last = last, (place, cells)
    _refuse_summary(last, before_last)


def _extent(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell.strip())


def without_titles(rows: list[Row]) -> list[Row]:
    """A title, a comment or a `Label:, value` row above the header leaves most columns empty."""
    width = max(_extent(cells) for _, cells in rows[:10])
    for index, (_, cells) in enumerate(rows[:10]):
        extent, first = _extent(cells), cells[0].strip()
        is_note = first.startswith("# ") or first.endswith(":")
        is_narrow = extent < width and (extent == 1 or (extent <= 3 and extent * 2 <= width))
        if not is_note and not is_narrow:
            return rows[index:]
    return rows


def _names(place: str, header: list[str]) -> list[str]:
    names = [cell.strip() for cell in header[: _extent(header)]]
    if any(numeral(name, mark) is not None for name in names for mark in ".,"):
        raise InputError(f"{place}: expected a header that names the columns, but found a number")
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{place}: two columns are named '{shorten(printable(name), 40)}'")
    return names


def _decimal_marks(rows: list[list[str]], width: int) -> list[str | None]:
    """Each column's decimal mark, where its own numbers, or else the file's, allow only one."""
    seen: list[set[str]] = [set() for _ in range(width)]
    for cells in rows:
        for marks, cell in zip(seen, cells, strict=False):
            possible = [mark for mark in ".," if numeral(cell.strip(), mark) is not None]
            if len(possible) == 1 and not isinstance(cell, Cell):
                marks.add(possible[0])
    anywhere = set().union(*seen)
    return [min(marks) if len(marks) == 1 else None for marks in (own or anywhere for own in seen)]


def _day_counts(rows: list[list[str]], names: list[str]) -> list[str]:
    columns = zip(names, zip(*rows, strict=False), strict=False)
    return [
        name
        for name, cells in columns
        if any(cells) and all(map(_SERIAL_DATE.fullmatch, filter(None, cells)))
    ]


def _refuse_summary(last: Row, before_last: Row) -> None:
    (place, cells), (_, above) = last, before_last
    label = next(filter(None, map(str.strip, cells)))
    is_summary = label.lower().rstrip(":") in _SUMMARIES and label not in above
    if is_summary and cells.count("") > above.count(""):
        raise InputError(f"{place}: the last row is a summary ('{label}'), not an event; remove it")
