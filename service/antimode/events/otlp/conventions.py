"""What one span says, whichever convention wrote it: GenAI, its older forms, or OpenInference."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from antimode.events import content
from antimode.events.event import ToolCall
from antimode.events.otlp.dialects import as_object, first, parsed, translated
from antimode.events.otlp.piece import FLAG_EVENTS, Piece

OWN = "antimode."
"""An attribute with this prefix sets the event field of the rest of its name."""
RESPONSE_ID = "gen_ai.response.id"
TEXT_PREFIXES = (
    *("gen_ai.input.", "gen_ai.output.", "gen_ai.prompt.", "gen_ai.completion."),
    *("llm.input_messages.", "llm.output_messages.", "input.", "output.", "retrieval."),
)

_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "embedding.model_name")
_USAGE = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
}
_KIND = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type")
_SIGNS = (
    *_MODEL,
    *_USAGE["input_tokens"],
    *("gen_ai.output.messages", "output.value", f"{OWN}output"),
)
_MESSAGES = (
    *("gen_ai.input.messages", "gen_ai.prompt", "gen_ai.completion"),
    *("llm.input_messages.", "llm.output_messages."),
)
_REDACTED = ("__REDACTED__", "<elided>", "redacted-by-litellm", "[REDACTED]", "<redacted>")
_OUTPUT_TOOLS = ("final_result", "final_answer", "set_model_response")
"""Frameworks ask for a structured answer as the arguments of a tool whose name begins so."""
_TOOLS = ("execute_tool", "tool")
_HELPERS = (
    *_TOOLS,
    *("embeddings", "embedding", "retrieval", "retriever", "reranker"),
    *("guardrail", "evaluator", "prompt", "create_agent"),
)
_MODEL_CALLS = ("chat", "text_completion", "generate_content", "llm", "embeddings", "embedding")
_FLAG_VARIANT = ("feature_flag.result.variant", "feature_flag.variant")
_DETAILS = "gen_ai.client.inference.operation.details"
_OLD_MESSAGES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def kind_of(attributes: dict[str, Any]) -> str | None:
    """None for a span that is not about a model at all."""
    if kind := first(attributes, *_KIND):
        return str(kind).lower()
    if first(attributes, *_SIGNS) is not None:
        return ""
    # Past its limit an SDK drops attributes, and may leave only some of a long chat.
    return "chat" if any(name.startswith(_MESSAGES) for name in attributes) else None


def is_genai(piece: Piece) -> bool:
    return not piece.event and kind_of(translated(piece, [])) is not None


@dataclass(eq=False)
class Span:
    """A span together with its events."""

    piece: Piece
    events: list[Piece]
    above: list["Span"] = field(default_factory=list)
    """Its ancestors that have arrived, nearest first."""

    def __post_init__(self) -> None:
        self.attributes = translated(self.piece, self.events)
        self.flags: dict[str, Any] = {}
        for event in self.events:
            if event.event == _DETAILS:
                self.attributes = event.attributes | self.attributes
        for given in [
            *(e.attributes for e in self.events if e.event in FLAG_EVENTS),
            self.attributes,
        ]:
            if (variant := first(given, *_FLAG_VARIANT)) is not None:
                self.flags[str(given.get("feature_flag.key", ""))] = variant
        self.kind = kind_of(self.attributes)
        self.answers = self.kind is not None and self.kind not in _HELPERS
        self.calls_a_model = self.kind in _MODEL_CALLS
        self.model = first(self.attributes, *_MODEL)
        self.usage = {
            name: count
            for name, keys in _USAGE.items()
            if (count := first(self.attributes, *keys)) is not None
        }

    def input(self, dumps_too: bool) -> str | None:
        if given := self._messages("input", "gen_ai.prompt.") or self._old_input():
            return _unless_redacted(content.read_input(given))
        value = self._value("input")
        is_dump = self._is_json("input") and not content.is_chat(value)
        return None if is_dump and not dumps_too else _unless_redacted(content.read_input(value))

    def question(self) -> str | None:
        return content.last_said(self._chat(), "user", "human") or self.input(dumps_too=True)

    def instructions(self) -> str | None:
        given = self.attributes.get("gen_ai.system_instructions")
        return str(given) if given else content.last_said(self._chat(), "system", "developer")

    def _chat(self) -> Any:
        return (
            self._messages("input", "gen_ai.prompt.") or self._old_input() or self._value("input")
        )

    def output_messages(self) -> Any:
        return self._messages("output", "gen_ai.completion.") or self._old_output()

    def output(self, dumps_too: bool) -> str | None:
        """A framework's JSON dump of its state is the answer only where there is no other."""
        messages, value = self.output_messages(), self._value("output")
        if messages and (said := _answer_in(messages)) is not None:
            # With capture off the older events have no content, as they do for an empty answer.
            return said if said or not self._old_output() or self._old_input() else None
        if self._is_json("output") and not dumps_too:
            return None
        # Beside its messages, a span's value is the same reply in another form.
        return _answer_in(value) if not messages or content.is_chat(value) else None

    def tool_calls(self) -> list[ToolCall] | None:
        """Those that the model asked for. None where its output was not recorded."""
        if messages := self.output_messages():
            return content.calls_in_output(messages) or []
        return None

    def tool_run(self) -> ToolCall | None:
        if self.kind not in _TOOLS:
            return None
        name = first(self.attributes, "gen_ai.tool.name", "tool.name") or ""
        return ToolCall(
            str(name), first(self.attributes, "gen_ai.tool.call.arguments", "input.value")
        )

    def passages(self) -> list[str]:
        listed = _numbered(self.attributes, "retrieval.documents.")
        given = parsed(self.attributes.get("gen_ai.retrieval.documents"))
        return content.read_context(given or [d.get("document.content") for d in listed]) or []

    def _messages(self, way: str, old_prefix: str) -> Any:
        if given := parsed(self.attributes.get(f"gen_ai.{way}.messages")):
            return given
        flat = _numbered(self.attributes, f"llm.{way}_messages.")
        role = "user" if way == "input" else "assistant"
        return [_flat_message(m, role) for m in flat or _numbered(self.attributes, old_prefix)]

    def _is_json(self, way: str) -> bool:
        return self.attributes.get(f"{way}.mime_type") == "application/json"

    def _value(self, way: str) -> Any:
        given = self.attributes.get(f"{way}.value")
        return parsed(given) if self._is_json(way) else given

    def _old_input(self) -> list[dict[str, Any]]:
        return [
            {"role": _OLD_MESSAGES[event.event], "content": body["content"]}
            for event in self.events
            if event.event in _OLD_MESSAGES and "content" in (body := as_object(event.body))
        ]

    def _old_output(self) -> list[dict[str, Any]]:
        choices = [as_object(e.body) for e in self.events if e.event == "gen_ai.choice"]
        return [
            {"content": "", **as_object(choice.get("message")), "role": "assistant"}
            for choice in choices
            if not choice.get("index")
        ]


def _answer_in(value: Any) -> str | None:
    """None for a reply whose text was not recorded, and for one that only asks for a tool."""
    if not content.is_chat(value):
        return _unless_redacted(content.read_output(value))
    calls = content.calls_in_output(value) or []
    if calls and calls[-1].name.startswith(_OUTPUT_TOOLS):
        return _unless_redacted(content.read_output(calls[-1].arguments)) or None
    said = _unless_redacted(content.read_output(value))
    return said if said or (not calls and content.has_blank_text(value)) else None


def _unless_redacted(text: str | None) -> str | None:
    return None if text in _REDACTED else text


def _numbered(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The list that was flattened into `prefix0.key`, `prefix1.key` and so on."""
    items: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(prefix):
            index, _, key = name.removeprefix(prefix).partition(".")
            if index.isdecimal():
                items[index.zfill(9)][key.removeprefix("message.")] = value
    return [items[index] for index in sorted(items)]


def _flat_message(flat: dict[str, Any], role: str) -> dict[str, Any]:
    parts = [part.get("message_content.text") for part in _numbered(flat, "contents.")]
    calls = [
        {
            "name": first(call, "tool_call.function.name", "name"),
            "arguments": first(call, "tool_call.function.arguments", "arguments"),
        }
        for call in _numbered(flat, "tool_calls.")
    ]
    said = flat.get("content", parts)
    return {"role": flat.get("role", role), "content": said, "tool_calls": calls}
