"""A request's time, in Unix seconds, from any spelling that has only one meaning."""

import re
from datetime import UTC, date, datetime
from typing import Any

from dateutil import parser

from antimode.events.values import DayCount, plain, read_number

_YEAR_10000 = 253_402_300_800.0
_MILLISECONDS_FROM = 1e11  # the year 5138 in seconds, 1973 in milliseconds
_EXPECTED = "expected RFC 3339, such as 2025-03-01T14:30:00Z, or Unix seconds or milliseconds"
_YEAR_FIRST = re.compile(r"\d{4}\D")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}")
_COMPACT_DAY = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\.0")
_NAMED_OFFSET = re.compile(r"\b(?:GMT|UTC) ?(?=[-+]\d)")


def read_time(value: Any) -> float | None:
    """A time without a zone is UTC."""
    if type(value) is float and value >= 0:
        seconds: float | None = _from_number(value)
    elif isinstance(value, str) and ":" in value:
        seconds = _seconds(_spelled(value.strip()))
    else:
        seconds = _other_seconds(value)
    if seconds is not None and not 0 <= seconds < _YEAR_10000 - 1:
        raise ValueError(f"is before 1970 or after 9999; {_EXPECTED}")
    return seconds


def _other_seconds(value: Any) -> float | None:
    if isinstance(value, DayCount):
        raise ValueError("looks like a spreadsheet's count of days; format the column as a date")
    if isinstance(value, date) and plain(value) is not None:
        return _seconds(_spelled(value.isoformat()))
    try:
        number = read_number(value)
    except ValueError:
        if not isinstance(value, str):
            raise ValueError(_EXPECTED) from None
        return _seconds(_spelled(value.strip()))
    return number and _from_number(number)


def _from_number(number: float) -> float:
    """As Unix times, 202503141200 and 20250314120000 would be in 1976 and 2611: they are dates."""
    if 2e11 <= number < 2.1e11 or 2e13 <= number < 2.1e13:
        digits = str(int(number))
        return _seconds(_spelled(f"{digits[:8]}T{digits[8:]}")) + number % 1
    if 2e7 <= number < 2.1e7 and _COMPACT_DAY.fullmatch(str(number)):
        raise ValueError("could be a date or a count of seconds; write a date as 2025-03-01")
    return number / 1000 if number >= _MILLISECONDS_FROM else number


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _spelled(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if len(text) > 80:
            raise ValueError(_EXPECTED) from None
    # dateutil reads GMT+2 in the POSIX sense, as two hours behind.
    text = _NAMED_OFFSET.sub("", text)
    if _YEAR_FIRST.match(text):
        orders = [False]
    else:
        orders = [True] if _DOTTED_DATE.match(text) else [True, False]
    readings = {_complete(text, day_first) for day_first in orders}
    if len(readings) > 1:
        raise ValueError("the date could be day first or month first; write it as 2025-03-01")
    return readings.pop()


def _complete(text: str, day_first: bool) -> datetime:
    """dateutil fills gaps from a default, so a whole date reads the same under two defaults."""
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except _ZoneNameError:
        raise ValueError("a zone's name is ambiguous; use an offset such as +01:00") from None
    except (ValueError, ArithmeticError):
        raise ValueError(_EXPECTED) from None
    if one != other:
        raise ValueError(f"the date is incomplete; {_EXPECTED}")
    return one


class _ZoneNameError(Exception):
    pass


def _offset(zone_name: str | None, seconds: int | None) -> int:
    if zone_name and seconds is None:
        raise _ZoneNameError
    return seconds or 0
