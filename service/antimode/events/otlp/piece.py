"""A span, or an event that belongs to one: what is left of an export once it is read."""

from typing import Any

import msgspec

EVALUATION = "gen_ai.evaluation.result"
FLAG_EVENTS = ("feature_flag.evaluation", "feature_flag")


class Piece(msgspec.Struct, array_like=True):
    trace: str
    span: str
    start: int
    """Unix nanoseconds."""
    attributes: dict[str, Any]
    """A span's include those of its resource."""
    event: str = ""
    """The name of a log record or a span event. Empty for the span itself."""
    body: Any = None
    end: int = 0
    parent: str = ""
    is_entry: bool = False
    """The first span of its process: it has no parent, or one in another."""
    failed: bool = False
