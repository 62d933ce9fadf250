"""An event's text on its way into an example: redacted first, and only then cut to size.

In the other order, half of a secret would no longer match what looks for it.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from antimode.events.event import Event, digest
from antimode.examples.example import Example, Remark
from antimode.late_scores.score import LateScore

Redact = Callable[[str], str]

MAX_BYTES = {"input": 8000, "output": 4000, "reference": 1000, "context": 4000, "tool_calls": 2000}
MAX_REMARK_BYTES = 1000
_MAX_ITEMS = 20
_GAP = " […] "


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, from its two ends."""
    encoded = text.encode(errors="replace")
    if len(encoded) > limit:
        half = (limit - len(_GAP.encode())) // 2
        encoded = encoded[:half] + _GAP.encode() + encoded[-half:]
    return encoded.decode(errors="ignore")


def add_text(example: Example, event: Event, room: int, redact: Redact) -> None:
    """Each field may have `room` times its usual size."""
    example.clipped = []

    def fit(field: str, text: str, parts: int = 1) -> str:
        limit = room * MAX_BYTES[field] // parts
        if len(text.encode(errors="replace")) > limit and field not in example.clipped:
            example.clipped.append(field)
        return clip(text, limit)

    if event.unit:
        example.unit = event.unit if redact(event.unit) == event.unit else digest(event.unit, 16)
    for field in ("input", "output", "reference"):
        if (text := getattr(event, field)) is not None:
            setattr(example, field, fit(field, redact(text)))
    for field in ("context", "tool_calls"):
        if len(getattr(event, field) or ()) > _MAX_ITEMS:
            example.clipped.append(field)
    if event.context is not None:
        passages = [redact(passage) for passage in event.context[:_MAX_ITEMS]]
        whole = len("".join(passages).encode(errors="replace")) <= room * MAX_BYTES["context"]
        example.context = [fit("context", p, 1 if whole else len(passages)) for p in passages]
    if event.tool_calls is not None:
        calls, example.tool_calls = event.tool_calls[:_MAX_ITEMS], []
        for call in calls:
            arguments = _redacted(call.arguments, redact)
            encoded = msgspec.json.encode(arguments).decode()
            if (short := fit("tool_calls", encoded, len(calls))) != encoded:
                arguments = short
            example.tool_calls.append(
                {"name": clip(redact(call.name), 128), "arguments": arguments}
            )


def add_words(remark: Remark, score: LateScore, redact: Redact) -> None:
    remark.reasons = {
        name: clip(redact(text), MAX_REMARK_BYTES) for name, text in score.said.items()
    }
    remark.comment = score.comment and clip(redact(score.comment), MAX_REMARK_BYTES)


def texts_of(fill: Callable[[Redact], None]) -> list[str]:
    """What `fill` will ask to have redacted, so that all of it can be sent off at once."""
    texts: list[str] = []

    def note(text: str) -> str:
        texts.append(text)
        return ""

    fill(note)
    return texts


def _redacted(value: Any, redact: Redact) -> Any:
    """Each leaf by itself, since JSON's escapes would hide text from a pattern."""
    if isinstance(value, dict):
        return {redact(str(key)): _redacted(inner, redact) for key, inner in value.items()}
    if isinstance(value, list):
        return [_redacted(inner, redact) for inner in value]
    if value is None or isinstance(value, bool):
        return value
    text = redact(str(value))
    storable = isinstance(value, str) or abs(value) < 2**63
    return value if storable and text == str(value) else text
