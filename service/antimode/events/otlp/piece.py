"""A span, or an event that belongs to one: what is left of an export once it is read."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from antimode.errors import InputError
from antimode.events.decode import MAX_EVENT_BYTES

Signal = Literal["traces", "logs"]
NO_IDS = "a span or a GenAI log record has no valid trace id or span id"
TRUNCATED = (
    "a span lost attributes or events to its SDK's limit, 128 by default; "
    "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT"
)
EVALUATION = "gen_ai.evaluation.result"
FLAG_EVENTS = ("feature_flag.evaluation", "feature_flag")
_RECORD_BYTES = 256 << 10
"""Pieces are joined up to this size, which keeps a record within what Kafka takes."""


class Piece(msgspec.Struct, array_like=True, gc=False):
    trace: str
    span: str
    start: int
    """Unix nanoseconds."""
    attributes: dict[str, Any]
    """A span's include those of its resource."""
    event: str = ""
    """The name of a log record or a span event. Empty for the span itself."""
    body: Any = None
    end: int = 0
    parent: str = ""
    is_entry: bool = False
    """The first span of its process: it has no parent, or one in another."""
    failed: bool = False
    name: str = ""
    truncated: bool = False
    """Its SDK dropped attributes or events of it, for there were too many."""


_decode_list = msgspec.msgpack.Decoder(list[Piece]).decode
_decode_one = msgspec.msgpack.Decoder(Piece).decode


def encode_piece(piece: Piece) -> bytes:
    """Past the limit on an event its largest values go, such as an image in a prompt."""
    encode = msgspec.msgpack.encode
    if len(encoded := encode(piece)) <= MAX_EVENT_BYTES:
        return encoded
    room = MAX_EVENT_BYTES
    values: list[tuple[str | None, Any]] = [(None, piece.body), *piece.attributes.items()]
    sized = sorted(((len(encode(pair)), pair) for pair in values), key=lambda entry: entry[0])
    kept = dict(pair for size, pair in sized if (room := room - size) > 0)
    body = kept.pop(None, None)
    return encode(msgspec.structs.replace(piece, body=body, attributes=kept))


def inbox_records(encoded: Iterable[tuple[str, bytes]]) -> list[bytes]:
    """Encoded pieces, each with its trace, joined by trace: a record has a cost of its own.

    No record holds two traces, so that a trace's text can be erased as soon as it has been used.
    """
    records: list[list[msgspec.Raw]] = []
    filling: dict[str, tuple[list[msgspec.Raw], int]] = {}
    for trace, piece in encoded:
        record, room = filling.get(trace, ([], 0))
        if len(piece) > room:
            records.append(record := [])
            room = _RECORD_BYTES
        record.append(msgspec.Raw(piece))
        filling[trace] = record, room - len(piece)
    return [*map(msgspec.msgpack.encode, records)]


def decode_pieces(record: bytes) -> list[Piece]:
    """A list of them, or one by itself, as the records of formats 1 and 2 hold."""
    try:
        try:
            return _decode_list(record)
        except msgspec.ValidationError:
            return [_decode_one(record)]
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InputError("not written by Antimode, which keeps this topic to itself") from None
