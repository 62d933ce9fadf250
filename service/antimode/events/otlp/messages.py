"""A quick reader of chats that keep to the GenAI conventions' JSON schema.

It takes only what it knows in full. Anything else goes to the tolerant reader in `content.py`, and
a property test shows that the two agree.
"""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from antimode.events import content
from antimode.events.decode import decode_record
from antimode.events.otlp.dialects import parsed
from antimode.events.replies import Reply


class _Part(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pass


class _Text(_Part, tag="text"):
    content: str


class _ToolCall(_Part, tag="tool_call"):
    name: str
    id: str | None = None
    arguments: msgspec.Raw = msgspec.Raw(b"null")


class _ToolResult(_Part, tag="tool_call_response"):
    name: str | None = None
    id: str | None = None
    response: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()


class _Message(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    parts: list[_Text | _ToolCall | _ToolResult]
    name: str | None = None
    finish_reason: str | None = None


_decode = msgspec.json.Decoder(list[_Message]).decode


def read_messages(attribute: Any) -> Any:
    """A `content.Chat`, or else the attribute's value, with JSON decoded."""
    if type(attribute) is str:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return content.Chat(map(_turn, _decode(attribute)))
    return content.as_chat(parsed(attribute))


def read_prompt(attribute: Any) -> str | None:
    """As `content.read_input` would, with nothing made for each turn. None if it cannot."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        if type(attribute) is str and (chat := _decode(attribute)):
            if len(chat) == 1:
                return _text_of(chat[0]) or None
            return "\n".join([f"{message.role}: {_text_of(message)}" for message in chat])
    return None


def _text_of(message: _Message) -> str:
    if len(parts := message.parts) == 1 and type(part := parts[0]) is _Text:
        return part.content
    return content.text_of(_turn(message))


def _turn(message: _Message) -> content.Turn:
    said = Reply()
    for part in message.parts or [_Text("")]:
        if type(part) is _Text:
            said.texts.append(part.content)
        elif type(part) is _ToolCall:
            arguments = decode_record(bytes(part.arguments))
            said.calls.append({"name": part.name, "arguments": arguments})
    return content.Turn(message.role, said)
