"""One answered request."""

import hashlib
import re
import unicodedata
from functools import lru_cache
from typing import Any

import msgspec

Scalar = str | int | float | bool
DEFAULT_VARIANT = "default"
MAX_LABEL_CHARS = 128
"""The longest variant, attribute name or attribute value."""

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?[eE][-+][0-9]{1,2}")
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


class ToolCall(msgspec.Struct):
    name: str
    arguments: Any = None


class ModelCall(msgspec.Struct):
    """One of the calls behind an event. `input_tokens` includes those read from or put in cache."""

    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    """What was billed for it, where the provider says."""


class Assignment(msgspec.Struct, frozen=True, gc=False):
    """Which rollout chose an event's variant."""

    name: str
    attempt: str | None = None
    """Its id in the flag. Blank if there was no flag, and None if the sender does not say."""
    fallback: bool = False
    """The flag did not decide: it could not be read, or the application lacks one of its arms."""
    audiences: tuple[str, ...] = ()
    """Those of the flag's that the request is in."""


class Event(msgspec.Struct, gc=False):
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
    shadow: bool = False
    """Nobody saw the answer."""
    abandoned: bool = False
    """The user left before the answer was whole."""
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    model_calls: list[ModelCall] | None = None
    assigned_by: Assignment | None = None
    in_audiences: tuple[str, ...] = ()
    """Of those that rollouts name. It is noted on reading, since no nested attribute is kept."""


def printable(text: str) -> str:
    """Trimmed, with control characters and lone surrogates spelled out: safe to store and show."""
    text = text.strip()
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def digest(text: str, chars: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:chars]


def shorten(text: str, limit: int = MAX_LABEL_CHARS) -> str:
    """At most `limit` characters. Texts that differ still differ."""
    return text if len(text) <= limit else f"{text[: limit - 13]}~{digest(text, 12)}"


def number_text(number: int | float) -> str:
    return str(int(number)) if isinstance(number, float) and number.is_integer() else str(number)


def without_zero_fraction(text: str) -> str:
    """2.0 is 2, but version 3.10 is not 3.1 and postcode 007 is not 7."""
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


@lru_cache(maxsize=4096, typed=True)
def attribute_text(value: Scalar) -> str:
    """The one spelling of an attribute's value, whether it came from CSV, JSON or YAML."""
    if not isinstance(value, str):
        return shorten(number_text(value).lower())
    text = unicodedata.normalize("NFC", printable(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    if _EXPONENT.fullmatch(text):
        return number_text(float(text))
    return shorten(without_zero_fraction(text))
