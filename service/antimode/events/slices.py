"""The slices that an event belongs to."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from antimode.events.columns import read_repeated
from antimode.events.event import MAX_LABEL_CHARS, Event, Scalar, attribute_text, shorten
from antimode.events.features import LENGTHS, as_number
from antimode.events.rules import Clause, Rule, is_rule, parse_rule, rule_text

ALL = "all"
TOPIC, TOPIC_NAME = "topic:", r'[^\s/\\.:=<>&"\x00]+'
MAX_VALUE_CHARS = 64
WITHHELD_VALUE = "(withheld)"
_MAX_RULE_CHARS = 1024

AttributeName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_CHARS)
]


def _check_slice(text: str) -> str:
    if text.startswith(TOPIC) and not re.fullmatch(TOPIC_NAME, text.removeprefix(TOPIC)):
        raise ValueError("write a topic as topic:NAME by itself, for the file topics/NAME.json")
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
"""Each an attribute's name, a rule or a saved topic."""


def is_public(condition: Clause, declared: Collection[str]) -> bool:
    """Whether its value may leave the service: a declared slice's, or one that we measured."""
    feature, operator, value = condition
    if feature in declared or feature == "variant" or operator == "is":
        return True
    is_measured = (feature in LENGTHS or feature == "hour") and not math.isnan(as_number(value))
    return is_measured or condition in _conditions_in(tuple(declared))


@lru_cache(maxsize=64)
def _conditions_in(slices: tuple[str, ...]) -> set[Clause]:
    return {condition for text in slices if is_rule(text) for condition in parse_rule(text)}


def without_values(rule: Rule, declared: Collection[str]) -> Rule:
    """It is still a rule, so a range, which needs a number, becomes an equality."""
    conditions = (
        c
        if is_public(c, declared)
        else Clause(c.feature, "=" if c.operator[0] in "<>" else c.operator, WITHHELD_VALUE)
        for c in rule
    )
    return tuple(dict.fromkeys(conditions))


@lru_cache(maxsize=8192, typed=True)
def _label(attribute: str, value: Scalar) -> str:
    return f"{attribute}={shorten(attribute_text(value), MAX_VALUE_CHARS)}"


def _meets(rule: Rule, event: Event) -> bool:
    return all(condition.holds(event) for condition in rule)


def _asks(is_of_topic: Callable[[str], bool], event: Event) -> bool:
    return bool(event.input and is_of_topic(event.input))


class Slicer:
    def __init__(
        self, slices: Slices, topics: Mapping[str, Callable[[str], bool]] | None = None
    ) -> None:
        """`topics` has a test of the input for each slice that is a topic."""
        self.dimensions = list(slices)
        rules = {text: parse_rule(text) for text in slices if is_rule(text)}
        self._tests = {text: partial(_meets, rule) for text, rule in rules.items()}
        self._tests |= {text: partial(_asks, holds) for text, holds in (topics or {}).items()}
        self.attributes = {name for name in slices if name not in self._tests} | {
            condition.feature
            for rule in rules.values()
            for condition in rule
            if condition.operator != "has"
        }
        self.spellings = [(c.feature, c.value) for rule in rules.values() for c in rule]

    def labels(self, events: Sequence[Event]) -> list[list[str | None]]:
        """A column for each dimension: the event's slice, such as `language=de`, or None."""
        return [self._column(name, events) for name in self.dimensions]

    def _column(self, name: str, events: Sequence[Event]) -> list[str | None]:
        if test := self._tests.get(name):
            return [name if test(event) else None for event in events]
        found = [event.attributes.get(name) for event in events]
        return read_repeated(partial(_label, name), found)
