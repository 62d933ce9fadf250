"""What every harness's reader gives, and how it gets at a file."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.event import MAX_LABEL_CHARS
from antimode.schema import plain_errors

MAX_FILE_BYTES = 1 << 30
TOO_LARGE = f"as a whole: larger than the limit of {MAX_FILE_BYTES >> 30} GiB"

Record = dict[str, Any]


@dataclass
class HarnessRun:
    """One variant's answers in one file. Each record has an `id` and a `pair` within its task."""

    records: dict[str, Record]
    """By their place in the file."""
    name: str = ""
    """What the file calls the variant, if anything."""
    label: str = ""
    """What tells this run from another of that name, if the file's own name does not."""
    task: str = ""
    lower_is_better: set[str] = field(default_factory=set)


def whole(stream: IO[bytes]) -> bytes:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(TOO_LARGE)
    return data.removeprefix(codecs.BOM_UTF8)


def documents(data: bytes) -> Iterator[tuple[str, Any]]:
    """One JSON value, or one a line, each with its place."""
    lines = [(n, line) for n, line in enumerate(data.splitlines(), 1) if line.strip()]
    if not (lines and lines[0][1].lstrip().startswith(b"{") and lines[0][1].rstrip()[-1:] == b"}"):
        yield "as a whole", decoded(data, "as a whole")
        return
    for number, line in lines:
        yield f"line {number}", decoded(line.removeprefix(codecs.BOM_UTF8), f"line {number}")


def decoded(data: bytes, place: str) -> Any:
    with plain_errors(place):
        return decode_record(data, MAX_FILE_BYTES)


@contextmanager
def shaped_like(what: str, place: str) -> Iterator[None]:
    """Lets a reader take the tool's own shape for granted."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{place}: not {what}: it has no {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError):
        raise InputError(f"{place}: not {what}: a value has another type") from None


def short_values(values: Any) -> Record:
    """Those that could name a slice. The rest would only take up memory."""
    return {
        name: value
        for name, value in (values.items() if isinstance(values, dict) else ())
        if isinstance(value, int | float)
        or (isinstance(value, str) and len(value) <= MAX_LABEL_CHARS)
    }
