"""Quick readers of chats that keep to the GenAI conventions' JSON schema, or were flattened.

They take only what they know in full. Anything else goes to the tolerant reader in `content.py`,
and property tests show that they agree with it.
"""

from typing import Any, Literal, get_args

import msgspec

from antimode.events import content
from antimode.events.decode import decode_record
from antimode.events.otlp.dialects import parsed
from antimode.events.replies import Reply

_Role = Literal["system", "developer", "user", "assistant", "tool"]
_ROLES = get_args(_Role)
_UNREADABLE = ValueError, RecursionError, msgspec.DecodeError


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
    role: _Role
    parts: list[_Text | _ToolCall | _ToolResult]
    name: str | None = None
    finish_reason: str | None = None


_decode = msgspec.json.Decoder(list[_Message]).decode


def read_messages(attribute: Any) -> Any:
    """A `content.Chat`, or else the attribute's value, with JSON decoded."""
    if attribute is None:
        return None
    try:
        if type(attribute) is str:
            return content.Chat(map(_turn, _decode(attribute)))
    except _UNREADABLE:
        pass
    return content.as_chat(parsed(attribute))


def read_prompt(attribute: Any) -> str | None:
    """As `content.read_input` would, with nothing made for each turn. None if it cannot."""
    if type(attribute) is not str:
        return None
    try:
        if len(chat := _decode(attribute)) == 1:
            return _text_of(chat[0]) or None
        return "\n".join([f"{message.role}: {_text_of(message)}" for message in chat]) or None
    except _UNREADABLE:
        return None


def read_flattened(messages: list[dict[str, Any]]) -> Any:
    """As `content.as_chat` would, for messages that `flattened.py` has put together again."""
    chat = content.Chat()
    for message in messages:
        role, text, said = message["role"], message["content"], Reply()
        said.texts, said.calls = [text] if text != [] else [], message["tool_calls"]
        kinds = {*map(type, said.texts), *[type(call["name"]) for call in said.calls]}
        if role not in _ROLES or kinds - {str}:
            return content.as_chat(messages)
        chat.append(content.Turn(role, said))
    return chat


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
