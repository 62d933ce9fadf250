"""People type `Setup`, `SETUP` and `setup` into a table, and mean one value."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from antimode.events.event import Scalar

_MAX_VALUES = 4096
_EXACT = frozenset({"id", "pair", "unit", "variant", "input", "output", "reference"})


class TypedRecord(dict[str, Any]):
    """A row of a table, which a person may have typed."""


@lru_cache(maxsize=_MAX_VALUES)
def _folded(value: str) -> str:
    return " ".join(normalize("NFKC", value).casefold().split())


class Spellings:
    """The first spelling of each attribute's values. Those that are `given` come before any row."""

    def __init__(self, given: Iterable[tuple[str, str]]) -> None:
        self._first: dict[str, dict[str, str]] = defaultdict(dict)
        for name, value in given:
            self.unify({name: value})

    def unify(self, attributes: dict[str, Scalar]) -> None:
        for name, value in attributes.items():
            if isinstance(value, str) and name not in _EXACT:
                known, key = self._first[name], _folded(value)
                if key in known:
                    attributes[name] = known[key]
                elif len(known) < _MAX_VALUES:
                    known[key] = value
