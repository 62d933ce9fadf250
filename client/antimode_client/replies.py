"""Providers' replies, whole or streamed, as parsed JSON or as an SDK's objects.

The service links to this file, so it imports nothing but the standard library.
"""

import json
from collections.abc import Callable
from typing import Any

from .shapes import (
    CALL_KEYS,
    ONLY_TEXT,
    TEXT_PARTS,
    Shape,
    first,
    get,
    is_call,
    is_opaque,
    is_reply,
    items,
    read_call,
    shape_of,
    unwrapped,
)
from .tokens import Usage

__all__ = ["Reply", "get", "is_opaque", "is_reply", "items", "read_call"]

Fields = dict[str, Any]
_ANTHROPIC_ENDS = ("message_delta", "message_stop")
_PLAIN_KEYS = frozenset({"role", "content"})


def _no_text(piece: Any) -> None:
    pass


class Reply:
    """One reply of a model, built up from the whole of it or from the chunks of its stream."""

    def __init__(self, is_answer: bool = True) -> None:
        self.is_answer = is_answer
        """Otherwise it adds to the cost, and shows nothing of the answer or its tools."""
        self.texts: list[str] = []
        """Empty if the reply has no text at all, not even a blank one."""
        self.calls: list[Fields] = []
        self.id: str | None = None
        self.model: str | None = None
        self.failed = False
        self.ended = False
        """Its stream has said that nothing more will come."""
        self.usage = Usage()
        self._by_index: dict[Any, tuple[Any, Fields]] = {}
        self._by_id: dict[Any, Fields] = {}
        self._finished_calls = 0
        self.only_text: Callable[[Any], Any] = _no_text
        """The text of a further chunk that holds nothing else, far more quickly than `add`."""

    @classmethod
    def metered(cls, value: Any) -> "Reply | None":
        """A reply that is no answer but is paid for, as embeddings are."""
        reply, model = cls(is_answer=False), get(value, "model")
        usage = reply.usage
        if isinstance(model, str):
            reply.model = model
            counts = get(value, "usage") or {"prompt_eval_count": get(value, "prompt_eval_count")}
            usage.add(counts)
        if not usage:
            # Without a model and counts it is still a call, whose cost is unknown.
            vectors = [get(item, "embedding") for item in items(get(value, "data"))[:1]]
            return reply if any(vectors) or first(value, "embeddings", "embedding") else None
        if "total" in usage and not usage.keys() & {"input", "prompt", "output"}:
            usage["input"] = usage["total"]
        usage.setdefault("output", 0)
        return reply

    def add(self, piece: Any) -> bool:
        """False if the piece has no shape that is known here."""
        piece = unwrapped(piece)
        if (shape := shape_of(piece)) is None:
            return False
        if isinstance(model := first(piece, "model", "modelVersion", "model_version"), str):
            self.model = model or self.model
        if isinstance(own_id := first(piece, "id", "responseId", "response_id"), str):
            self.id = self.id or own_id or None
        self.failed |= shape is Shape.ERROR or bool(get(piece, "error"))
        if usage := first(piece, "usage", "usageMetadata", "usage_metadata"):
            # Each of LangChain's chunks counts only its own tokens.
            self.usage.add(usage, summed=shape is Shape.LANGCHAIN)
        if read := _READERS.get(shape):
            read(self, piece)
        if self.texts and not isinstance(piece, dict):
            self.only_text = ONLY_TEXT.get(shape, _no_text)
        return True

    @property
    def fields(self) -> Fields:
        """As an event's. A failure with nothing to show has no answer, so it passes no gate."""
        fields, text = self.usage.fields(self.model), "".join(self.texts)
        if text or self.calls or not self.failed:
            fields |= {"output": text, "tool_calls": self.calls}
        if self.model:
            fields["model"] = self.model
        if self.failed:
            fields["error"] = True
        return fields

    @property
    def is_empty(self) -> bool:
        return not (self.texts or self.calls or self.usage or self.failed)

    def make_free(self) -> None:
        """It comes from a cache, with the id and the counts of a call that was paid for before."""
        self.id, self.usage = None, Usage(input=0, output=0, cost=0)

    def is_same_as(self, other: "Reply") -> bool:
        """An SDK may replace the id, and a stream may have been read only in part."""
        if not (self.is_answer and other.is_answer):
            bills = [(r.is_answer, r.model, r.usage.tokens) for r in (self, other)]
            return bills[0] == bills[1]
        ours, theirs = ([call["name"] for call in reply.calls] for reply in (self, other))
        if ours != theirs[: len(ours)]:
            return False
        if self.id and self.id == other.id:
            return True
        counts = {reply.usage.tokens.get("input_tokens") for reply in (self, other)} - {None}
        if self.id and other.id and len(counts) > 1:
            return False
        text = "".join(self.texts)
        return "".join(other.texts).startswith(text) and bool(text or ours == theirs)

    def repeats(self, others: list["Reply"]) -> bool:
        """It is one of them, or passes several on in one stream, as LangGraph does for a loop."""
        if any(map(self.is_same_as, others)):
            return True
        names = {call["name"] for other in others for call in other.calls}
        said = "".join(text for other in others for text in other.texts)
        return (
            len(others) > 1
            and all(call["name"] in names for call in self.calls)
            and all(text in said for text in self.texts)
        )

    def add_message(self, message: Any, streamed: bool = False) -> None:
        # Most messages and deltas are only text.
        is_plain = type(message) is dict and message.keys() <= _PLAIN_KEYS
        if is_plain and type(text := message.get("content")) is str:
            self.texts.append(text)
            return
        listed = [*items(get(message, "tool_calls")), *items(get(message, "invalid_tool_calls"))]
        if fragments := items(get(message, "tool_call_chunks")):
            listed, streamed = fragments, True
        # Snowflake sends a blank one with every plain answer.
        if first(old_call := get(message, "function_call"), "name", "arguments"):
            listed = listed or [old_call]
        content = first(message, "content", "parts", "refusal")
        if content is None and (content := get(message, "audio", "transcript")) is None:
            content = "" if get(message, "parts") == [] else get(message, "content")
        # LangChain lists a call again that is already among the parts.
        repeated = [own_id for call in listed if (own_id := get(call, "id"))]
        for part in items(content):
            if not (repeated and first(part, "call_id", "id") in repeated):
                self._add_part(part)
        for place, call in enumerate(listed):
            if streamed:
                index = get(call, "index")
                self._add_fragment(place if index is None else index, call)
            else:
                self.calls.append(read_call(call))

    def _say(self, text: Any) -> None:
        if isinstance(text, str):
            self.texts.append(text)
        elif isinstance(text, int | float | dict | list):
            self.texts.append(json.dumps(text, separators=(",", ":"), ensure_ascii=False))

    def _add_part(self, part: Any) -> None:
        if isinstance(part, str | int | float):
            self._say(part)
        elif (kind := get(part, "type") or "text") == "message":
            self.add_message(part)
        elif is_call(kind) or first(part, *CALL_KEYS):
            self.calls.append(read_call(part))
        elif code := first(part, "executableCode", "executable_code"):
            self.calls.append({"name": "code_execution", "arguments": get(code, "code")})
        elif cited := get(part, "citationsContent"):
            self.add_message(cited)
        else:
            texts = (get(part, name) for name in ("text", "content", "refusal"))
            text = next((text for text in texts if text is not None), None)
            if kind in TEXT_PARTS and not get(part, "thought"):
                self._say(text)
            elif isinstance(text, str):
                self._say("")

    def _add_fragment(self, index: Any, fragment: Any) -> None:
        """Gemini repeats or omits the index of parallel calls, so a new id or name starts one."""
        read, own_id = read_call(fragment), get(fragment, "id")
        name, more = read["name"], read["arguments"]
        if not (name or more or own_id):
            return
        open_id, call = self._by_index.get(str(index), (None, None))
        if call is None or (
            name and call["name"] and (name != call["name"] or (own_id and own_id != open_id))
        ):
            self.calls.append(read)
            self._by_index[str(index)], self._by_id[str(own_id)] = (own_id, read), read
            return
        if own_id and not name:
            call = self._by_id.get(str(own_id), call)
        call["name"], begun = name or call["name"], call["arguments"]
        if more:
            both_text = isinstance(begun, str) and isinstance(more, str)
            call["arguments"] = begun + more if both_text else more

    def _add_chat(self, piece: Any) -> None:
        if usage := get(piece, "x_groq", "usage"):
            self.usage.add(usage)
        for choice in _first_of(get(piece, "choices")):
            self.failed |= get(choice, "finish_reason") == "error" or bool(get(choice, "error"))
            self.ended = bool(get(choice, "finish_reason"))
            # Perplexity's chunks have the message so far beside their delta.
            if delta := get(choice, "delta"):
                self.add_message(delta, streamed=True)
            elif message := get(choice, "message"):
                self.add_message(message)
            else:
                self._say(get(choice, "text"))

    def _add_response(self, piece: Any) -> None:
        self.failed |= get(piece, "status") == "failed"
        if output := items(get(piece, "output")):
            # It comes again whole at the end of its stream.
            del self.texts[:], self.calls[self._finished_calls :]
            for item in output:
                self._add_part(item)
            self._finished_calls = len(self.calls)

    def _add_response_event(self, piece: Any) -> None:
        self.ended, item = get(piece, "type") == "response.completed", get(piece, "item")
        match get(piece, "type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._say(get(piece, "delta"))
            case "response.output_item.added" if is_call(get(item, "type")):
                self.calls.append(call := read_call(item))
                self._by_index[str(get(piece, "output_index"))] = None, call
            case "response.output_item.done" if is_call(get(item, "type")):
                _, begun = self._by_index.pop(str(get(piece, "output_index")), (None, None))
                if begun is None:
                    self.calls.append(read_call(item))
                else:
                    begun |= read_call(item)
            case _:
                self.add(get(piece, "response"))

    def _add_anthropic_event(self, piece: Any) -> None:
        index, self.ended = get(piece, "index"), get(piece, "type") in _ANTHROPIC_ENDS
        match get(piece, "type"):
            case "message_start":
                self.add(get(piece, "message"))
            case "content_block_start":
                self._by_index.pop(str(index), None)
                if is_call(get(block := get(piece, "content_block"), "type")):
                    self._add_fragment(index, block)
                else:
                    self._add_part(block)
            case "content_block_delta":
                self._say(get(piece, "delta", "text"))
                self._add_fragment(index, {"arguments": get(piece, "delta", "partial_json")})

    def _add_gemini(self, piece: Any) -> None:
        for candidate in _first_of(get(piece, "candidates")):
            self.add_message(get(candidate, "content"))

    def _add_converse(self, piece: Any) -> None:
        self.add_message(get(piece, "output", "message"))
        self.usage.add(get(piece, "metadata", "usage"))
        if event := first(piece, "contentBlockStart", "contentBlockDelta"):
            block = first(event, "start", "delta")
            self._say(get(block, "text"))
            self._add_fragment(get(event, "contentBlockIndex"), get(block, "toolUse"))

    def _add_single_message(self, piece: Any) -> None:
        self.failed |= get(piece, "finish_reason") == "ERROR"
        self.add_message(get(piece, "message"))
        self._say(get(piece, "response"))
        self.usage.add({name: get(piece, name) for name in ("prompt_eval_count", "eval_count")})

    def _add_langchain(self, piece: Any) -> None:
        about = get(piece, "response_metadata")
        if isinstance(model := first(about, "model_name", "model"), str):
            self.model = model
        if isinstance(own_id := get(about, "id"), str):
            self.id = own_id
        elif self.id and self.id.startswith(("run-", "lc_")):
            self.id = None  # LangChain made it up.
        self.failed |= get(about, "finish_reason") == "error"
        if usage := get(about, "token_usage"):
            # The provider's own, which has a gateway's bill and the reasoning in its total.
            self.usage.add(usage)
        self.add_message(piece)
        self._say(get(piece, "additional_kwargs", "refusal"))

    def _add_generations(self, piece: Any) -> None:
        generation = items(items(get(piece, "generations"))[0])[0]
        if not self.add(get(generation, "message")):
            self._say(get(generation, "text"))


def _first_of(alternatives: Any) -> list[Any]:
    """Of several answers to one request, the first is the one that is scored."""
    return [one for one in items(alternatives) if not get(one, "index")][:1]


_READERS: dict[Shape, Callable[[Reply, Any], None]] = {
    Shape.CHAT: Reply._add_chat,
    Shape.RESPONSE: Reply._add_response,
    Shape.RESPONSE_EVENT: Reply._add_response_event,
    Shape.ANTHROPIC: Reply.add_message,
    Shape.ANTHROPIC_EVENT: Reply._add_anthropic_event,
    Shape.GEMINI: Reply._add_gemini,
    Shape.CONVERSE: Reply._add_converse,
    Shape.SINGLE_MESSAGE: Reply._add_single_message,
    Shape.LANGCHAIN: Reply._add_langchain,
    Shape.GENERATIONS: Reply._add_generations,
    Shape.MESSAGE: Reply.add_message,
}
