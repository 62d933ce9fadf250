"""The slices that an event belongs to."""

from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from antimode.events.event import MAX_LABEL_CHARS, Event, Scalar, attribute_text, shorten
from antimode.events.rules import is_rule, parse_rule, rule_text

ALL = "all"
MAX_VALUE_CHARS = 64
_MAX_RULE_CHARS = 1024

AttributeName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_CHARS)
]


def _check_slice(text: str) -> str:
    if is_rule(text):
        return rule_text(parse_rule(text))
    if len(text) > MAX_LABEL_CHARS:
        raise ValueError(f"an attribute's name has at most {MAX_LABEL_CHARS} characters")
    return text


def _check_slices(names: list[str]) -> list[str]:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ValueError(f"'{name}' is listed twice")
    return [name for name in names if not _is_value_of(name, names)]


def _is_value_of(text: str, names: list[str]) -> bool:
    """`language=de` is a slice already where `language` is declared, and must not count twice."""
    rule = parse_rule(text) if is_rule(text) else ()
    return len(rule) == 1 and rule[0].operator == "=" and rule[0].feature in names


_Slice = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=_MAX_RULE_CHARS),
    AfterValidator(_check_slice),
]
Slices = Annotated[list[_Slice], AfterValidator(_check_slices)]
"""Each an attribute's name, or a rule."""


@lru_cache(maxsize=8192, typed=True)
def _label(attribute: str, value: Scalar) -> str:
    return f"{attribute}={shorten(attribute_text(value), MAX_VALUE_CHARS)}"


class Slicer:
    def __init__(self, slices: Slices) -> None:
        self.dimensions = list(slices)
        self._rules = {text: parse_rule(text) for text in slices if is_rule(text)}
        self.attributes = {name for name in slices if name not in self._rules} | {
            condition.feature
            for rule in self._rules.values()
            for condition in rule
            if condition.operator != "has"
        }

    def labels(self, event: Event) -> list[str | None]:
        """For each dimension the event's slice, such as `language=de`, or None if it has none."""
        attributes = event.attributes
        return [
            (name if all(condition.holds(event) for condition in self._rules[name]) else None)
            if name in self._rules
            else (_label(name, attributes[name]) if name in attributes else None)
            for name in self.dimensions
        ]
