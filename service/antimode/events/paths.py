"""Finding a value in a record by a dotted path, however the keys are capitalised."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from antimode.events.event import printable, shorten
from antimode.events.values import structure

_GAPS = re.compile(r"[\s_()-]+")
_BRACKETS = re.compile(r"\[(-?\d+)\]")
_INDEX = re.compile(r"-?[0-9]{1,9}")

Start = tuple[Any, str]
"""A top-level key, and the path below it."""


def described(field: str, start: Start) -> str:
    """What an error calls a field that is read from there."""
    source = f"{shorten(printable(str(start[0])))}.{start[1]}".rstrip(".")
    return f"field '{field}'" if source == field else f"field '{field}' (from '{source}')"


def folded(key: object) -> str:
    """`Latency (ms)`, `latency-ms` and `latencyMs` all stand for `latency_ms`."""
    return _GAPS.sub("", str(key).casefold())


def find_key(name: str, keys: Collection[Any]) -> Any:
    """The key that stands for `name`, or None. The exact spelling wins."""
    if name in keys:
        return name
    wanted = folded(name)
    # `_id` and `_time` are a database's own, beside the record's.
    found = [key for key in keys if folded(key) == wanted and not str(key).startswith("_")]
    if len(found) > 1:
        raise ValueError(f"several keys differ from '{name}' only in case or spacing")
    return found[0] if found else None


def first_step(path: str, keys: Collection[Any]) -> Start | None:
    """The key at which `path` starts, and the rest of it. The longest literal key wins."""
    if path in keys:
        return path, ""
    splits = _splits(path)
    for head, rest in splits:
        if head in keys:
            return head, rest
    for head, rest in splits:
        if (key := find_key(head, keys)) is not None:
            return key, rest
    return None


def steps_of(path: str) -> list[str]:
    return _BRACKETS.sub(r".\1", path).split(".")


@lru_cache(maxsize=1024)
def _splits(path: str) -> list[tuple[str, str]]:
    parts = steps_of(path)
    return [(".".join(parts[:n]), ".".join(parts[n:])) for n in range(len(parts), 0, -1)]


def follow(value: Any, path: str) -> Any:
    """What lies at `path` below `value`, or None."""
    while path:
        if type(value) is not dict:
            try:
                value = structure(value)
            except ValueError:
                return None
        if isinstance(value, dict):
            if (step := first_step(path, value)) is None:
                return None
            value, path = value[step[0]], step[1]
        elif isinstance(value, list):
            head, _, path = path.partition(".")
            if not _INDEX.fullmatch(head) or not -len(value) <= int(head) < len(value):
                return None
            value = value[int(head)]
        else:
            return None
    return value
