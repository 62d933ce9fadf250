"""JSON Lines, one array, or pretty-printed objects. The content decides, as names often mislead."""

import codecs
import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from antimode.errors import InputError
from antimode.events.decode import MAX_EVENT_BYTES, decode_objects, decode_record, split_document
from antimode.events.files.chunks import Chunk, chunks_of, numbered

_BLOCK_BYTES = 1 << 18
_LONGEST_LINE = MAX_EVENT_BYTES + len(b"\r\n")


def read_json(stream: io.BufferedReader) -> Iterator[Chunk]:
    first = stream.readline(_LONGEST_LINE).removeprefix(codecs.BOM_UTF8)
    if b"\0" in first[:4]:
        raise InputError("line 1: the text is not UTF-8")
    if not _is_object(first):
        blocks = chain([first], iter(partial(stream.read, _BLOCK_BYTES), b""))
        yield from chunks_of(_one_by_one(split_document(blocks)))
        return
    number, lines = 1, [first]
    while lines:
        if records := decode_objects(lines):
            yield Chunk(records, numbered("line", number))
        else:
            yield from chunks_of(_one_by_one(enumerate(lines, number)))
        number, lines = number + len(lines), _next_lines(stream)


def _next_lines(stream: io.BufferedReader) -> list[bytes]:
    """As many as are at hand, so that a pipe is not waited for."""
    lines = io.BytesIO(stream.read1(_BLOCK_BYTES)).readlines()
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += stream.readline(_LONGEST_LINE)
    return lines


def _one_by_one(items: Iterable[tuple[int, bytes]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for line, data in items:
        # Files joined with `cat` keep their byte order marks.
        if not (data := data.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)) or data.isspace():
            continue
        try:
            record = decode_record(data)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        if not isinstance(record, dict):
            raise InputError(f"line {line}: an event must be a JSON object")
        yield f"line {line}", record


def _is_object(line: bytes) -> bool:
    try:
        return line.lstrip().startswith(b"{") and decode_record(line) is not None
    except InputError:
        return False
