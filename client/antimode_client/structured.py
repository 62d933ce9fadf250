"""A function's own structured answer: as plain values, and streamed as pieces that grow.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date
from typing import Any

from .replies import is_opaque


class Partials:
    """The last piece is the answer only if it has all that the others said."""

    def __init__(self) -> None:
        self.answer: Any = None
        self._said: Any = None
        self._is_broken = False

    def is_continued_by(self, piece: Any) -> bool:
        return _extends(_copied(piece), self._said)

    def add(self, piece: Any) -> None:
        if self._is_broken:
            return
        said = _copied(piece, exclude_unset=True)
        is_structured = isinstance(said, dict | list)
        if is_structured and _extends(said, self._said):
            self._said, self.answer = said, _copied(piece)
        # A parser may leave out a value for as long as it cannot read it, such as `120.`.
        elif not (is_structured and _extends(self._said, said)):
            self._is_broken, self._said, self.answer = True, said, None


def plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def _copied(value: Any, exclude_unset: bool = False) -> Any:
    """As plain values. None if it holds an SDK's object, as a graph's state does."""

    def own(part: Any) -> Any:
        if is_opaque(part):
            raise TypeError
        if hasattr(part, "model_dump"):
            return part.model_dump(mode="json", exclude_unset=exclude_unset)
        return plain(part)

    try:
        return json.loads(json.dumps(value, default=own))
    except (TypeError, ValueError):
        return None


def _extends(new: Any, old: Any) -> bool:
    match old, new:
        case dict(), dict():
            return all(name in new and _extends(new[name], part) for name, part in old.items())
        case list(), list():
            return len(new) >= len(old) and all(map(_extends, new, old))
        case str(), str():
            # Escaped, since a piece may end between the two halves of an emoji.
            return json.dumps(new).startswith(json.dumps(old)[:-1])
        case int() | float(), int() | float():
            return True
    return old is None
