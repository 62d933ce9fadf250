"""What can be said of an event without scoring it: its attributes, and a few derived facts."""

import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from xxhash import xxh32_intdigest

from antimode.events.event import Event, Scalar, attribute_text

Feature = Scalar | tuple[str, ...]
"""A tuple is a set of words or tools."""

_WORD = re.compile(r"[^\W\d_]{3,24}")
_WORD_CHARS = 2000
_SCRIPT_CHARS = 200


@lru_cache(maxsize=8192)
def _script_of(letter: str) -> str:
    name = unicodedata.name(letter, "unknown").partition(" ")[0].lower()
    return "cjk" if name.startswith(("hiragana", "katakana", "halfwidth")) else name


def _script(event: Event) -> str | None:
    start = (event.input or "")[:_SCRIPT_CHARS]
    if start.isascii():
        return "latin" if start.lower() != start.upper() else None
    scripts = Counter(map(_script_of, filter(str.isalpha, start)))
    return scripts.most_common(1)[0][0] if scripts else None


def words_of(text: str) -> tuple[str, ...]:
    return tuple(map(sys.intern, dict.fromkeys(_WORD.findall(text[:_WORD_CHARS].lower()))))


def _words(event: Event) -> tuple[str, ...] | None:
    return None if event.input is None else words_of(event.input)


def _tools(event: Event) -> tuple[str, ...] | None:
    if event.tool_calls is None:
        return None
    return tuple({attribute_text(call.name): None for call in event.tool_calls})


SETS: dict[str, Callable[[Event], Feature | None]] = {"input": _words, "tools": _tools}
DERIVED: dict[str, Callable[[Event], Feature | None]] = {
    "input_chars": lambda event: None if event.input is None else len(event.input),
    "output_chars": lambda event: None if event.output is None else len(event.output),
    "context_chars": lambda event: None if event.context is None else sum(map(len, event.context)),
    "script": _script,
    "hour": lambda event: None if event.time is None else int(event.time // 3600 % 24),
    "variant": lambda event: event.variant,
    "model": lambda event: event.model,
    "input_tokens": lambda event: event.input_tokens,
    **SETS,
}
LENGTHS = frozenset({"input_chars", "output_chars", "context_chars", "input_tokens"})
_WITHOUT_WORDS = tuple(entry for entry in DERIVED.items() if entry[0] != "input")


def feature(event: Event, name: str) -> Feature | None:
    """An attribute wins over the derived fact of the same name."""
    if name in event.attributes:
        return event.attributes[name]
    return DERIVED[name](event) if name in DERIVED else None


def features(event: Event) -> dict[str, Feature]:
    """All but the input's words, which may be kept only once they are redacted."""
    derived = {
        name: value for name, derive in _WITHOUT_WORDS if (value := derive(event)) is not None
    }
    return derived | event.attributes


def fingerprint(attribute: str, value: Scalar) -> int:
    """A short hash, by which a value is found again where it is not kept."""
    return xxh32_intdigest(f"{attribute}={attribute_text(value)}".encode(errors="replace"))


def as_number(value: Feature | None) -> float:
    """NaN for anything but a finite number, or the text of one."""
    try:
        number = float(value) if isinstance(value, int | float | str) else math.nan
    except ValueError:
        return math.nan
    return number if math.isfinite(number) and not isinstance(value, bool) else math.nan
