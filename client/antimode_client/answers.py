"""What an answering function is given, and how what it returns becomes an event's fields.

`antimode run` links to this file, so it imports nothing but the standard library.
"""

import dataclasses
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import date
from typing import Any

Fields = dict[str, Any]
_CACHE_READ, _CACHE_WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"
_STREAM_EVENTS = ("response.", "message_", "content_block_", "ping")


@dataclasses.dataclass(frozen=True)
class Call:
    variant: str
    input: Any = None
    shadow: bool = False
    """Nobody will see this answer, so it must have no side effects."""
    unit: str | None = None
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What else is known of the request, such as `context` and `attributes`."""


class Answer:
    """Built up from text, a dict of event fields, a model's response, or a stream of these."""

    def __init__(self, returned: Any) -> None:
        self._given: Fields = {}
        self._read: Fields = {}
        self._text: list[str] | None = None
        self._calls: dict[int, Fields] = {}
        self._usage: Fields = {}
        if isinstance(returned, Mapping) and not _is_from_model(returned):
            self._given = dict(returned)
            returned = self._given.pop("output", None)
        self.stream: Any = returned if isinstance(returned, Iterator | AsyncIterator) else None
        """If the answer is streamed. Give each of its pieces to `add`."""
        if _is_from_model(returned):
            self.add(returned)
        elif self.stream is None:
            self._read["output"] = returned

    def add(self, piece: Any) -> None:
        if isinstance(piece, str):
            self._say(piece)
        elif isinstance(piece, bytes):
            self._say(piece.decode(errors="replace"))
        elif _is_chunk(piece) or _is_from_model(piece):
            self._say("")
            self._read.setdefault("tool_calls", [])
            self._add_from_model(piece)
        elif isinstance(piece, Mapping):
            self._given |= {name: value for name, value in piece.items() if name != "output"}
            self.add(piece.get("output"))

    @property
    def fields(self) -> Fields:
        fields = self._read | self._tokens()
        if self._text is not None:
            fields["output"] = "".join(self._text)
        if self._calls:
            fields["tool_calls"] = list(self._calls.values())
        return fields | self._given

    def _say(self, text: object) -> None:
        if isinstance(text, str):
            self._text = self._text or []
            self._text.append(text)

    def _add_from_model(self, piece: Any) -> None:
        if model := _get(piece, "model"):
            self._read["model"] = model
        self._add_usage(_get(piece, "usage"))
        for choice in _get(piece, "choices") or ():
            if not _get(choice, "index"):
                self._add_chat(_get(choice, "message") or _get(choice, "delta"))
        match _get(piece, "type") or _get(piece, "object"):
            case "response":
                # It comes again whole at the end of its stream.
                self._text, self._calls = [], {}
                self._add_blocks(_get(piece, "output"))
                if _get(piece, "error"):
                    self._read["error"] = True
            case "response.completed" | "response.incomplete" | "response.failed":
                self._add_from_model(_get(piece, "response"))
            case "response.output_text.delta":
                self._say(_get(piece, "delta"))
            case "message":
                self._add_blocks(_get(piece, "content"))
            case "message_start":
                self._add_from_model(_get(piece, "message"))
            case "content_block_start":
                if _get(block := _get(piece, "content_block"), "type") == "tool_use":
                    self._add_call(_get(piece, "index"), _get(block, "name"), None)
            case "content_block_delta":
                self._say(_get(piece, "delta", "text"))
                if (index := _get(piece, "index")) in self._calls:
                    self._add_call(index, None, _get(piece, "delta", "partial_json"))

    def _add_chat(self, message: Any) -> None:
        self._say(_get(message, "content") or _get(message, "refusal"))
        for place, call in enumerate(_get(message, "tool_calls") or ()):
            index, tool = _get(call, "index"), _get(call, "function") or _get(call, "custom")
            arguments = _get(tool, "arguments") or _get(tool, "input")
            self._add_call(place if index is None else index, _get(tool, "name"), arguments)

    def _add_blocks(self, blocks: Any) -> None:
        for block in blocks or ():
            match _get(block, "type"):
                case "text" | "output_text" | "refusal":
                    self._say(_get(block, "text") or _get(block, "refusal"))
                case "message":
                    self._add_blocks(_get(block, "content"))
                case "tool_use" | "function_call" | "custom_tool_call" | "mcp_call":
                    arguments = _get(block, "arguments") or _get(block, "input")
                    self._add_call(len(self._calls), _get(block, "name"), arguments)

    def _add_call(self, index: int, name: str | None, arguments: Any) -> None:
        call = self._calls.setdefault(index, {"name": "", "arguments": None})
        call["name"] = name or call["name"]
        if arguments:
            call["arguments"] = call["arguments"] + arguments if call["arguments"] else arguments

    def _add_usage(self, usage: Any) -> None:
        if usage is None:
            return
        for name, *path in (
            ("input_tokens", "input_tokens"),
            ("input_tokens", "prompt_tokens"),
            ("output_tokens", "output_tokens"),
            ("output_tokens", "completion_tokens"),
            ("cached_tokens", "input_tokens_details", "cached_tokens"),
            ("cached_tokens", "prompt_tokens_details", "cached_tokens"),
            (_CACHE_READ, _CACHE_READ),
            (_CACHE_WRITE, _CACHE_WRITE),
        ):
            if isinstance(count := _get(usage, *path), int):
                self._usage[name] = count

    def _tokens(self) -> Fields:
        tokens = dict(self._usage)
        read, written = tokens.pop(_CACHE_READ, 0), tokens.pop(_CACHE_WRITE, 0)
        # Anthropic leaves the cache's tokens out of its input's. Gateways that give both do not.
        if (read or written) and "input_tokens" in tokens and "cached_tokens" not in tokens:
            tokens["input_tokens"] += read + written
            tokens["cached_tokens"] = read
        if written:
            call = {"model": self._read.get("model"), "cache_write_tokens": written}
            tokens["model_calls"] = [call | tokens]
        return tokens


def merged(request: Fields, outcome: Fields) -> Fields:
    event = request | outcome
    for group in ("attributes", "scores"):
        if isinstance(request.get(group), dict) and isinstance(outcome.get(group), dict):
            event[group] = request[group] | outcome[group]
    return event


def _get(value: Any, *path: str) -> Any:
    """SDKs give objects, and plain HTTP gives dicts of the same shape."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    return value


def _is_from_model(value: Any) -> bool:
    """Whether it is a whole response."""
    if value is None or isinstance(value, str):
        return False
    choices = _get(value, "choices")
    return (
        (isinstance(choices, list) and any(_get(choice, "message") for choice in choices))
        or _get(value, "object") == "response"
        or (_get(value, "type") == "message" and isinstance(_get(value, "content"), list))
    )


def _is_chunk(value: Any) -> bool:
    streamed = str(_get(value, "type")).startswith(_STREAM_EVENTS)
    return streamed or isinstance(_get(value, "choices"), list)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return value.isoformat() if isinstance(value, date) else str(value)


to_json = json.JSONEncoder(separators=(",", ":"), default=_plain, skipkeys=True).encode
