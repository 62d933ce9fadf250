"""Records from files, streamed."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from antimode.errors import InputError
from antimode.events.files.chunks import Chunk, chunks_of
from antimode.events.files.csv_file import read_csv
from antimode.events.files.json_file import read_json
from antimode.events.files.parquet_file import read_parquet
from antimode.events.files.xlsx_file import read_xlsx
from antimode.schema import suggest

FileReader = Callable[[io.BufferedReader], Iterator[Chunk]]
"""Its InputErrors start with the place."""

FORMATS: dict[str, FileReader] = {
    "jsonl": read_json,
    "json": read_json,
    "csv": lambda stream: chunks_of(read_csv(stream)),
    "xlsx": lambda stream: chunks_of(read_xlsx(stream)),
    "parquet": read_parquet,
}
TOOLS = ("lm-eval", "inspect", "promptfoo", "otlp")
"""Formats whose files are read together, by `runs.read_runs`."""
_EXTENSIONS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "csv"}
_SIGNATURES = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1": "parquet"}
"""The second is that of .xls, of which the reader has more to say than that it is not text."""
_BUFFER_BYTES = 1 << 18
_BAD_GZIP = (EOFError, zlib.error, gzip.BadGzipFile)
_DAMAGED = "the gzip data is cut short or damaged"


class _Counted(io.RawIOBase):
    def __init__(self, source: Any, on_bytes: Callable[[int], None] | None) -> None:
        self._source = source
        self._on_bytes = on_bytes
        self._total = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._source.readinto1(buffer)
        self._total += count
        if self._on_bytes:
            self._on_bytes(self._total)
        return count


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: str, on_bytes: Callable[[int], None] | None = None) -> Iterator[io.BufferedReader]:
    """A file's bytes, unzipped if it is gzip. An InputError within gets the file's name."""
    name = name_of(path)
    try:
        with ExitStack() as stack:
            source = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            stream: Any = io.BufferedReader(_Counted(source, on_bytes), _BUFFER_BYTES)
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            yield stream
    except InputError as error:
        raise InputError(f"{name}, {error}") from None
    except _BAD_GZIP:
        raise InputError(f"{name}: {_DAMAGED}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or 'cannot be read'}") from None


def read_chunks(
    path: str, format: str | None = None, on_bytes: Callable[[int], None] | None = None
) -> Iterator[Chunk]:
    """Their places are such as `runs.csv, line 12`. The path `-` is standard input."""
    if format is not None and format not in FORMATS:
        raise InputError(f"unknown format '{format}'; {suggest(format, [*FORMATS, *TOOLS])}")

    def in_file(place: Callable[[int], str], index: int) -> str:
        return f"{name_of(path)}, {place(index)}"

    last = "line 0"
    with opened(path, on_bytes) as stream:
        try:
            for records, place in FORMATS[format or _format_of(path, stream)](stream):
                yield Chunk(records, partial(in_file, place))
                last = place(len(records) - 1)
        except _BAD_GZIP:
            raise InputError(f"after {last}: {_DAMAGED}") from None


def read_records(
    path: str, format: str | None = None, on_bytes: Callable[[int], None] | None = None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record with its place."""
    for records, place in read_chunks(path, format, on_bytes):
        for index, record in enumerate(records):
            yield place(index), record


def _format_of(path: str, stream: io.BufferedReader) -> str:
    extension = Path(path.lower().removesuffix(".gz")).suffix
    if known := _SIGNATURES.get(stream.peek(4)[:4]) or _EXTENSIONS.get(extension):
        return known
    start = stream.peek(64).removeprefix(codecs.BOM_UTF8).lstrip()
    return "json" if start[:1] in b"[{" else "csv"
