"""CSV and TSV as spreadsheets save them. The first lines give the separator and the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from antimode.errors import InputError
from antimode.events.decode import MAX_EVENT_BYTES, TOO_LARGE, decode_record
from antimode.events.event import printable, shorten
from antimode.events.values import Cell, DayCount, numeral

_SEPARATORS = "\t;,|"
_SAMPLE = 100
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NUMBER_STARTS = frozenset("+-0123456789")
_SERIAL_DATE = re.compile(r"4[0-9]{4}([.,][0-9]+)?")
"""Days since 1900, for the years 2009 to 2036."""
_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")

Row = tuple[int, list[str]]


def read_csv(stream: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EVENT_BYTES))
    lines = _lines(stream)
    head = list(islice(lines, _SAMPLE))
    if head and (hint := _SEPARATOR_HINT.fullmatch(head[0])):
        separator, head[0] = hint[1], "\n"
    else:
        separator = max(_SEPARATORS, key=partial(_fit, head))
    rows = _rows(chain(head, lines), separator)
    sample = list(islice(rows, _SAMPLE))
    if not sample:
        return
    (header_line, header), *sample = _without_titles(sample)
    names = _names(header_line, header)
    sampled = [cells for _, cells in sample]
    marks, day_counts = _decimal_marks(sampled, len(names)), _day_counts(sampled, names)
    last = before_last = (header_line, header)
    for line, cells in chain(sample, rows):
        if cells == header:
            continue
        if any(cell.strip() for cell in cells[len(names) :]) or len(cells) < len(names):
            raise InputError(
                f"line {line}: {len(cells)} cells, but the header on line {header_line} has "
                f"{len(names)}; check the row's quotes and separators"
            )
        record = dict(zip(names, map(_value, cells, marks), strict=True))
        for name in day_counts:
            if cell := record[name]:
                record[name] = DayCount.meaning(cell, getattr(cell, "value", str(cell)))
        yield line, record
        before_last, last = last, (line, cells)
    _refuse_summary(last, before_last)


def _lines(stream: IO[bytes]) -> Iterator[str]:
    text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="")
    for number, line in enumerate(iter(partial(text.readline, MAX_EVENT_BYTES + 1), ""), 1):
        try:
            size = len(line.encode())
        except UnicodeEncodeError:
            raise InputError(
                f"line {number}: the text is not UTF-8; save it as CSV UTF-8"
            ) from None
        if size > MAX_EVENT_BYTES:
            raise InputError(f"line {number}: {TOO_LARGE}")
        yield line


def _fit(head: list[str], separator: str) -> tuple[float, int, bool]:
    """How well a separator makes a table of the first lines. A single column is comma-separated."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for cells in csv.reader(head, delimiter=separator, skipinitialspace=True):
            if any(cells):
                widths[len(cells)] += 1
    count, width = max(((n, width) for width, n in widths.items() if width > 1), default=(0, 0))
    # The header must be part of the table, or one stray separator would make one.
    if count < min(2, widths.total()) and count * 2 < widths.total():
        count = width = 0
    return count / (widths.total() or 1), width, separator == ","


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that hold anything, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if sum(map(len, cells)) > MAX_EVENT_BYTES:
                raise InputError(f"line {line}: {TOO_LARGE}")
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"{TOO_LARGE}, or " if "field limit" in str(error) else ""
        raise InputError(
            f"line {line}: {cause}a quote is never closed, or one inside a cell is not doubled"
        ) from None


def _extent(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell.strip())


def _without_titles(rows: list[Row]) -> list[Row]:
    """A title, a comment or a `Label:, value` row above the header leaves most columns empty."""
    width = max(_extent(cells) for _, cells in rows[:10])
    for index, (_, cells) in enumerate(rows[:10]):
        extent, first = _extent(cells), cells[0].strip()
        is_note = first.startswith("# ") or first.endswith(":")
        is_narrow = extent < width and (extent == 1 or (extent <= 3 and extent * 2 <= width))
        if not is_note and not is_narrow:
            return rows[index:]
    return rows


def _names(line: int, header: list[str]) -> list[str]:
    names = [cell.strip() for cell in header[: _extent(header)]]
    if any(numeral(name, mark) is not None for name in names for mark in ".,"):
        raise InputError(
            f"line {line}: expected a header that names the columns, but found a number"
        )
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"line {line}: two columns are named '{shorten(printable(name), 40)}'")
    return names


def _decimal_marks(rows: list[list[str]], width: int) -> list[str | None]:
    """Each column's decimal mark, where its own numbers, or else the file's, allow only one."""
    seen: list[set[str]] = [set() for _ in range(width)]
    for cells in rows:
        for marks, cell in zip(seen, cells, strict=False):
            possible = [mark for mark in ".," if numeral(cell.strip(), mark) is not None]
            if len(possible) == 1:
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
    (line, cells), (_, above) = last, before_last
    label = next(filter(None, map(str.strip, cells)))
    is_summary = label.lower().rstrip(":") in _SUMMARIES and label not in above
    if is_summary and cells.count("") > above.count(""):
        raise InputError(
            f"line {line}: the last row is a summary ('{label}'), not an event; remove it"
        )


def _value(cell: str, decimal_mark: str | None) -> str | None:
    if not cell:
        return None
    if cell[0] in "[{":
        with suppress(InputError):
            return Cell.meaning(cell, decode_record(cell.encode()))
    elif decimal_mark and cell[0] in _NUMBER_STARTS:
        is_local = "," in cell or (decimal_mark == "," and "." in cell)
        if is_local and (number := numeral(cell.strip(), decimal_mark)) is not None:
            return Cell.meaning(cell, number)
    return cell
