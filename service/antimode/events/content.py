"""An event's text and tool calls, from plain values, chats and models' replies."""

import re
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pydantic_core

from antimode.events.event import ToolCall, number_text
from antimode.events.replies import Reply
from antimode.events.shapes import (
    Shape,
    get,
    is_langchains,
    is_opaque,
    is_part,
    is_reply,
    read_call,
    shape_of,
    unwrapped,
)
from antimode.events.values import BLANKS, numeral, plain, structure

_SURROGATE = re.compile("[\ud800-\udfff]")
_ANSWERING_ROLES = ("assistant", "model", "ai")
_ROLES = (*_ANSWERING_ROLES, "user", "human", "system", "developer", "tool", "function")
_LANGCHAIN_ROLES = ("human", "ai", "system", "tool")
_NAME_SEPARATOR = re.compile(r"[,;|\s]+")
_REPLY_KEY = re.compile(r'"(?:choices|candidates|role|object|done|error)"')
"""Spares decoding most answers that are JSON themselves."""


class Turn(NamedTuple):
    role: str
    said: Reply


class Chat(list[Turn]):
    """Turns that have been read already. Any function here takes them in place of their source."""


class Output(NamedTuple):
    text: str | None
    calls: list[ToolCall] | None = None
    reply: Reply | None = None
    """If the output was one whole reply, whose usage is then the request's."""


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


def _role(item: Any, in_a_chat: bool = False) -> str | None:
    """None for what is not a message. LangChain gives the role as the `type`."""
    role, kind = get(item, "role"), get(item, "type")
    if role is None and kind in _LANGCHAIN_ROLES and (in_a_chat or is_langchains(item)):
        role = kind
    if role not in _ROLES:
        return None
    has = item.__contains__ if isinstance(item, dict) else partial(hasattr, item)
    return role if any(map(has, ("content", "parts", "tool_calls"))) else None


def _turns(value: Any) -> list[Turn]:
    """Those of a chat, a request, a reply or a stream's chunks. Any other value has none."""
    if type(value) is Chat:
        return value
    value, reply = plain(value), Reply()
    if isinstance(value, str | int | float | None):
        return []
    if isinstance(value, list):
        if value and not _role(unwrapped(value[0])) and is_reply(value[0]):
            for chunk in value:
                reply.add(chunk)
            return [Turn("assistant", reply)]
    elif (not _role(value) or is_reply(value)) and reply.add(value):
        return [Turn("assistant", reply)]
    else:
        value = chat if isinstance(chat := get(value, "messages"), list) else [value]
    turns: list[Turn] = []
    in_a_chat = len(value) > 1 and any(get(item, "type") in ("human", "ai") for item in value)
    for item in map(unwrapped, value):
        if role := _role(item, in_a_chat):
            turns.append(Turn(role, Reply()))
            turns[-1].said.add_message(_with_listed_calls(item))
        elif is_part(item):
            # Parts that follow each other are one message.
            if not turns or turns[-1].said is not reply:
                turns.append(Turn("assistant", reply := Reply()))
            reply.add_message({"content": [item]})
    return turns


def _with_listed_calls(message: Any) -> Any:
    """A log may hold a message's calls as JSON text, as names or as a count."""
    if not isinstance(message, dict) or isinstance(message.get("tool_calls"), list | None):
        return message
    calls = read_tool_calls(message["tool_calls"]) or ()
    return message | {"tool_calls": [{"name": c.name, "arguments": c.arguments} for c in calls]}


def text_of(turn: Turn) -> str:
    """A model's parts may break in the middle of a sentence, as at a citation."""
    gap = "" if turn.role in _ANSWERING_ROLES else "\n"
    return _text(gap.join(filter(None, turn.said.texts))) or ""


def _plain_lines(chat: list[Any]) -> list[str] | None:
    """None unless each message is just a role and a text. Long chats mostly are."""
    lines = []
    for item in chat:
        if type(item) is not dict or len(item) != 2:
            return None
        role, text = item.get("role"), item.get("content")
        if role not in _ROLES or type(text) is not str:
            return None
        lines.append(f"{role}: {text}")
    return lines


def read_input(value: Any) -> str | None:
    """One message gives its text, and several give a line each, as `role: text`."""
    if type(value) is str:
        return (value if value.isascii() else _text(value)) or None
    if type(value) is list and len(value) > 1 and (lines := _plain_lines(value)):
        return _text("\n".join(lines))
    turns = _turns(value)
    if len(turns) > 1:
        return "\n".join(f"{turn.role}: {text_of(turn)}" for turn in turns)
    return (text_of(turns[0]) if turns else _text(value)) or None


def read_answer(value: Any) -> str | Output:
    """All that a logged output holds. Plain text, which most are, is returned as it is."""
    if type(value) is str:
        if value[:1] == "{" and _REPLY_KEY.search(value):
            # Gateways log a reply as JSON text.
            with suppress(ValueError):
                decoded = structure(value)
                if is_reply(decoded) or shape_of(decoded) is Shape.ERROR:
                    return whole_output(decoded)
        return value if value.isascii() else _text(value) or ""
    return whole_output(value)


def whole_output(value: Any) -> Output:
    if not (turns := _turns(value)):
        return Output(None if is_opaque(plain(value)) else _text(value))
    calls = [_call(call) for turn in turns for call in turn.said.calls] or None
    reply = turns[0].said if len(turns) == 1 else None
    for turn in reversed(turns):
        if turn.role in ("user", "human"):
            break
        if turn.role in _ANSWERING_ROLES and (said := text_of(turn)):
            return Output(said, calls, reply)
    answered = turns[-1].role in _ANSWERING_ROLES and "output" in turns[-1].said.fields
    return Output("" if answered else None, calls, reply)


def read_output(value: Any) -> str | None:
    """A chat gives the last thing that the model said. An empty string is an answer."""
    return _text(value) if type(value) is str else whole_output(value).text


def last_said(value: Any, *roles: str) -> str | None:
    """The last text from one of these roles in a chat."""
    said = (text_of(turn) for turn in reversed(_turns(value)) if turn.role in roles)
    return next(filter(None, said), None)


def as_chat(value: Any) -> Any:
    """So that a chat is read only once. Any other value is returned as it is."""
    return Chat(_turns(value)) or value


def is_chat(value: Any) -> bool:
    return bool(_turns(value))


def has_blank_text(value: Any) -> bool:
    """Whether the last message shows that nothing was said, and does not just leave it out."""
    return bool(_turns(value)[-1].said.texts)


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
    return isinstance(plain(value), int | float)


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
    # The usual shape, for which `read_call` would take longer than all other fields.
    usual = type(item) is dict and len(item) == 2 and "arguments" in item
    if usual and type(name := item.get("name")) is str and name.isascii():
        return ToolCall(name.strip(), item["arguments"])
    # One with no name is kept, as refusing the event would hide a forbidden call beside it.
    call = read_call(item)
    return ToolCall(_text(call["name"].strip()) or "", call["arguments"])
