"""Each framework's own attributes, put in the words of the GenAI conventions.

A dialect gives the attributes to lay over a span's own, or nothing for a span that is not its
framework's. None takes an attribute away.
"""

import re
from collections.abc import Callable
from typing import Any

from antimode.events import content
from antimode.events.decode import decode_record
from antimode.events.files.cells import read_structure
from antimode.events.otlp.piece import Piece

Attributes = dict[str, Any]

_KIND, _INPUT, _OUTPUT = "gen_ai.operation.name", "gen_ai.input.messages", "gen_ai.output.messages"


def translated(span: Piece, events: list[Piece]) -> Attributes:
    changes: Attributes = {}
    for dialect in _DIALECTS:
        if found := dialect(span, events):
            changes |= found
    if not changes:
        return span.attributes
    attributes = span.attributes | changes
    for name, value in changes.items():
        if value is None:
            del attributes[name]
    return attributes


def first(attributes: Attributes, *names: str) -> Any:
    for name in names:
        if name in attributes and (value := attributes[name]) != "":
            return value
    return None


def parsed(value: Any) -> Any:
    """None for JSON that an attribute's length limit has cut short: half an answer is not one."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return decode_record(data := value.encode(), len(data))
    except ValueError:
        return None


def as_object(value: Any) -> Attributes:
    return found if isinstance(found := parsed(value), dict) else {}


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _answer(said: Any) -> list[Attributes] | None:
    """Text, or a structured answer as its JSON."""
    text = said if isinstance(said, str) else content.read_output(said)
    return None if text is None else [{"role": "assistant", "content": text}]


def _pydantic_ai(span: Piece, _: list[Piece]) -> Attributes:
    given = span.attributes
    if "final_result" not in given and "pydantic_ai.all_messages" not in given:
        return {}
    # Only up to the question: what follows it is the run itself.
    chat = parsed(given.get("pydantic_ai.all_messages"))
    roles = [as_object(message).get("role") for message in chat] if isinstance(chat, list) else []
    asked = chat if roles and "assistant" not in roles else None
    found = {_OUTPUT: _answer(given.get("final_result")), _INPUT: asked}
    return _known(found) | {_KIND: "invoke_agent", "final_result": None}


_LANGCHAIN_OUTPUTS = ("output.value", "gen_ai.task.output", "traceloop.entity.output")


def _langchain(span: Piece, _: list[Piece]) -> Attributes:
    """A graph's output is its whole state, with the user's own words in it."""
    dump = first(span.attributes, *_LANGCHAIN_OUTPUTS)
    if not isinstance(dump, str) or not ('"additional_kwargs"' in dump or '"lc"' in dump):
        return {}
    if "structured_response" in dump:
        state = as_object(dump)
        state = as_object(state.get("outputs")) or state
        if (answer := state.get("structured_response")) is not None:
            return {_OUTPUT: _answer(answer)}
    return {"output.value": None} if '"messages"' in dump else {}


_PRINTED_OBJECT = re.compile(r"[A-Z]\w+\(\w+=|assistant: ")


def _llamaindex(span: Piece, _: list[Piece]) -> Attributes:
    """It traces every method, and writes what each returns as Python prints it."""
    if "." not in span.name or "openinference.span.kind" not in span.attributes:
        return {}
    if "._prepare_" in span.name:
        return {"openinference.span.kind": "PROMPT"}
    printed = _PRINTED_OBJECT.match(str(span.attributes.get("output.value")))
    return {"output.value": None} if printed else {}


def _google_adk(span: Piece, _: list[Piece]) -> Attributes:
    """Before version 2 it kept Gemini's request and response whole, and `{}` with capture off."""
    given = span.attributes
    if "gcp.vertex.agent.llm_request" not in given or span.name != "call_llm":
        return {}
    asked = as_object(given["gcp.vertex.agent.llm_request"]).get("contents")
    reply = as_object(given.get("gcp.vertex.agent.llm_response")).get("content")
    return _known({_KIND: "chat", _INPUT: asked, _OUTPUT: [reply] if reply else None})


_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def _strands(span: Piece, events: list[Piece]) -> Attributes:
    """Messages are in the attributes of span events, as Bedrock's lists of blocks or as text."""
    if not events and span.attributes.get(_KIND) != "invoke_agent":
        return {}

    def message(role: str, said: Any) -> Attributes:
        blocks = parsed(said)
        if isinstance(blocks, list) and all(_BLOCKS & as_object(b).keys() for b in blocks):
            return {"role": role, "content": blocks}
        is_cut = blocks is None and str(said).startswith('[{"')
        return {"role": role, "content": None if is_cut else str(said)}

    asked: list[Attributes] = []
    said: list[Attributes] = []
    for event in events:
        if event.event in _ROLE_EVENTS and "content" in event.attributes:
            asked.append(message(_ROLE_EVENTS[event.event], event.attributes["content"]))
        elif event.event == "gen_ai.choice" and "message" in event.attributes:
            said = [message("assistant", event.attributes["message"])]
    if (
        span.attributes.get(_KIND) == "invoke_agent"
        and "strands-agents" in span.attributes.values()
    ):
        # An agent ends its answer with a line feed of its own.
        written = (piece.attributes.get(_OUTPUT) for piece in (span, *events))
        text = content.read_output(said or parsed(next(filter(None, written), None)))
        said = (text and _answer(text.removesuffix("\n"))) or said
    return _known({_INPUT: asked or None, _OUTPUT: said or None})


_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", "video"}

_LITELLM_KINDS = {
    **dict.fromkeys(("completion", "acompletion", "responses", "aresponses"), "chat"),
    **dict.fromkeys(("atext_completion", "anthropic_messages"), "chat"),
    "aembedding": "embeddings",
}


def _litellm(span: Piece, _: list[Piece]) -> Attributes:
    """It writes each call over the last, on the caller's span, and a raw span for each."""
    given = span.attributes
    if span.name != "raw_gen_ai_request":
        kind = _LITELLM_KINDS.get(str(first(given, _KIND, "llm.request.type")))
        return {_KIND: kind} if kind else {}
    raw = {name.split(".", 2)[-1]: v for name, v in given.items() if name.startswith("llm.")}
    if "messages" not in raw:
        return {}
    usage = as_object(read_structure(str(raw.get("usage"))))
    reply = {"choices": read_structure(str(raw.get("choices")))}
    found = {
        _KIND: "chat",
        _OUTPUT: reply if content.is_chat(reply) else None,
        "gen_ai.response.model": raw.get("model"),
        "gen_ai.usage.input_tokens": usage.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": usage.get("completion_tokens"),
        "gen_ai.usage.cache_read.input_tokens": as_object(usage.get("prompt_tokens_details")).get(
            "cached_tokens"
        ),
    }
    return _known(found)


_VERCEL_KINDS = {
    **dict.fromkeys(("doGenerate", "doStream"), "chat"),
    **dict.fromkeys(("embed", "embedMany", "doEmbed"), "embeddings"),
    **dict.fromkeys(("rerank", "doRerank"), "reranker"),
    "toolCall": "execute_tool",
}
_VERCEL_METADATA = "ai.telemetry.metadata."
_VERCEL_NAMES = {
    "gen_ai.response.model": ("ai.response.model", "ai.model.id"),
    "gen_ai.response.id": ("ai.response.id",),
    "gen_ai.conversation.id": (f"{_VERCEL_METADATA}sessionId",),
    "gen_ai.tool.name": ("ai.toolCall.name",),
    "gen_ai.tool.call.arguments": ("ai.toolCall.args", "ai.toolCall.input"),
    "gen_ai.usage.input_tokens": (
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    "gen_ai.usage.output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
    "gen_ai.usage.cache_read.input_tokens": ("ai.usage.cachedInputTokens",),
    "gen_ai.usage.cache_write.input_tokens": ("ai.usage.inputTokenDetails.cacheWriteTokens",),
}


def _vercel_ai_sdk(span: Piece, _: list[Piece]) -> Attributes:
    given = span.attributes
    if not (operation := given.get("ai.operationId")):
        return {}
    found = {name: first(given, *theirs) for name, theirs in _VERCEL_NAMES.items()}
    found[_KIND] = _VERCEL_KINDS.get(str(operation).rpartition(".")[2], "invoke_agent")
    prompt = as_object(given.get("ai.prompt"))
    asked = parsed(given.get("ai.prompt.messages")) or first(prompt, "messages", "prompt")
    found[_INPUT] = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    said = given.get("ai.response.object", given.get("ai.response.text"))
    if (calls := parsed(given.get("ai.response.toolCalls"))) or said is not None:
        found[_OUTPUT] = [{"role": "assistant", "content": said, "tool_calls": calls}]
    own = {name: given[name] for name in given if name.startswith(f"{_VERCEL_METADATA}antimode.")}
    return _known(found | {name.removeprefix(_VERCEL_METADATA): own[name] for name in own})


_DIALECTS: tuple[Callable[[Piece, list[Piece]], Attributes], ...] = (
    *(_pydantic_ai, _langchain, _llamaindex, _google_adk),
    *(_strands, _litellm, _vercel_ai_sdk),
)
