"""One promptfoo assertion as the criterion that gives the same score, where there is one."""

import csv
import re
from collections.abc import Callable
from typing import Any

import re2

from antimode.events.event import number_text

Load = Callable[[str], Any]
"""Reads a `file://` reference, or YAML given as text."""

_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_TEMPLATE = re.compile(r"\{[{%#]")
_CONTAINS = re.compile(r"(i?)contains(?:-(all|any))?")
_ADVICE = {
    r"javascript|python|ruby|webhook": "it runs code; write it as a `python` criterion",
    r"llm-rubric|model-graded.*|g-eval|factuality|context-.*|answer-relevance": (
        "it needs a model; write it as a `judge` criterion"
    ),
    r"cost|latency": "the guard holds this to the baseline's; see `guard.tolerances`",
}
_SPACE = r"\t-\r\p{Zs}\x{2028}\x{2029}\x{feff}"
_TOKEN = re.compile(r"(?s)\\u[0-9a-fA-F]{4}|\\.|\[\^?\]?|\(\?<?.|.")
_SAME_ESCAPES = "dDwWbBtnvfrx"


class NotCarriedError(Exception):
    """Says why, without quoting the assertion's value."""


def criterion_of(assertion: dict[str, Any], load: Load) -> tuple[dict[str, Any], str | None]:
    """Its settings, and the test variable that must be the event's `reference`, if any."""
    kind = str(assertion.get("type"))
    negate, kind = kind.startswith("not-"), kind.removeprefix("not-")
    value, variable = assertion.get("value"), None
    for kinds, advice in _ADVICE.items():
        if re.fullmatch(kinds, kind):
            raise NotCarriedError(advice)
    if assertion.get("transform"):
        raise NotCarriedError("it transforms the output with code")
    if assertion.get("weight") == 0:
        raise NotCarriedError("with a weight of 0 it always passes")
    if isinstance(value, str) and (named := _VARIABLE.fullmatch(value)):
        variable = named[1]
        settings = _against_reference(kind)
    else:
        settings = _against_value(kind, value, load)
    if negate:
        settings["negate"] = True
    if assertion.get("weight", 1) != 1:
        settings["weight"] = assertion["weight"]
    return settings, variable


def _against_reference(kind: str) -> dict[str, Any]:
    if kind == "equals":
        return {"type": "match", "trim": False}
    if kind in ("contains", "icontains"):
        return {"type": "contains"} | ({"ignore_case": True} if kind == "icontains" else {})
    raise NotCarriedError("its value is a template")


def _against_value(kind: str, value: Any, load: Load) -> dict[str, Any]:
    if kind == "is-json":
        schema = load(value) if isinstance(value, str) and value else value
        if '"format"' in repr(schema).replace("'", '"'):
            raise NotCarriedError("its schema checks a `format`, which the `json` type does not")
        return {"type": "json"} | ({"schema": schema} if schema else {})
    if kind == "equals" and isinstance(value, dict | list):
        return {"type": "json", "schema": {"const": value}}
    if contains := _CONTAINS.fullmatch(kind):
        if contains[2] and isinstance(value, str):
            listed = next(csv.reader([_text(value).replace("\n", " ")], skipinitialspace=True))
            value = [text.strip() for text in listed if text.strip()]
        texts = value if contains[2] and isinstance(value, list) else [value]
        if not texts:
            raise NotCarriedError("it has no value")
        settings = {"type": "contains", contains[2] or "all": [_text(text) for text in texts]}
        return settings | ({"ignore_case": True} if contains[1] else {})
    if kind in ("equals", "starts-with"):
        end = r"\z" if kind == "equals" else ""
        return {"type": "regex", "pattern": rf"\A{re2.escape(_text(value))}{end}"}
    if kind == "regex":
        return {"type": "regex", "pattern": _in_re2(_text(value))}
    raise NotCarriedError("no built-in criterion scores the same")


def _text(value: Any) -> str:
    if isinstance(value, int | float):
        return number_text(value).lower()
    if not isinstance(value, str):
        raise NotCarriedError("its value is not text")
    if value.startswith(("file://", "package:")):
        raise NotCarriedError("its value comes from a file")
    if _TEMPLATE.search(value):
        raise NotCarriedError("its value is a template")
    return value


def _in_re2(pattern: str) -> str:
    """JavaScript has more spaces and line ends than RE2, and some syntax means other things."""
    parts, in_class = [], False
    for token in _TOKEN.findall(pattern):
        if token == r"\s":
            token = _SPACE if in_class else f"[{_SPACE}]"
        elif token == r"\S":
            # Within a class it nearly always stands beside \s, to mean any character.
            if in_class and r"\s" not in pattern:
                raise NotCarriedError("its pattern has \\S within a class")
            token = token if in_class else f"[^{_SPACE}]"
        elif token.startswith(r"\u") and len(token) > 2 and not re.match(r"(?i)\\ud[89a-f]", token):
            token = rf"\x{{{token[2:]}}}"
        elif (in_class and token[0] in "[(") or token == "]":
            in_class = in_class and not token.endswith("]")
            token = f"\\{token}" if token[0] == "[" else token
        elif _differs(token):
            raise NotCarriedError(f"its pattern has {token}, which RE2 lacks or reads otherwise")
        elif token[0] == "[":
            in_class = True
        elif token == "." and not in_class:
            token = r"[^\n\r\x{2028}\x{2029}]"
        parts.append(token)
    return "".join(parts)


def _differs(token: str) -> bool:
    if token.startswith("\\"):
        return token[1:2].isalnum() and token[1] not in _SAME_ESCAPES
    if token.startswith("(?"):
        return token != "(?:" and not re.fullmatch(r"\(\?<\w", token)
    return token in ("[]", "[^]")
