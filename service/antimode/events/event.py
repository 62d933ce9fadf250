"""One answered request."""

from typing import Any

import msgspec

Scalar = str | int | float | bool
DEFAULT_VARIANT = "default"


class ToolCall(msgspec.Struct):
    name: str
    arguments: Any = None


class Event(msgspec.Struct, kw_only=True, gc=False):
    """A validated event. `None` always means absent, never zero."""

    id: str | None = None
    time: float | None = None
    """When the request started, in Unix seconds."""
    variant: str = DEFAULT_VARIANT
    pair: str | None = None
    unit: str | None = None
    input: str | None = None
    output: str | None = None
    reference: str | None = None
    context: list[str] | None = None
    tool_calls: list[ToolCall] | None = None
    attributes: dict[str, Scalar] = {}
    scores: dict[str, Scalar] = {}
    latency_ms: float | None = None
    cost_usd: float | None = None
    escalated: bool = False
    error: bool = False
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
