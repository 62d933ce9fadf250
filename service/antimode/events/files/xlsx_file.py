"""Excel workbooks. A sheet is read as its CSV would be, but a number or a date needs no guess."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from itertools import islice
from typing import IO, Any

from antimode.errors import InputError
from antimode.events.decode import MAX_EVENT_BYTES, TOO_LARGE
from antimode.events.event import Event, number_text, printable
from antimode.events.files.table import Row, records_of, without_titles
from antimode.events.harnesses import run
from antimode.events.paths import folded
from antimode.events.values import Cell

_FIELDS = frozenset(map(folded, Event.__struct_fields__))
_MAX_ROWS = 1 << 20
"""Excel's own limit."""


def read_xlsx(stream: IO[bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
    # Slow to import.
    from openpyxl import load_workbook

    data = io.BytesIO(run.whole(stream))
    with _as_a_workbook(), warnings.catch_warnings(action="ignore"):
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > run.MAX_FILE_BYTES:
            raise InputError(run.TOO_LARGE)
        book = load_workbook(data, read_only=True, data_only=True, keep_links=False)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet, width in _with_events(visible):
        padded = ((place, cells + [""] * (width - len(cells))) for place, cells in _rows(sheet))
        yield from records_of(padded)


@contextmanager
def _as_a_workbook() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception:
        # The library lets through whatever its ZIP and XML readers raise, which may quote a cell.
        raise InputError(
            "as a whole: not an .xlsx workbook, or one that is damaged or has a password; "
            "save it as .xlsx or as CSV UTF-8"
        ) from None


def _with_events(sheets: list[Any]) -> list[tuple[Any, int]]:
    """Each with its width. Notes and summaries are passed over, but no table of events is."""
    headers = {}
    for sheet in sheets:
        if top := list(islice(_rows(sheet), 10)):
            headers[sheet] = tuple(map(folded, without_titles(top)[0][1]))
    tables = {sheet: names for sheet, names in headers.items() if len(names) > 1}
    named = {sheet: names for sheet, names in headers.items() if _FIELDS & {*names}}
    headers = named or tables or headers
    if len(set(map(frozenset, headers.values()))) > 1:
        titles = ", ".join(f"'{printable(sheet.title)}'" for sheet in headers)
        raise InputError(
            f"as a whole: the sheets {titles} have different columns; "
            "hide those that hold no events, or save each as a file of its own"
        )
    return [(sheet, len(names)) for sheet, names in headers.items()]


def _rows(sheet: Any) -> Iterator[Row]:
    # Some programs write a wrong size, and the rows past it would be lost.
    sheet.reset_dimensions()
    with _as_a_workbook():
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            place, cells = f"sheet '{printable(sheet.title)}', row {number}", [*map(_cell, values)]
            if number > _MAX_ROWS or sum(map(len, cells)) > MAX_EVENT_BYTES:
                raise InputError(f"{place}: {TOO_LARGE}, or past the last row of a sheet")
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield place, cells


def _cell(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return Cell.meaning(number_text(value), value)
    return "" if value is None else value.isoformat() if isinstance(value, date) else str(value)
