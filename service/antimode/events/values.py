"""Single values as logs and spreadsheets spell them.

Each reader returns None for an absent value, and raises ValueError, without quoting the value,
for one that it cannot read.
"""

import math
import re
import unicodedata
from datetime import timedelta
from decimal import Decimal
from typing import Any, Self

from antimode.events.decode import decode_record
from antimode.events.event import (
    MAX_LABEL_CHARS,
    Scalar,
    digest,
    number_text,
    printable,
    shorten,
    without_zero_fraction,
)

MAX_IDENTIFIER_CHARS = 256
MAX_AMOUNT = 1e15

BLANKS = frozenset(
    {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "nil", "none", "null", "\\n"}
)
"""How exports write a missing number, time or flag."""
_NO = frozenset({"false", "f", "no", "n", "off", "falsch", "faux", "falso", "onwaar", "{}", "[]"})
_SUCCESS = re.compile(r"(status_code_)?ok|success(ful)?|succeeded|completed|2\d\d(\.0+| ok)?")
NO_IDENTIFIER = frozenset({"", "null", "NULL", "None", "nan", "NaN", "undefined", "N/A", "\\N"})
"""Taken at their word, these would make unrelated events resends of each other."""
_GAP = " '\u2019\u00a0\u202f"
_FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
"""As East Asian keyboards type digits and signs."""
_PROMPT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,24}")
_NUMERALS = {
    mark: re.compile(
        rf"[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_GAP}][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]+)?(?<=[0-9])(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}


class Cell(str):
    """A CSV cell that also reads as JSON or as a local number. Its field decides which counts."""

    value: Any

    @classmethod
    def meaning(cls, text: str, value: Any) -> Self:
        cell = cls(text)
        cell.value = value
        return cell


class DayCount(Cell):
    """A CSV cell in a column whose numbers all look like a spreadsheet's serial dates."""


def plain(value: Any) -> Any:
    """A JSON type for a cell, a numpy value or a Decimal. A data frame's blanks are None."""
    if isinstance(value, Cell):
        return value.value
    if isinstance(value, Decimal):
        value = float(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    elif isinstance(value, tuple):
        return list(value)
    elif type(value).__name__ in ("NAType", "NaTType"):
        return None
    return None if isinstance(value, float) and math.isnan(value) else value


def structure(value: Any) -> Any:
    """Like `plain`, and decodes the JSON that logs often nest as a string."""
    value = plain(value)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return decode_record(value.encode(errors="replace"))
    return value


def read_group(value: Any) -> dict[Any, Any]:
    value = structure(value)
    if isinstance(value, dict):
        return value
    if value:
        raise ValueError("expected an object of names and values")
    return {}


def numeral(text: str, decimal_mark: str) -> float | None:
    """The number that `text` spells with this decimal mark, if any."""
    if not _NUMERALS[decimal_mark].fullmatch(text):
        return None
    grouping = _GAP + ("," if decimal_mark == "." else ".")
    return float("".join(char for char in text if char not in grouping).replace(",", "."))


def read_number(value: Any) -> float | None:
    value = plain(value)
    if isinstance(value, str):
        return _spelled_number(value.translate(_FULL_WIDTH).strip())
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("expected a number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError("the number is too large") from None


def _spelled_number(text: str) -> float | None:
    if text.lower() in BLANKS:
        return None
    try:
        return float(text)
    except ValueError:
        readings = {numeral(text.replace("\u2212", "-"), mark) for mark in ".,"} - {None}
    if not readings:
        raise ValueError("expected a plain number, with no unit or currency sign")
    if len(readings) > 1:
        raise ValueError("the comma could mark decimals or thousands; write 1.234 or 1234")
    return readings.pop()


def read_amount(value: Any) -> float | None:
    """A latency or a cost."""
    if type(value) is float and 0.0 <= value <= MAX_AMOUNT:
        return value
    number = float(value) if type(value) is int and 0 <= value <= MAX_AMOUNT else read_number(value)
    if number is not None and not 0 <= number <= MAX_AMOUNT:
        raise ValueError("must not be negative" if number < 0 else "is infinite or too large")
    return number


def read_milliseconds(value: Any) -> float | None:
    if type(value) is float and 0.0 <= value <= MAX_AMOUNT:
        return value
    return read_amount(value.total_seconds() * 1000 if isinstance(value, timedelta) else value)


def read_seconds_as_ms(value: Any) -> float | None:
    seconds = read_amount(value.total_seconds() if isinstance(value, timedelta) else value)
    return None if seconds is None else seconds * 1000


def read_count(value: Any) -> int | None:
    if type(value) is int and 0 <= value <= MAX_AMOUNT:
        return value
    number = read_amount(value)
    if number is not None and not number.is_integer():
        raise ValueError("expected a whole number")
    return None if number is None else int(number)


def read_flag(value: Any) -> bool:
    """Any text, code or object is a yes, unless it spells no or nothing."""
    if value is True or value is False:
        return value
    value = plain(value)
    if not isinstance(value, str):
        return bool(value)
    word = value.strip().lower()
    return not (word in BLANKS or word in _NO or without_zero_fraction(word) == "0")


def read_error(value: Any) -> bool:
    """Like a flag, but logs often keep a status there, which may spell success."""
    if value is True or value is False:
        return value
    if not read_flag(value):
        return False
    status = plain(value)
    if not isinstance(status, str | int | float):
        return True
    return not _SUCCESS.fullmatch(
        unicodedata.normalize("NFKC", str(status)).strip().rstrip(".!").lower()
    )


def _name(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    value = plain(value)
    if isinstance(value, dict | list):
        raise ValueError("expected text or a number")
    if isinstance(value, int | float):
        return number_text(value).lower()
    return "" if value is None else printable(str(value))


def read_identifier(value: Any) -> str | None:
    """A long identifier, such as the prompt itself as `pair`, is replaced by its hash."""
    if type(value) is int and value.bit_length() < 64:
        return str(value)
    text = value.strip() if type(value) is str and value.isprintable() else _name(value)
    if ".0" in text:
        text = without_zero_fraction(text)
    if text in NO_IDENTIFIER:
        return None
    return text if len(text) <= MAX_IDENTIFIER_CHARS else digest(text, 32)


def read_label(value: Any) -> str | None:
    text = value.strip() if type(value) is str and value.isprintable() else _name(value)
    if len(text) > MAX_LABEL_CHARS:
        raise ValueError(f"is longer than {MAX_LABEL_CHARS} characters")
    return text or None


def read_attribute(value: Any) -> Scalar | None:
    """None for a list or an object too."""
    if type(value) is str and len(value) <= MAX_LABEL_CHARS and value.isprintable():
        return value.strip() or None
    if (type(value) is float or type(value) is int) and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, Cell) and not isinstance(value.value, float):
        value = str(value)
    value = plain(value)
    if value is None or isinstance(value, dict | list):
        return None
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return shorten(printable(str(value))) or None


def read_stray_attribute(value: Any) -> Scalar | None:
    """A column that the configuration never names. Prose there is likely a prompt: drop it."""
    if isinstance(value, str) and (len(value) > MAX_LABEL_CHARS or "\n" in value):
        return None
    return read_attribute(value)


def read_prompt_name(value: Any) -> Scalar | None:
    """A stray `prompt` holds either the prompt or its name, such as `v2`. Only a name is kept."""
    if isinstance(value, str) and not _PROMPT_NAME.fullmatch(value):
        return None
    return read_attribute(value)


_VERDICTS = dict.fromkeys(("true", "yes", "y", "pass", "passed"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "fail", "failed"), 0.0
)


def read_score(value: Any) -> float | None:
    """NaN for a score that is there but cannot be read, so that the event still counts."""
    if type(value) is float:
        return value
    if type(value) is int and abs(value) <= MAX_AMOUNT:
        return float(value)
    value = plain(value)
    if isinstance(value, str) and (verdict := _VERDICTS.get(value.strip().lower())) is not None:
        return verdict
    try:
        return float(value) if isinstance(value, int) else read_number(value)
    except (ValueError, OverflowError):
        return math.nan
