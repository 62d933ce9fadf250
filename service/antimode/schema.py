"""The base of every settings model, durations and times, and plain errors for bad values."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from antimode.errors import InputError

STORED = "stored"
"""The context in which a model is read back from the store."""
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) *(ms|s|m|h|d) *", re.IGNORECASE)
_PLAINLY = {
    "missing": "this is needed",
    "string_too_short": "this is needed",
    "string_too_long": "keep it to {max_length} characters",
    "too_short": "give at least {min_length}",
    "too_long": "give at most {max_length}",
    "greater_than": "it must be over {gt}",
    "greater_than_equal": "it must be at least {ge}",
    "less_than": "it must be under {lt}",
    "less_than_equal": "it must be at most {le}",
    "finite_number": "expected a finite number",
    "literal_error": "expected {expected}",
    "enum": "expected {expected}",
    "json_invalid": "this is not JSON ({error})",
    "timezone_aware": "give the time zone, as in 2026-03-04T02:14Z",
}
"""Our own words for pydantic's errors, by their type."""
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "datetime": "a time such as 2026-03-04T02:14Z",
    **dict.fromkeys(("list", "tuple", "set", "sequence"), "a list"),
    **dict.fromkeys(("dict", "mapping", "model", "dataclass"), "keys and values"),
}
"""What was expected, by the first word of a pydantic error's type, as in `int_parsing`."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, or all of them."""
    known = list(choices)
    near = max(known, key=lambda choice: _likeness(word, choice), default="")
    if _likeness(word, near)[0] >= 0.6:
        return f"did you mean '{near}'?"
    return f"choose from: {', '.join(known)}"


def _likeness(word: str, choice: str) -> tuple[float, float]:
    """From 0 to 1, and then a figure that breaks ties in favour of swapped letters."""
    word, choice = word.casefold(), choice.casefold()
    whole = difflib.SequenceMatcher(None, choice, word)
    own, other = ({*re.findall(r"[^\W_]+", text)} for text in (word, choice))
    if own and own <= other:
        # All of its words are in the choice, as `latency` is in `latency_p95`: that is near.
        return max(whole.ratio(), 0.7), whole.quick_ratio()
    # In `language=german`, the attribute alone must not make every language look near.
    sides = zip(choice.split("=", 1), word.split("=", 1), strict=False)
    return min(difflib.SequenceMatcher(None, *side).ratio() for side in sides), whole.quick_ratio()


def parse_duration(value: Any) -> Any:
    """Seconds from `90`, `10s`, `5m` or `1h30m`."""
    if isinstance(value, bool):
        raise ValueError("expected a duration such as 10s, 5m or 1h")
    if not isinstance(value, str) or re.fullmatch(r"\d+(\.\d+)?", value.strip()):
        return value
    parts = _DURATION_PART.findall(value)
    if not parts or _DURATION_PART.sub("", value).strip():
        raise ValueError(f"'{value}' is not a duration such as 10s, 5m or 1h")
    return sum(float(amount) * _SECONDS[unit.lower()] for amount, unit in parts)


def format_duration(seconds: float, digits: int = 3) -> str:
    for unit in ("d", "h", "m"):
        if seconds >= 2 * _SECONDS[unit] or seconds == _SECONDS[unit]:
            return f"{float(f'{seconds / _SECONDS[unit]:.{digits}g}'):g}{unit}"
    return f"{float(f'{seconds:.{digits}g}'):g}s"


def moment(unix_seconds: float) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)


def listed(value: Any) -> Any:
    """One value may stand for a list of it."""
    return value if isinstance(value, list | tuple) else [value]


def spelled(pattern: str, how: str) -> AfterValidator:
    """Like a field's `pattern`, but its error is in words."""

    def check(text: str | None) -> str | None:
        if text is not None and not re.fullmatch(pattern, text):
            raise ValueError(f"expected {how}")
        return text

    return AfterValidator(check)


PLAIN_NAME = spelled(
    r"[A-Za-z0-9][A-Za-z0-9._-]*", "letters and digits, with . _ or - after the first, and no space"
)
Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0, allow_inf_nan=False)]
PositiveDuration = Annotated[Duration, Field(gt=0)]


def seconds_of(text: str, place: str) -> float:
    """A duration from outside the configuration. `place` names its option in the error."""
    with plain_errors(place):
        return TypeAdapter(PositiveDuration).validate_python(text)


class Section(BaseModel):
    """Immutable settings that refuse an unknown key and suggest the near match.

    In a stored record an unknown key is a later release's option, and is kept as it is.
    """

    model_config = ConfigDict(
        frozen=True, extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict) and info.context != STORED:
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    raise ValueError(f"unknown key '{key}'; {suggest(str(key), known)}")
        return given


@contextmanager
def plain_errors(place: object = None) -> Iterator[None]:
    """Bad input within, pydantic's errors too, is an InputError that begins with the place."""
    try:
        yield
    except (InputError, ValidationError) as error:
        problem = explain(error.errors()) if isinstance(error, ValidationError) else str(error)
        raise InputError(f"{place}: {problem}" if place else problem) from None


def explain(errors: Sequence[Any]) -> str:
    """Pydantic's errors as `place: problem`, without the values, which may be secrets or text."""
    problems: dict[str, str] = {}
    for error in errors[:5]:
        place = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
        # A value that may have several types gets an error for each.
        if not any(f"{place}.".startswith(f"{earlier}.") for earlier in problems):
            problems[place] = _plainly(error)
    return "; ".join(f"{place}: {said}" if place else said for place, said in problems.items())


def _plainly(error: Any) -> str:
    kind = error["type"]
    if kind == "value_error":
        return str(error["msg"]).removeprefix("Value error, ")
    if kind in _PLAINLY:
        return _PLAINLY[kind].format(**error.get("ctx", {}))
    expected = _EXPECTED.get(kind.partition("_")[0])
    return f"expected {expected}" if expected else "that cannot be read"
