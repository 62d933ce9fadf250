"""Rules such as `tenant=acme & input_chars>2000`: what discovery finds and a slice can be."""

import json
import math
import re
from typing import Literal, NamedTuple, cast

from antimode.events.event import Event, attribute_text
from antimode.events.features import SETS, Feature, as_number, feature

Operator = Literal["=", "!=", "<", "<=", ">", ">=", "has", "is"]

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_OPERATOR = r"!=|<=|>=|[=<>]| (?:has|is)(?= )"
_CONDITION = re.compile(
    rf'\s*({_QUOTED}|[^=<>&"]+?)\s*({_OPERATOR})\s*({_QUOTED}|[^=<>&"]+?)\s*(?:&(?=.)|$)'
)
_MARKS_A_RULE = re.compile(r"[=<>]|^(?:input|tools) has | is absent\b")
_NEEDS_QUOTES = re.compile(r'[=<>&"]|!$| (?:has|is) ')


class Clause(NamedTuple):
    feature: str
    operator: Operator
    value: str

    def __str__(self) -> str:
        operator = f" {self.operator} " if self.operator.isalpha() else self.operator
        return f"{_quoted(self.feature)}{operator}{_quoted(self.value)}"

    def holds(self, event: Event) -> bool:
        return self.is_met_by(feature(event, self.feature))

    def is_met_by(self, found: Feature | None) -> bool:
        """An absent feature meets `is absent` and nothing else."""
        if found is None or self.operator == "is":
            return found is None and self.operator == "is"
        if isinstance(found, tuple) or self.operator == "has":
            return self.operator == "has" and isinstance(found, tuple) and self.value in found
        if self.operator in ("=", "!="):
            return (attribute_text(found) == self.value) == (self.operator == "=")
        number, limit = as_number(found), float(self.value)
        if number == limit:
            return self.operator.endswith("=")
        return number < limit if self.operator.startswith("<") else number > limit


Rule = tuple[Clause, ...]


def rule_text(rule: Rule) -> str:
    return " & ".join(map(str, rule))


def is_rule(text: str) -> bool:
    return bool(_MARKS_A_RULE.search(text))


def parse_rule(text: str) -> Rule:
    conditions, position = [], 0
    while position < len(text):
        found = _CONDITION.match(text, position)
        if found is None:
            raise ValueError(
                f"cannot read the rule '{text}' from '{text[position:].strip()}'; "
                "write conditions such as tenant=acme & input_chars>2000"
            )
        name, value = (json.loads(t) if t[0] == '"' else t for t in (found[1], found[3]))
        conditions.append(_checked(name, cast(Operator, found[2].strip()), value))
        position = found.end()
    return tuple(conditions)


def _checked(name: str, operator: Operator, value: str) -> Clause:
    condition = Clause(name, operator, attribute_text(value))
    if operator == "has" and name not in SETS:
        raise ValueError(f"in '{condition}': only {' and '.join(SETS)} can be asked what they have")
    if operator == "is" and value != "absent":
        raise ValueError(f"in '{condition}': write '{name} is absent' or '{name}={value}'")
    if operator[0] in "<>" and math.isnan(as_number(value)):
        raise ValueError(f"in '{condition}': '{value}' is not a number")
    return condition._replace(value=value.lower()) if name == "input" else condition


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if _NEEDS_QUOTES.search(text) else text
