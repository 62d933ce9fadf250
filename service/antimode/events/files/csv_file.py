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
from antimode.events.decode import MAX_EVENT_BYTES, TOO_LARGE
from antimode.events.files.table import Row, records_of

_SEPARATORS = "\t;,|"
_SAMPLE = 100
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def read_csv(stream: IO[bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EVENT_BYTES))
    lines = _lines(stream)
    head = list(islice(lines, _SAMPLE))
    if head and (hint := _SEPARATOR_HINT.fullmatch(head[0])):
        separator, head[0] = hint[1], "\n"
    else:
        separator = max(_SEPARATORS, key=partial(_fit, head))
    yield from records_of(_rows(chain(head, lines), separator))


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
    rows: list[tuple[int, int]] = []
    with suppress(csv.Error):
        reader, start = csv.reader(head, delimiter=separator, skipinitialspace=True), 0
        for cells in reader:
            if any(cells):
                rows.append((len(cells), reader.line_num - start))
            start = reader.line_num
    # The sample may end in the middle of its last row.
    rows = rows[:-1] if len(head) == _SAMPLE and len(rows) > 1 else rows
    widths = Counter(width for width, _ in rows)
    count, width = max(((n, width) for width, n in widths.items() if width > 1), default=(0, 0))
    # The header must be part of the table, or one stray separator would make one.
    if count < min(2, widths.total()) and count * 2 < widths.total():
        count = width = 0
    # It counts lines and not rows, since a wrong separator makes a row of each line of a long cell.
    fitting = sum(lines for own, lines in rows if own == width)
    return fitting / (sum(lines for _, lines in rows) or 1), width, separator == ","


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that hold anything, each with the line on which it starts."""
    line, edge = 1, re.escape(separator)
    quoted_cell = re.compile(rf'((?:^|{edge}) *"(?:[^"]++|"")*+"?)(?: +(?={edge}|\r|$))?')

    def without_space_after_quotes(text: str) -> str:
        if '" ' not in text:
            return text
        # A row goes on past the end of a line only inside quotes.
        opening = '"' if reader.line_num >= line else ""
        return quoted_cell.sub(r"\1", opening + text).removeprefix(opening)

    tidy = map(without_space_after_quotes, lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if sum(map(len, cells)) > MAX_EVENT_BYTES:
                raise InputError(f"line {line}: {TOO_LARGE}")
            if any(map(str.strip, cells)):
                yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"{TOO_LARGE}, or " if "field limit" in str(error) else ""
        raise InputError(
            f"line {line}: {cause}a quote is never closed, or one inside a cell is not doubled"
        ) from None
