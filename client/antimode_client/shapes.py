"""Telling a provider's reply from an application's own value, and which API it comes from.

The service links to this file, so it imports nothing but the standard library.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
CALL_KEYS = ("functionCall", "function_call", "toolUse")
"""Gemini and Bedrock mark a call by one of these keys, where others give it a `type`."""
_NAMED_CALLS = (
    *("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "server_tool_call"),
    *("function_call", "custom_tool_call", "mcp_call", "mcp_approval_request"),
)
_ANTHROPIC_EVENTS = (
    *("message_start", "message_delta", "message_stop"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
)
_CONVERSE_EVENTS = frozenset(
    {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}
)
_BESIDE_AN_ERROR = frozenset({"error", "type", "id", "object", "request_id", "user_id"})
_SDKS = (
    *("openai.", "anthropic.", "google.", "vertexai.", "botocore.", "azure.", "mistralai."),
    *("cohere.", "groq.", "ollama.", "together.", "xai_sdk.", "huggingface_hub.", "litellm."),
    *("langchain.", "langchain_", "langgraph.", "llama_index.", "pydantic_ai.", "agents.result."),
    *("dspy.", "crewai.", "haystack.", "strands.", "smolagents.", "autogen_", "semantic_kernel."),
    *("claude_agent_sdk.", "agno."),
)
_PLAIN = (str, int, float, set, frozenset, Mapping, type(None))


class Shape(Enum):
    CHAT = auto()
    """OpenAI's chat completions, which most other providers and gateways copy."""
    RESPONSE = auto()
    RESPONSE_EVENT = auto()
    ANTHROPIC = auto()
    ANTHROPIC_EVENT = auto()
    GEMINI = auto()
    CONVERSE = auto()
    SINGLE_MESSAGE = auto()
    """Ollama's and Cohere's."""
    LANGCHAIN = auto()
    GENERATIONS = auto()
    MESSAGE = auto()
    """An assistant's message, taken out of its reply."""
    ERROR = auto()
    PING = auto()


def get(value: Any, *path: str) -> Any:
    """SDKs give objects, and plain HTTP gives dicts of the same shape."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    return value


def first(value: Any, *names: str) -> Any:
    """The first of these fields that is not empty."""
    for name in names:
        found = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if found:
            return found
    return None


def items(value: Any) -> list[Any]:
    """A list as it is, and any other value as a list of one."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value] if value or value == "" else []


def is_reply(value: Any) -> bool:
    """Whether it is a model's whole reply, or a chunk of its stream."""
    # Any other API may send these three.
    return shape_of(unwrapped(value)) not in (None, Shape.MESSAGE, Shape.ERROR, Shape.PING)


def unwrapped(value: Any) -> Any:
    """Without the envelope that a stream's helper, or LangChain's serializer, puts around it."""
    match value:
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(fields)}:
            kind = name.removesuffix("Chunk").removesuffix("Message").lower()
            return {"type": kind, "additional_kwargs": {}} | fields
    if get(value, "type") == "chunk" and _is_chat(chunk := get(value, "chunk")):
        return chunk
    inner = get(value, "data")
    if inner is not None and (_is_chat(inner) or get(inner, "type") == get(value, "type") == "ai"):
        return inner
    return value


def shape_of(value: Any) -> Shape | None:
    """No one key decides, since an application's own answer may have `choices` or a `message`."""
    if value is None or isinstance(value, str | int | float | list):
        return None
    if get(value, "object") == "response":
        return Shape.RESPONSE
    if isinstance(value, dict) and "output" in value:
        # Any other dict with this key holds an event's fields.
        is_converse = "stopReason" in value and _has(get(value, "output", "message"), "content")
        return Shape.CONVERSE if is_converse else None
    if _is_chat(value):
        return Shape.CHAT
    if isinstance(kind := get(value, "type"), str) and (shape := _shape_by_type(kind, value)):
        return shape
    if _is_gemini(value):
        return Shape.GEMINI
    if _is_converse_event(value):
        return Shape.CONVERSE
    is_ollama = isinstance(get(value, "done"), bool) and get(value, "model")
    if (is_ollama and isinstance(get(value, "response"), str)) or (
        (is_ollama or get(value, "finish_reason")) and get(value, "message", "role") == "assistant"
    ):
        return Shape.SINGLE_MESSAGE
    match get(value, "generations"):
        case [[one, *_], *_] | [one, *_] if _has(one, "generation_info") or _holds_a_message(one):
            return Shape.GENERATIONS
    if get(value, "role") == "assistant" and _has(value, "content", "tool_calls"):
        return Shape.MESSAGE
    return Shape.ERROR if _is_error(value) else None


def _shape_by_type(kind: str, value: Any) -> Shape | None:
    if kind == "message" and isinstance(get(value, "content"), list):
        return Shape.ANTHROPIC
    if kind in _ANTHROPIC_EVENTS:
        return Shape.ANTHROPIC_EVENT
    if kind.startswith("response.") and _has(value, "sequence_number", "response", "delta", "item"):
        return Shape.RESPONSE_EVENT
    if kind in ("ai", "AIMessageChunk") and is_langchains(value):
        return Shape.LANGCHAIN
    if kind == "error" and (get(value, "error", "message") or _has(value, "sequence_number")):
        return Shape.ERROR
    return Shape.PING if kind == "ping" and value == {"type": "ping"} else None


def is_langchains(message: Any) -> bool:
    marks = ("additional_kwargs", "response_metadata", "tool_calls", "tool_call_chunks")
    return _has(message, "content") and _has(message, *marks)


def _has(value: Any, *names: str) -> bool:
    if isinstance(value, dict):
        return any(name in value for name in names)
    return any(hasattr(value, name) for name in names)


def _is_chat(value: Any) -> bool:
    if get(value, "object") in ("chat.completion", "chat.completion.chunk"):
        return _has(value, "choices", "usage")
    if not isinstance(choices := get(value, "choices"), list):
        return False
    if not choices:
        # A stream's last chunk has only usage, and Azure's first has only its filters' results.
        counted = _has(get(value, "usage"), "completion_tokens")
        return counted or _has(value, "prompt_filter_results")
    said = first(choices[0], "delta", "message")
    return (
        _has(said, "content", "role", "tool_calls", "function_call", "refusal", "reasoning_content")
        or _has(choices[0], "finish_reason")
        or isinstance(get(choices[0], "delta"), dict)
    )


def _is_gemini(value: Any) -> bool:
    match get(value, "candidates"):
        case [one, *_]:
            return _has(get(one, "content"), "parts") or _has(one, "finishReason", "finish_reason")
    # A blocked prompt has no candidates, and nor may the last chunk of a stream.
    counted = first(value, "usageMetadata", "usage_metadata")
    return bool(
        first(first(value, "promptFeedback", "prompt_feedback"), "blockReason", "block_reason")
        or (counted and first(value, "modelVersion", "model_version"))
    )


def _is_converse_event(value: Any) -> bool:
    return isinstance(value, dict) and (
        not _CONVERSE_EVENTS.isdisjoint(value)
        or (len(value) == 1 and _has(get(value, "metadata", "usage"), "outputTokens"))
    )


def _holds_a_message(generation: Any) -> bool:
    return shape_of(unwrapped(get(generation, "message"))) is Shape.LANGCHAIN


def _is_error(value: Any) -> bool:
    """An error in place of a reply, as gateways send with a status of 200."""
    if not (error := get(value, "error")):
        return False
    if not isinstance(value, dict):
        return _has(value, "choices") and not get(value, "choices")
    code = get(error, "code")
    return (
        isinstance(get(error, "message"), str)
        and ((isinstance(code, int) and 400 <= code < 600) or _has(error, "param"))
        and all(name in _BESIDE_AN_ERROR or not given for name, given in value.items())
    )


def is_call(kind: Any) -> bool:
    """Whether a part of this type calls a tool: the application's, or one of the provider's."""
    return isinstance(kind, str) and (kind in _NAMED_CALLS or kind.endswith("_call"))


def is_part(value: Any) -> bool:
    """Whether it is a part of a message, even with no message around it."""
    kind = get(value, "type")
    return (
        kind in (*_NAMED_CALLS, "thinking", "reasoning")
        or (kind in TEXT_PARTS and _has(value, "text"))
        or (is_call(kind) and _has(value, "id") and _has(value, "status"))
    )


def read_call(call: Any) -> dict[str, Any]:
    """Its `name`, which is blank if it has none, and its `arguments`."""
    if isinstance(call, str):
        return {"name": call, "arguments": None}
    inner = first(call, "function", "custom", *CALL_KEYS)
    if _has(inner, "name", "arguments", "input"):
        call = inner
    name, kind = first(call, "name", "function", "tool", "toolName"), get(call, "type")
    if not name and is_call(kind) and kind not in _NAMED_CALLS:
        name = kind.removesuffix("_call")
    given = (get(call, key) for key in ("arguments", "args", "input", "action", "code", "queries"))
    arguments = next((value for value in given if value is not None), None)
    return {"name": name if isinstance(name, str) else "", "arguments": arguments}


def is_opaque(value: Any) -> bool:
    """Whether it is an object whose repr or JSON would not be the application's answer."""
    if isinstance(value, list | tuple):
        return any(map(is_opaque, value)) and not any(
            is_part(item) or is_reply(item) or _has(item, "content") for item in value
        )
    if isinstance(value, _PLAIN):
        return False
    kind = type(value)
    if f"{kind.__module__}.".startswith(_SDKS):
        return True
    is_data = _has(value, "model_dump", "tolist", "__dataclass_fields__", "__match_args__")
    return not is_data and not any("__str__" in vars(base) for base in kind.__mro__[:-1])


def _only_text_of_chat(chunk: Any) -> Any:
    try:
        (choice,) = chunk.choices
        delta = choice.delta
        has_more = choice.finish_reason or choice.index or delta.tool_calls or delta.function_call
        return None if has_more else delta.content or None
    except (AttributeError, TypeError, ValueError):
        return None


def _only_text_of_event(event: Any) -> Any:
    kind = getattr(event, "type", None)
    if kind == "content_block_delta":
        return getattr(event.delta, "text", None)
    return event.delta if kind == "response.output_text.delta" else None


def _only_text_of_langchain(chunk: Any) -> Any:
    if getattr(chunk, "type", None) != "AIMessageChunk":
        return None
    has_more = chunk.tool_call_chunks or chunk.usage_metadata or chunk.additional_kwargs
    is_last = "finish_reason" in chunk.response_metadata
    return None if has_more or is_last else chunk.content or None


ONLY_TEXT = {
    Shape.CHAT: _only_text_of_chat,
    Shape.ANTHROPIC_EVENT: _only_text_of_event,
    Shape.RESPONSE_EVENT: _only_text_of_event,
    Shape.LANGCHAIN: _only_text_of_langchain,
}
"""Most of the SDKs' objects in a stream are text alone. Each of these gives None for any other."""
