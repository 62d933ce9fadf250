"""What an export would cost to parse. Two bytes can stand for a span, which takes hundreds."""

from typing import Any

from antimode.errors import TooLargeError

MAX_RECORDS, MAX_MESSAGES = 200_000, 2_000_000
TOO_MUCH = "the export holds too much; send smaller batches (send_batch_max_size in a Collector)"
_HARMLESS_BYTES = 256 << 10
_RECORD_DEPTH = 3
"""Resources, scopes, and then spans or log records."""
_MAX_DEPTH = 128
"""The parser gives up before this."""
_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def check_protobuf(data: bytes, descriptor: Any) -> None:
    """Follows the lengths of nested messages, and builds nothing. Errors are left to the parser."""
    if len(data) <= _HARMLESS_BYTES:
        return
    records = messages = fields = position = 0
    open_messages = [(len(data), _nested(descriptor, {}))]
    try:
        while 0 < len(open_messages) <= _MAX_DEPTH:
            end, nested = open_messages[-1]
            if position >= end:
                open_messages.pop()
                continue
            if (fields := fields + 1) > 3 * MAX_MESSAGES:
                raise TooLargeError(TOO_MUCH)
            tag, position = _varint(data, position)
            if tag & 7 == _LENGTH:
                length, position = _varint(data, position)
                if (inner := nested.get(tag)) is None:
                    position += length
                    continue
                messages, records = messages + 1, records + (len(open_messages) <= _RECORD_DEPTH)
                if messages > MAX_MESSAGES or records > MAX_RECORDS:
                    raise TooLargeError(TOO_MUCH)
                open_messages.append((position + length, inner))
            elif tag & 7 == _VARINT:
                position = _varint(data, position)[1]
            else:
                position += _FIXED_BYTES.get(tag & 7, 0)
    except IndexError:
        return


def check_json(document: Any) -> None:
    """Before it is turned into messages, which is slow."""
    level = [document]
    for _ in range(_RECORD_DEPTH):
        lists = [v for item in level if isinstance(item, dict) for v in item.values()]
        level = [item for found in lists if isinstance(found, list) for item in found]
        if len(level) > MAX_RECORDS:
            raise TooLargeError(TOO_MUCH)


def _nested(descriptor: Any, known: dict[str, dict[int, Any]]) -> dict[int, Any]:
    """By tag, the same for each field that holds a message."""
    if descriptor.full_name not in known:
        fields = known[descriptor.full_name] = {}
        for field in descriptor.fields:
            if field.message_type:
                fields[field.number << 3 | _LENGTH] = _nested(field.message_type, known)
    return known[descriptor.full_name]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if (value := data[position]) < 128:
        return value, position + 1
    value = 0
    for shift in range(0, 70, 7):
        value, position = value | (data[position] & 127) << shift, position + 1
        if data[position - 1] < 128:
            return value, position
    raise IndexError
