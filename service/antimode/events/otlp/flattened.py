"""Lists that were flattened into attributes, such as `llm.input_messages.0.message.role`.

Which attribute holds what is worked out from the names alone, so that many spans can share it.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from antimode.events.otlp.dialects import first
from antimode.events.otlp.names import Names


class CallNames(NamedTuple):
    """The attributes that may hold each part of a tool call, the preferred one first."""

    name: Names
    arguments: Names


class MessageNames(NamedTuple):
    """The attribute that holds each part of a message, if any does."""

    role: str | None
    content: str | None
    parts: list[str | None]
    calls: list[CallNames]

    def read(self, attributes: dict[Any, Any], usual_role: str) -> dict[str, Any]:
        calls = [
            {"name": first(attributes, *name), "arguments": first(attributes, *arguments)}
            for name, arguments in self.calls
        ]
        said = attributes.get(self.content)
        return {
            "role": attributes.get(self.role, usual_role),
            "content": [*map(attributes.get, self.parts)] if said is None else said,
            "tool_calls": calls,
        }


def find_messages(names: Names, *prefixes: str) -> list[MessageNames]:
    """Those under the first prefix that has any."""
    for prefix in prefixes:
        if messages := _numbered({name: name for name in names}, prefix):
            return [*map(_message, messages)]
    return []


def find_passages(names: Names) -> list[str | None]:
    documents = _numbered({name: name for name in names}, "retrieval.documents.")
    return [document.get("document.content") for document in documents]


def _message(names: Mapping[str, str]) -> MessageNames:
    parts = [part.get("message_content.text") for part in _numbered(names, "contents.")]
    calls = [
        CallNames(_either(call, "name"), _either(call, "arguments"))
        for call in _numbered(names, "tool_calls.")
    ]
    return MessageNames(names.get("role"), names.get("content"), parts, calls)


def _either(call: Mapping[str, str], part: str) -> Names:
    return tuple(call[key] for key in (f"tool_call.function.{part}", part) if key in call)


def _numbered(names: Mapping[str, str], prefix: str) -> list[dict[str, str]]:
    """The items of `prefix0.key`, `prefix1.key` and so on, each with its whole names by key."""
    items: dict[str, dict[str, str]] = defaultdict(dict)
    for rest, name in names.items():
        if rest.startswith(prefix):
            index, _, key = rest.removeprefix(prefix).partition(".")
            if index.isdecimal():
                items[index.zfill(9)][key.removeprefix("message.")] = name
    return [items[index] for index in sorted(items)]
