"""Text and tool calls, from plain values or from the chat formats of the usual model APIs."""

import re
from typing import Any

import pydantic_core

from antimode.events.event import ToolCall, number_text
from antimode.events.values import BLANKS, Cell, numeral, plain, structure

_SURROGATE = re.compile("[\ud800-\udfff]")
_ANSWERING_ROLES = ("assistant", "model", "ai")
_ROLES = (*_ANSWERING_ROLES, "user", "human", "system", "developer", "tool", "function")
_TEXT_PARTS = ("text", "input_text", "output_text")
_CALL_PARTS = ("tool_use", "tool_call", "tool-call", "function_call")
_CALL_KEYS = frozenset({"functionCall", "function_call", "toolUse"})
_OTHER_PARTS = ("thinking", "reasoning")
_NAME_SEPARATOR = re.compile(r"[,;|\s]+")

Message = dict[str, Any]


def _text(value: Any) -> str | None:
    if not isinstance(value, str):
        value = plain(value)
    if value is None:
        return None
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", value)
        return str(value)
    if isinstance(value, int | float):
        return number_text(value).lower()
    try:
        return pydantic_core.to_json(value, fallback=str).decode()
    except ValueError:
        raise ValueError("cannot be written as JSON text") from None


def _is_message(item: Any) -> bool:
    return (
        isinstance(item, dict)
        and item.get("role") in _ROLES
        and ("content" in item or "parts" in item or "tool_calls" in item)
    )


def _is_part(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    kind = item.get("type")
    return kind in _CALL_PARTS or kind in _OTHER_PARTS or (kind in _TEXT_PARTS and "text" in item)


def _messages(value: Any) -> list[Message]:
    """The messages of a chat, a request or a completion. Any other value has none."""
    match value := plain(value):
        case [{"object": "response"} as only]:
            value = only
    if isinstance(value, dict):
        match value:
            case {"choices": [{"message": message}, *_]} | {
                "candidates": [{"content": message}, *_]
            }:
                value = [message]
            case {"messages": list(items)} | {"object": "response", "output": list(items)}:
                value = items
            case _:
                value = [value]
    if not isinstance(value, list):
        return []
    return [
        item if _is_message(item) else {"role": "assistant", "content": [item]}
        for item in value
        if _is_message(item) or _is_part(item)
    ]


def _parts(message: Message) -> list[Any]:
    content = message.get("content") or message.get("parts") or []
    return content if isinstance(content, list) else [content]


def _part_text(part: Any) -> str | None:
    if not isinstance(part, dict):
        return _text(part)
    if part.get("type", "text") not in _TEXT_PARTS or part.get("thought"):
        return None
    return _text(part.get("text", part.get("content")))


def _said(message: Message) -> str:
    return "\n".join(filter(None, map(_part_text, _parts(message))))


def read_input(value: Any) -> str | None:
    """One message gives its text, and several give a line each, as `role: text`."""
    if type(value) is str and value.isascii():
        return value or None
    messages = _messages(value)
    if len(messages) > 1:
        return "\n".join(f"{message['role']}: {_said(message)}" for message in messages)
    return (_said(messages[0]) if messages else _text(value)) or None


def read_output(value: Any) -> str | None:
    """A chat gives the last thing that the model said. An empty string is an answer."""
    if type(value) is str and value.isascii():
        return value
    if not (messages := _messages(value)):
        return _text(value)
    for message in reversed(messages):
        if message["role"] in ("user", "human"):
            break
        if message["role"] in _ANSWERING_ROLES and (said := _said(message)):
            return said
    return "" if messages[-1]["role"] in _ANSWERING_ROLES else None


def last_said(value: Any, *roles: str) -> str | None:
    """The last text from one of these roles in a chat."""
    said = (_said(message) for message in reversed(_messages(value)) if message["role"] in roles)
    return next(filter(None, said), None)


def is_chat(value: Any) -> bool:
    return bool(_messages(value))


def has_blank_text(value: Any) -> bool:
    """Whether the last message shows that nothing was said, and does not just leave it out."""
    last = _messages(value)[-1]
    texts = [p.get("text", p.get("content")) if isinstance(p, dict) else p for p in _parts(last)]
    return (
        any(isinstance(text, str) for text in (last.get("content"), *texts))
        or last.get("parts") == []
    )


def read_reference(value: Any) -> str | None:
    text = value if type(value) is str and value.isascii() else read_output(value)
    return text if text and not text.isspace() else None


def read_context(value: Any) -> list[str] | None:
    items = plain(value)
    if not isinstance(items, list):
        text = _passage(value)
        return [text] if text else None
    return [text for text in map(_passage, items) if text]


def _passage(item: Any) -> str | None:
    match item:
        case {"text": str(text)} | {"page_content": str(text)} | {"content": str(text)}:
            return _text(text)
    return _text(item)


def is_count(value: Any) -> bool:
    """Many logs keep only the number of calls under `tool_calls`."""
    if isinstance(value, str):
        return numeral(value.strip(), ".") is not None
    return type(value) is not list and isinstance(plain(value), int | float)


def read_tool_calls(value: Any) -> list[ToolCall] | None:
    """From calls, from names, or from names joined by commas."""
    if type(value) is not list:
        if is_count(value):
            return None
        value = structure(value)
    if value is None:
        return None
    if isinstance(value, str):
        value = [] if value.strip().lower() in BLANKS else _NAME_SEPARATOR.split(value)
    return [_call(item) for item in (value if isinstance(value, list) else [value]) if item]


def _call(item: Any) -> ToolCall:
    # The usual shape, for which the patterns below would take longer than all other fields.
    usual = type(item) is dict and len(item) == 2 and "arguments" in item
    if usual and type(name := item.get("name")) is str and name.isascii():
        return ToolCall(name.strip(), item["arguments"])
    match item:
        case str(name):
            return ToolCall(_text(name.strip()) or "")
        case dict():
            inner = (item.get(key) for key in ("function", *_CALL_KEYS))
            item = next((call for call in inner if isinstance(call, dict) and "name" in call), item)
    match item:
        case (
            {"name": str(name)}
            | {"function": str(name)}
            | {"tool": str(name)}
            | {"toolName": str(name)}
        ):
            arguments = item.get("arguments", item.get("args", item.get("input")))
            return ToolCall(_text(name.strip()) or "", arguments)
    # Refusing the event here would hide a forbidden call beside this one.
    return ToolCall("")


def calls_in_output(value: Any) -> list[ToolCall] | None:
    """The tool calls inside an output that was logged as chat messages."""
    if isinstance(value, str) and not isinstance(value, Cell):
        return None
    calls: list[ToolCall] = []
    for message in _messages(value):
        calls += read_tool_calls(message.get("tool_calls") or message.get("function_call")) or ()
        calls += (
            _call(part)
            for part in _parts(message)
            if isinstance(part, dict)
            and (part.get("type") in _CALL_PARTS or any(map(part.get, _CALL_KEYS)))
        )
    return calls or None
