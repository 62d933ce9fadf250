"""Whose request an event may be, as hashes, so that an erasure finds it by what was never kept."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from xxhash import xxh32_intdigest

from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.event import MAX_LABEL_CHARS, Event, Scalar, attribute_text
from antimode.events.paths import steps_of
from antimode.events.plans import attribute_name, is_text_name
from antimode.events.values import structure

_NAMING = {"id", "pair", "variant", "model", "attributes", "tool_calls"}
_NAMES_NOBODY = {*Event.__struct_fields__, "rollout"} - _NAMING
_TOP = 0
"""The hash of the empty path. Each step is hashed onto its parent's, so depth costs nothing."""
_MOST_INDEXES = 8
_PLAIN = re.compile(rf"(?![-+.0-9e]+$)[!-~]{{1,{MAX_LABEL_CHARS}}}")
"""A short ASCII word that is no number, as most ids are, needs no respelling."""


def owner_hash(path: str, value: Scalar) -> int:
    """The same in any letter case, unlike the `fingerprint` by which the guard knows a value."""
    return _hash(_field(_TOP, path)[0], value)


def audience_hash(audience: str) -> int:
    path, _, value = audience.partition("=")
    return owner_hash(path, value)


def hashes_sought(path: str, value: str) -> set[int]:
    """A number in the path may be an object's key, or an index. A list matches by any item."""
    paths = {_TOP}
    for step in steps_of(path):
        is_index = step.removeprefix("-").isdecimal() and len(paths) < 2**_MOST_INDEXES
        paths = {_field(parent, step)[0] for parent in paths} | (paths if is_index else set())
    return {_hash(each, value) for each in paths}


def fingerprints(event: Event, sent: bytes) -> tuple[int, ...]:
    """Of its unit, its attributes, and every other field of the record as it was `sent`."""
    attributes = event.attributes
    found = [owner_hash(name, value) for name, value in attributes.items()]
    if event.unit is not None:
        found.append(owner_hash("unit", event.unit))
    try:
        record = decode_record(sent)
    except InputError:
        record = None
    for key, value in record.items() if isinstance(record, dict) else ():
        if key in _NAMES_NOBODY or (key == "attributes" and value == attributes):
            continue
        path, is_text = (_TOP, False) if key == "attributes" else _field(_TOP, key)
        if type(value) in (dict, list) or _may_be_json(value):
            found += _hashes_within(path, is_text, value)
        elif not is_text and _may_name(value) and attributes.get(key) != value:
            found.append(_hash(path, value))
    return tuple(dict.fromkeys(found))


def _hashes_within(path: int, is_text: bool, value: Any) -> list[int]:
    """Of all its leaves. A list's items all have the list's own path."""
    found, waiting = [], [(path, is_text, value)]
    while waiting:
        path, is_text, value = waiting.pop()
        if _may_be_json(value):
            with suppress(ValueError):
                value = structure(value)
        if type(value) is dict:
            waiting += [(*_field(path, key), inner) for key, inner in value.items()]
        elif type(value) is list:
            waiting += [(path, is_text, item) for item in value]
        elif not is_text and _may_name(value):
            found.append(_hash(path, value))
    return found


def _may_be_json(value: object) -> bool:
    return type(value) is str and ("{" in value or "[" in value)


def _may_name(value: object) -> bool:
    """A fraction names nobody, and an embedding would have hundreds."""
    return value.is_integer() if type(value) is float else value is not None


@lru_cache(maxsize=1024)
def _field(parent: int, key: str) -> tuple[int, bool]:
    """The hash of its path, and whether it holds text."""
    for step in steps_of(key.casefold()):
        parent = xxh32_intdigest(attribute_name(step).encode(), parent)
    return parent, holds_text(key)


def _hash(path: int, value: Scalar) -> int:
    folded = value.casefold() if isinstance(value, str) else value
    text = folded if type(folded) is str and _PLAIN.fullmatch(folded) else attribute_text(folded)
    return xxh32_intdigest(f"={text}".encode(), path)


def holds_text(path: str) -> bool:
    """Such a field holds what was asked or answered, and so selects no erasure."""
    return is_text_name(path.rpartition(".")[2])
