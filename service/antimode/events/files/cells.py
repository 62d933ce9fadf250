"""What the text of a table's cell stands for: JSON, a list that Python printed, a local number."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.values import Cell, numeral

_NUMBER_STARTS = frozenset("+-0123456789")
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=['"]))?""")
_PRINTED = re.compile(r"""[\[{(\s]+['"]""")


def holds_json(column: list[str]) -> bool:
    """Whether every cell is JSON, as Langfuse exports it. Elsewhere, quotes are part of a text."""
    filled = list(filter(None, column))
    if not any(cell[0] in '"[{' for cell in filled):
        return False
    try:
        for cell in filled:
            decode_record(cell.encode())
    except InputError:
        return False
    return True


def read_cell(cell: str, decimal_mark: str | None, in_json: bool) -> str | None:
    if not cell or (in_json and cell == "null"):
        return None
    if in_json and cell[0] == '"':
        with suppress(InputError):
            text = str(decode_record(cell.encode()))
            return read_cell(text, None, in_json=False) or ""
    elif cell[0] in "[{":
        if (value := read_structure(cell)) is not None:
            return Cell.meaning(cell, value)
    elif decimal_mark and cell[0] in _NUMBER_STARTS and not isinstance(cell, Cell):
        is_local = "," in cell or (decimal_mark == "," and "." in cell)
        if is_local and (number := numeral(cell.strip(), decimal_mark)) is not None:
            return Cell.meaning(cell, number)
    return cell


def read_structure(cell: str) -> Any:
    """A list or an object, in JSON or as Python prints it. None for any other text."""
    with suppress(InputError):
        return decode_record(cell.encode(errors="replace"))
    if not _PRINTED.match(cell):
        return None
    # numpy prints no commas, and Python would join the strings into one.
    source = _STRING.sub(lambda found: found[1] + ("," if found[2] else ""), cell)
    with (
        suppress(InputError, SyntaxError, ValueError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return decode_record(json.dumps(ast.literal_eval(source)).encode())
    return None
