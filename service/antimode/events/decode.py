"""JSON bytes to records, within stated limits. No error quotes the text."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import msgspec
import pydantic_core

from antimode.errors import InputError, TooLargeError

MAX_EVENT_BYTES = 1 << 20
MAX_EVENTS_A_REQUEST = 100_000
MAX_DEPTH = 200
"""The limit of pydantic-core's parser, which enforces it."""
_USUAL_DEPTH = 7
TOO_LARGE = f"the event is larger than {MAX_EVENT_BYTES >> 20} MiB"
_TOO_MANY = f"a request may hold at most {MAX_EVENTS_A_REQUEST:,} events"
_FEW = 500_000
"""Commas, brackets or lines. Up to so many, a body is cheap to split whatever it holds."""
_TOO_DEEP = f"the event is nested deeper than {MAX_DEPTH} levels"

_ESCAPES = re.compile(rb"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TO_BRACKET = re.compile(rb'(?s)(?:[^"\[\]{}]++|' + _STRING + rb")*+([\[\]{}])")
_SCALAR = re.compile(rb"(?s)" + _STRING + rb'|[^\s,"\[\]{}]++(?=[\s,\]])')
_NEXT = re.compile(rb"[^\s,]")
_OBJECT_LINE = re.compile(rb'(?m)^\{[ \t]*+".*\}[ \t\r]*$')
_UNFINISHED_ARRAY_LINE = re.compile(rb"\[\s*\{(?!.*\][ \t\r]*\n)")
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


def decode_record(data: bytes, limit: int = MAX_EVENT_BYTES) -> object:
    """One JSON value. Bare NaN and Infinity are read as Python writes them."""
    if len(data) > limit:
        raise TooLargeError(TOO_LARGE)
    try:
        return pydantic_core.from_json(data, cache_strings="keys")
    except ValueError as error:
        cause = str(error)
    # JavaScript that cuts a string in the middle of an emoji logs half of a surrogate pair.
    if "hex escape" in cause:
        mended = _ESCAPES.sub(lambda found: b"\\ufffd" if found[1] else found[0], data)
        if mended != data:
            return decode_record(mended, limit)
    if cause.startswith("recursion limit"):
        raise TooLargeError(_TOO_DEEP)
    if cause.startswith("invalid unicode") or b"\0" in data[:4]:
        raise InputError("the text is not UTF-8")
    raise InputError(f"not valid JSON: {cause.replace(' line 1 column', ' column')}")


def decode_objects(records: Sequence[bytes]) -> list[Any] | None:
    """All of them at once, or None unless each is a shallow object in strict JSON."""
    if max(map(len, records), default=0) > MAX_EVENT_BYTES:
        return None
    try:
        return list(map(_shallow_objects().decode, records))
    except ValueError:
        return None


@cache
def _shallow_objects() -> msgspec.json.Decoder[Any]:
    """msgspec is the quicker parser. It has no limit of depth, so the type gives it a low one."""
    value: Any = str | int | float | bool | None
    for _ in range(_USUAL_DEPTH):
        value = str | int | float | bool | list[value] | dict[str, value] | None
    return msgspec.json.Decoder(dict[str, value])


def split_body(body: bytes) -> list[bytes]:
    """Each record of a body that is one event, an array or JSON Lines.

    What it costs is bounded before any record is decoded.
    """
    records = list(islice(_records_of(body), MAX_EVENTS_A_REQUEST + 1))
    if len(records) > MAX_EVENTS_A_REQUEST:
        raise TooLargeError(_TOO_MANY)
    return records


def _records_of(body: bytes) -> Iterable[bytes]:
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body:
        raise InputError("the body is empty")
    is_array = body.startswith(b"[")
    if is_array:
        if body.count(b",") > _FEW and _has_more_items(body, MAX_EVENTS_A_REQUEST):
            raise TooLargeError(_TOO_MANY)
        # The quick way, for an array that is strict JSON throughout.
        with suppress(msgspec.DecodeError, RecursionError):
            return map(bytes, _ARRAY.decode(body))
    has_lines = _OBJECT_LINE.search(body) and not _UNFINISHED_ARRAY_LINE.match(body)
    if has_lines and not is_array:
        return [body] if _is_one_value(body) else _lines(body)
    try:
        if body.count(b"{") + body.count(b"[") > _FEW:
            raise TooLargeError(f"it has over {_FEW:,} brackets, and is not one strict JSON array")
        items = islice(split_document([body], len(body)), MAX_EVENTS_A_REQUEST + 1)
        return [record for _, record in items]
    except InputError as error:
        if has_lines:
            return _lines(body)
        raise type(error)(f"the body is not an event, an array or JSON Lines: {error}") from None


def _has_more_items(array: bytes, limit: int) -> bool:
    """By its commas outside strings and inner brackets, with nothing made for each item."""
    import numpy as np  # Not above: a scorer's process imports this module, and must start quickly.

    if b"\\" in array:
        array = array.replace(b"\\\\", b"").replace(b'\\"', b"")
    commas = depth = quoted = 0
    for start in range(0, len(array), _FEW):
        marks = array[start : start + _FEW].translate(None, _NOT_MARKS)
        if quoted or b'"' in marks:
            parts = marks.split(b'"')
            marks, quoted = b"".join(parts[quoted::2]), (quoted + len(parts) - 1) % 2
        steps = np.frombuffer(marks.translate(_STEPS), np.int8)
        depths = np.cumsum(steps, dtype=np.int32) + depth
        commas += int(np.count_nonzero((depths == 1) & (steps == 0)))
        depth = int(depths[-1]) if marks else depth
        if commas >= limit:
            return True
    return False


def _lines(body: bytes) -> Iterator[bytes]:
    if max(body.count(b"\n"), body.count(b"\r")) > _FEW:
        raise TooLargeError(_TOO_MANY)
    return filter(None, map(bytes.strip, body.splitlines()))


def _is_one_value(body: bytes) -> bool:
    try:
        decode_record(body)
    except InputError:
        return False
    return True


def split_document(
    chunks: Iterable[bytes], limit: int = MAX_EVENT_BYTES
) -> Iterator[tuple[int, bytes]]:
    """The line and bytes of each item of an array, or of each object in a series of them.

    Only brackets and strings are followed here, so a bad item does not spoil its neighbours.
    Errors start with the line.
    """
    buffer, line, in_array = b"", 1, False
    for chunk in chunks:
        buffer += chunk
        done = 0
        while found := _NEXT.search(buffer, done):
            start = found.start()
            line += buffer.count(b"\n", done, start)
            done = start
            if found[0] == (b"]" if in_array else b"["):
                in_array, done = not in_array, start + 1
                continue
            if found[0] in b"]}" or not (in_array or found[0] == b"{"):
                raise InputError(f"line {line}: not valid JSON: expected an object")
            if (end := _end_of_value(buffer, start, line)) is None:
                if len(buffer) - start > limit:
                    raise InputError(f"line {line}: {TOO_LARGE}, or is never closed")
                break
            yield line, buffer[start:end]
            line += buffer.count(b"\n", start, end)
            done = end
        else:
            line += buffer.count(b"\n", done)
            done = len(buffer)
        buffer = buffer[done:]
    if buffer or in_array:
        raise InputError(f"line {line}: not valid JSON: a bracket or quote is never closed")


def _end_of_value(buffer: bytes, position: int, line: int) -> int | None:
    """None where the value does not end within the buffer."""
    if buffer[position] not in b"[{":
        scalar = _SCALAR.match(buffer, position)
        return scalar.end() if scalar else None
    depth = 0
    while bracket := _TO_BRACKET.match(buffer, position):
        position = bracket.end()
        depth += 1 if bracket[1] in b"[{" else -1
        if depth == 0:
            return position
        if depth > 10 * MAX_DEPTH:
            raise InputError(f"line {line}: {_TOO_DEEP}")
    return None
