"""Which variant a request gets. The service links to this file, so the two cannot disagree."""

import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import Any, cast
from uuid import UUID

SPLIT_SECONDS = 300.0
"""How long a split is served with no word from the guard, which may have reverted it."""
_LONGEST = 200
"""Of a value that an audience can name. A request's text is not worth comparing."""


@dataclass(frozen=True)
class Flag:
    id: str
    """The attempt's. It is hashed with the unit, so the same users do not try every canary."""
    baseline: str
    canary: str
    weight: float = 0.0
    mirror: float = 0.0
    audiences: list[str] = field(default_factory=list)
    """Those that get the canary whatever the weight, each as `attribute=value`."""
    excepted: list[str] = field(default_factory=list)
    """Those that get the baseline whatever the weight, and are never mirrored."""
    config: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each arm's payload, by variant."""
    running: bool = True
    """Otherwise every unit gets the live variant, which the weight of 0 or 1 names."""
    unguarded: bool = False
    """The guard has not looked for too long, so every unit gets the baseline."""
    reverted: list[str] = field(default_factory=list)
    """The `revert_key` of each of this name's latest attempts that was reverted or rolled back."""
    restored: str = ""
    """Marks an attempt that came back from a backup, on which a person decides anew."""

    @property
    def revert_key(self) -> str:
        return self.id + self.restored

    def audiences_with(self, attributes: Mapping[str, object]) -> list[str]:
        """Those that it names, invited or excepted, which a request is in."""
        return audiences_of(attributes, [*self.audiences, *self.excepted])

    def arm_of(self, unit: str, audiences: list[str]) -> str:
        """A unit has a fixed place in an attempt, so the canary keeps it as the weight rises."""
        if self._keeps_out(audiences):
            return self.baseline
        is_canary = audiences or _is_drawn(f"{self.id}/{unit}", self.weight)
        return self.canary if is_canary else self.baseline

    def origin(self, name: str, audiences: list[str], fallback: bool) -> dict[str, Any]:
        """An event's `rollout`. It names the audiences, since the event may lack the attributes."""
        origin = {"name": name, "attempt": self.id, "fallback": fallback}
        return origin | ({"audiences": audiences} if audiences else {})

    def mirrors(self, audiences: list[str]) -> bool:
        """Whether such a request takes part in a shadow step, drawn or not."""
        return bool(self.mirror) and not self._keeps_out(audiences)

    def _keeps_out(self, audiences: list[str]) -> bool:
        return self.unguarded or any(audience in self.excepted for audience in audiences)

    def is_drawn_to_mirror(self, unit: str) -> bool:
        """Whole units, so that the canary has each conversation from its start."""
        return _is_drawn(f"{self.id}/mirror/{unit}", self.mirror)


def audiences_of(attributes: Mapping[str, object], audiences: Collection[str]) -> list[str]:
    """Those of the `audiences` that a request is in. Its attributes may be under `attributes`."""
    if not audiences:
        return []
    named = {audience: tuple(map(_spelt, audience.split("=", 1))) for audience in audiences}
    held = {
        (path, _spelt(value))
        for path in {pair[0] for pair in named.values()}
        for group in (attributes, attributes.get("attributes"))
        for value in _values_at(path, group)
        if isinstance(value, str | int | float | Enum | UUID) and len(str(value)) <= _LONGEST
    }
    return [audience for audience in audiences if named[audience] in held]


def _values_at(path: str, given: object) -> Iterator[object]:
    """By dotted path. A list's items have the list's own path, and also that with their index."""
    is_list = isinstance(given, list | tuple | set | frozenset)
    items = [*cast(Collection[object], given)] if is_list else [given]
    if not path:
        yield from items
        return
    for key, value in chain(*map(_members, items), enumerate(items) if is_list else ()):
        # A key may have dots of its own.
        if f"{path}.".startswith(f"{(name := _spelt(key))}."):
            yield from _values_at(path[len(name) + 1 :], value)


def _members(value: object) -> Iterable[tuple[object, object]]:
    """Of whatever is sent as a JSON object: a mapping, a Pydantic model or a dataclass."""
    if isinstance(value, Mapping):
        return value.items()
    kind = type(value)
    names = getattr(kind, "model_fields", None) or getattr(kind, "__dataclass_fields__", ())
    return [(name, getattr(value, name, None)) for name in names]


def _spelt(value: object) -> str:
    """One spelling for a value, whether it was typed, or sent from Python or as JSON."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip().casefold())


def _is_drawn(key: str, share: float) -> bool:
    """The guard samples and groups units by another hash, or its groups would follow the arms."""
    digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest) < share * 2**48
