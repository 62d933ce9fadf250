"""What one span says, whichever convention wrote it: GenAI, its older forms, or OpenInference."""

from functools import cached_property
from typing import Any

from antimode.events import content
from antimode.events.event import ToolCall
from antimode.events.otlp.dialects import as_object, first, parsed, translated
from antimode.events.otlp.flattened import MessageNames, find_messages, find_passages
from antimode.events.otlp.messages import read_flattened, read_messages, read_prompt
from antimode.events.otlp.names import ByNames, Names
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
_USAGE_NAMES = {key: name for name, keys in _USAGE.items() for key in reversed(keys)}
"""Each count's preferred key comes last, so that it wins."""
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


class _Layout:
    """Which of the conventions' attributes a span has, so that the others are not looked for."""

    def __init__(self, names: Names) -> None:
        self._names, has = names, set(names).__contains__
        self.kinds, self.signs = [*filter(has, _KIND)], [*filter(has, _SIGNS)]
        self.models = [*filter(has, _MODEL)]
        self.usage = [*filter(has, _USAGE_NAMES)]
        self.has_flag = any(map(has, _FLAG_VARIANT))

    def kind_of(self, attributes: dict[str, Any]) -> str | None:
        """None for a span that is not about a model at all."""
        if kind := first(attributes, *self.kinds):
            return str(kind).lower()
        if first(attributes, *self.signs) is not None:
            return ""
        # Past its limit an SDK drops attributes, and may leave only some of a long chat.
        return "chat" if self._has_messages else None

    @cached_property
    def _has_messages(self) -> bool:
        return any(name.startswith(_MESSAGES) for name in self._names)

    @cached_property
    def input(self) -> list[MessageNames]:
        return find_messages(self._names, "llm.input_messages.", "gen_ai.prompt.")

    @cached_property
    def output(self) -> list[MessageNames]:
        return find_messages(self._names, "llm.output_messages.", "gen_ai.completion.")

    @cached_property
    def passages(self) -> list[str | None]:
        return find_passages(self._names)


_LAYOUTS = ByNames(_Layout)


def is_genai(piece: Piece) -> bool:
    if piece.event:
        return False
    # No dialect takes a span's kind away, and translating can mean decoding its whole state.
    return bool(first(piece.attributes, *_KIND)) or Span(piece, []).kind is not None


class Span:
    """A span together with its events."""

    def __init__(self, piece: Piece, events: list[Piece]) -> None:
        self.piece, self.events = piece, events
        self.above: list[Span] = []
        """Its ancestors that have arrived, nearest first."""
        attributes = translated(piece, events)
        self.flags: dict[str, Any] = {}
        for event in events:
            if event.event == _DETAILS:
                attributes = event.attributes | attributes
            elif event.event in FLAG_EVENTS:
                self._note_flag(event.attributes)
        self.attributes = attributes
        self._layout = layout = _LAYOUTS[tuple(attributes)]
        if layout.has_flag:
            self._note_flag(attributes)
        self.kind = layout.kind_of(attributes)
        self.answers = self.kind is not None and self.kind not in _HELPERS
        self.calls_a_model = self.kind in _MODEL_CALLS
        self.model = first(attributes, *layout.models)
        self.usage: dict[str, Any] = {}
        for key in layout.usage:
            if (count := attributes[key]) != "":
                self.usage[_USAGE_NAMES[key]] = count
        self._decoded: dict[str, Any] = {}
        """Its messages and values, which are costly to read and are asked for again and again."""

    def _note_flag(self, attributes: dict[str, Any]) -> None:
        if (variant := first(attributes, *_FLAG_VARIANT)) is not None:
            self.flags[str(attributes.get("feature_flag.key", ""))] = variant

    def input(self, dumps_too: bool) -> str | None:
        if prompt := read_prompt(self.attributes.get("gen_ai.input.messages")):
            return _unless_redacted(prompt)
        if given := self._input_messages():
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
        return self._input_messages() or self._value("input")

    def output(self, dumps_too: bool) -> str | None:
        """A framework's JSON dump of its state is the answer only where there is no other."""
        messages = self._output_messages()
        if messages and (said := _answer_in(messages, self._reply(messages))) is not None:
            # With capture off the older events have no content, as they do for an empty answer.
            return said if said or not self._old_output() or self._old_input() else None
        if self._is_json("output") and not dumps_too:
            return None
        value = self._value("output")
        # Beside its messages, a span's value is the same reply in another form.
        if messages and not content.is_chat(value):
            return None
        return _answer_in(value, content.whole_output(value))

    def tool_calls(self) -> list[ToolCall] | None:
        """Those that the model asked for. None where its output was not recorded."""
        if messages := self._output_messages():
            return self._reply(messages).calls or []
        return None

    def tool_run(self) -> ToolCall | None:
        if self.kind not in _TOOLS:
            return None
        name = first(self.attributes, "gen_ai.tool.name", "tool.name") or ""
        return ToolCall(
            str(name), first(self.attributes, "gen_ai.tool.call.arguments", "input.value")
        )

    def passages(self) -> list[str]:
        listed = self._layout.passages
        if (given := self.attributes.get("gen_ai.retrieval.documents")) is None and not listed:
            return []
        given = parsed(given) or [name and self.attributes[name] for name in listed]
        return content.read_context(given) or []

    def _input_messages(self) -> Any:
        if "input" not in self._decoded:
            self._decoded["input"] = (
                read_messages(self.attributes.get("gen_ai.input.messages"))
                or self._flattened(self._layout.input, "user")
                or self._old_input()
            )
        return self._decoded["input"]

    def _output_messages(self) -> Any:
        if "output" not in self._decoded:
            self._decoded["output"] = (
                read_messages(self.attributes.get("gen_ai.output.messages"))
                or self._flattened(self._layout.output, "assistant")
                or self._old_output()
            )
        return self._decoded["output"]

    def _flattened(self, messages: list[MessageNames], usual_role: str) -> Any:
        return messages and read_flattened([m.read(self.attributes, usual_role) for m in messages])

    def _reply(self, messages: Any) -> content.Output:
        """The text and the tool calls in its output messages, which are read once."""
        if "reply" not in self._decoded:
            self._decoded["reply"] = content.whole_output(messages)
        reply: content.Output = self._decoded["reply"]
        return reply

    def _is_json(self, way: str) -> bool:
        return self.attributes.get(f"{way}.mime_type") == "application/json"

    def _value(self, way: str) -> Any:
        if (name := f"{way}.value") not in self._decoded:
            given = self.attributes.get(name)
            self._decoded[name] = content.as_chat(parsed(given) if self._is_json(way) else given)
        return self._decoded[name]

    def _old_input(self) -> list[dict[str, Any]]:
        return [
            {"role": _OLD_MESSAGES[event.event], "content": body["content"]}
            for event in self.events
            if event.event in _OLD_MESSAGES and "content" in (body := as_object(event.body))
        ]

    def _old_output(self) -> list[dict[str, Any]]:
        if not self.events:
            return []
        choices = [as_object(e.body) for e in self.events if e.event == "gen_ai.choice"]
        return [
            {"content": "", **as_object(choice.get("message")), "role": "assistant"}
            for choice in choices
            if not choice.get("index")
        ]


def _answer_in(value: Any, output: content.Output) -> str | None:
    """None for a reply whose text was not recorded, and for one that only asks for a tool."""
    text, calls, _ = output
    if not content.is_chat(value):
        return _unless_redacted(text)
    if calls and calls[-1].name.startswith(_OUTPUT_TOOLS):
        return _unless_redacted(content.read_output(calls[-1].arguments)) or None
    said = _unless_redacted(text)
    return said if said or (not calls and content.has_blank_text(value)) else None


def _unless_redacted(text: str | None) -> str | None:
    return None if text in _REDACTED else text
