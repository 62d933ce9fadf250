"""JSON Lines, one array, or pretty-printed objects. The content decides, as names often mislead."""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

from antimode.errors import InputError
from antimode.events.decode import MAX_EVENT_BYTES, decode_objects, decode_record, split_document
from antimode.events.files.chunks import Chunk, chunked, chunks_of, numbered


def read_json(stream: IO[bytes]) -> Iterator[Chunk]:
    every_line = iter(partial(stream.readline, MAX_EVENT_BYTES + 2), b"")
    first = next(every_line, b"").removeprefix(codecs.BOM_UTF8)
    if b"\0" in first[:4]:
        raise InputError("line 1: the text is not UTF-8")
    if not _is_object(first):
        blocks = chain([first], iter(partial(stream.read, 1 << 18), b""))
        yield from chunks_of(_one_by_one(split_document(blocks)))
        return
    number = 1
    for lines in chunked(chain([first], every_line), len):
        if records := decode_objects(lines):
            yield Chunk(records, numbered("line", number))
        else:
            yield from chunks_of(_one_by_one(enumerate(lines, number)))
        number += len(lines)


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
