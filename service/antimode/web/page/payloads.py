"""How the canary's payload differs from the baseline's."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple

_MOST_DIFFERENCES = 50
_MOST_TOKENS = 2000
"""Matching takes quadratic time, so longer texts are matched by the line, or not at all."""
_WORDS, _LINES = re.compile(r"\w+|\s+|."), re.compile(r".*\n|.+")


class Segment(NamedTuple):
    text: str
    changed: bool


class Difference(NamedTuple):
    """One value as each arm has it. None where that arm lacks it."""

    place: str
    baseline: list[Segment] | None
    canary: list[Segment] | None


class Comparison(NamedTuple):
    differences: list[Difference]
    omitted: int
    """How many more differences there are than those listed."""
    same: list[str]
    """The places at which the arms agree."""


def compare(baseline: dict[str, Any], canary: dict[str, Any]) -> Comparison:
    # As JSON, since Python takes 1 and True for equal, and an application may not.
    ours, theirs = ({at: json.dumps(v) for at, v in _values(arm)} for arm in (baseline, canary))
    same = [_spelt(at) for at in ours if ours[at] == theirs.get(at)]
    places = [at for at in ours | theirs if ours.get(at) != theirs.get(at)]
    listed = [
        _difference(_spelt(at), ours.get(at), theirs.get(at)) for at in places[:_MOST_DIFFERENCES]
    ]
    return Comparison(listed, len(places) - len(listed), same)


def _values(value: Any, at: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict | list) and (value or not at):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(inner, (*at, key))
    else:
        yield at, value


def _spelt(at: tuple[str | int, ...]) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in at)[1:]


@lru_cache(maxsize=4 * _MOST_DIFFERENCES)
def _difference(place: str, *as_json: str | None) -> Difference:
    """Cached, because an open view asks every two seconds and payloads never change."""
    values = [json.loads(given) for given in as_json if given is not None]
    # Beside a value of another type a text keeps its quotes, or "1" would look like 1.
    are_texts = all(isinstance(value, str) and value for value in values)
    texts = [value if are_texts else json.dumps(value, ensure_ascii=False) for value in values]
    if are_texts and len(texts) == 2:
        return Difference(place, *_matched(*texts))
    whole = ([Segment(text, True)] for text in texts)
    return Difference(place, *(None if given is None else next(whole) for given in as_json))


def _matched(before: str, after: str) -> tuple[list[Segment], list[Segment]]:
    for pattern in (_WORDS, _LINES):
        old, new = pattern.findall(before), pattern.findall(after)
        if max(len(old), len(new)) <= _MOST_TOKENS:
            edits = SequenceMatcher(None, old, new).get_opcodes()
            return (
                [
                    Segment("".join(old[a:b]), kind != "equal")
                    for kind, a, b, _, _ in edits
                    if a < b
                ],
                [
                    Segment("".join(new[a:b]), kind != "equal")
                    for kind, _, _, a, b in edits
                    if a < b
                ],
            )
    return [Segment(before, True)], [Segment(after, True)]
