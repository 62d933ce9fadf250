"""What an export would cost to parse. Two bytes can stand for a span, which takes hundreds."""

import random
from collections import Counter
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from antimode.errors import TooLargeError

MAX_RECORDS, MAX_MESSAGES = 200_000, 2_000_000
TOO_MUCH = "the export holds too much; send smaller batches (send_batch_max_size in a Collector)"
_RECORD_DEPTH = 3
"""Resources, scopes, and then spans or log records."""
_VALUE_DEPTH = 36
"""Ten objects within an attribute. An outline can double in size with each further one."""
_RECORD_FRAME, _MESSAGE_FRAME = 3, 2
"""The bytes of a tag and a length, as a rule."""
_TEXT_TAG = 0x0A
"""The low seven bits of the byte that begins a text value."""
_SAMPLED_BYTES = 1000


def check_protobuf(data: bytes, descriptor: Any) -> None:
    """Counts nested messages by the bytes that frame them, and builds nothing for each.

    Protobuf merges the repeats of a field that is not declared repeated. So an outline of the
    schema that repeats no message holds all of the content, and loses only those bytes.
    """
    framing = len(data)
    for depth, most in (
        (_VALUE_DEPTH, _MESSAGE_FRAME * MAX_MESSAGES),
        (_RECORD_DEPTH, _RECORD_FRAME * MAX_RECORDS),
    ):
        # What frames all messages bounds what frames the records, so one count often settles both.
        if framing > most:
            lists_texts = depth == _VALUE_DEPTH and _has_few_texts(data)
            framing = len(data) - _content_bytes(_outline(descriptor, depth, lists_texts), data)
            if framing > most:
                raise TooLargeError(TOO_MUCH)


def check_json(document: Any) -> None:
    """Counts the spans before the document is turned into messages, which is slow."""
    level = [document]
    for _ in range(_RECORD_DEPTH):
        lists = [v for item in level if isinstance(item, dict) for v in item.values()]
        level = [item for found in lists if isinstance(found, list) for item in found]
        if len(level) > MAX_RECORDS:
            raise TooLargeError(TOO_MUCH)


def _has_few_texts(data: bytes) -> bool:
    """A list of texts is the quickest to measure, but takes tens of bytes for each, however short.

    Counting every tag would double the check's time, and a sender cannot foresee this sample.
    """
    tags = sum(byte & 0x7F == _TEXT_TAG for byte in random.choices(data, k=_SAMPLED_BYTES))
    return tags * len(data) <= MAX_MESSAGES * _SAMPLED_BYTES


def _content_bytes(outline: Any, data: bytes) -> int:
    merged = outline.FromString(data)
    whole = _take_texts(merged) + merged.ByteSize()
    merged.DiscardUnknownFields()
    return int(whole - merged.ByteSize())


def _take_texts(merged: Any) -> int:
    """Removes them and gives their bytes, since `ByteSize` takes thrice the memory it measures."""
    size = 0
    for field, value in merged.ListFields():
        if field.message_type:
            size += _take_texts(value)
        elif field.is_repeated:
            for length, count in Counter(map(len, value)).items():
                # With a tag, and the length itself at seven bits a byte.
                size += count * (length + 2 + ((length | 1).bit_length() - 1) // 7)
            merged.ClearField(field.name)
    return size


@cache
def _outline(descriptor: Any, depth: int, lists_texts: bool) -> Any:
    """A message class that keeps plain fields as unknown ones, unless they are listed texts."""
    file, pool = FileDescriptorProto(name="outline"), descriptor_pool.DescriptorPool()

    @cache
    def declare(message: Any, level: int) -> str:
        declared = file.message_type.add(name=f"{message.name}{level}")
        for field in message.fields if level < depth or depth == _VALUE_DEPTH else ():
            place = {"name": field.name, "number": field.number}
            if field.message_type and level < depth:
                inner = declare(field.message_type, level + 1)
                declared.field.add(**place, type=Field.TYPE_MESSAGE, type_name=inner)
            elif field.message_type or field.is_repeated:
                # Lists of text, and what lies deeper, count with all their bytes.
                declared.field.add(**place, type=Field.TYPE_BYTES)
            elif lists_texts and field.name == "string_value":
                declared.field.add(**place, type=Field.TYPE_BYTES, label=Field.LABEL_REPEATED)
        return declared.name

    root = declare(descriptor, 0)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))
