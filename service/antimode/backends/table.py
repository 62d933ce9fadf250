"""Typed records: how each is read, and written on condition that it has not changed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, Self, TypeVar

import msgspec

from antimode.backends.store import Change, Store, transact
from antimode.packing import decode_other, encode_other, pack, unpack

Value = TypeVar("Value")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Table(Generic[Value]):
    name: str
    kind: type[Value]
    encoding: Literal["packed", "json", "msgpack"] = "packed"

    def part(self, *names: object) -> Self:
        """One of a family of tables, each of which can expire by itself."""
        return type(self)("/".join(map(str, (self.name, *names))), self.kind, self.encoding)

    def get(self, store: Store, keys: Iterable[str]) -> dict[str, Value]:
        """The values of the keys that exist, in the keys' order."""
        keys = list(keys)
        found = zip(keys, store.get(self.name, keys), strict=True)
        return {key: self.decode(stored) for key, stored in found if stored}

    def read(self, store: Store) -> dict[str, Value]:
        return {key: self.decode(stored) for key, stored in store.read(self.name).items()}

    def put(self, change: Change, key: str, value: Value) -> None:
        change.put(self.name, key, self.encode(value))

    def rewrite(self, store: Store, edit: Callable[[Value], Value | None]) -> None:
        """Replaces each record with what `edit` makes of it. Where that is None, it is deleted."""

        def attempt(change: Change) -> None:
            for key, stored in store.read(self.name).items():
                value = edit(self.decode(stored))
                if (edited := None if value is None else self.encode(value)) != stored:
                    change.expect(self.name, key, stored)
                    change.writes[self.name, key] = edited

        transact(store, attempt)

    def encode(self, value: Value) -> bytes:
        if self.encoding == "packed":
            return pack(value)
        encode = msgspec.json.encode if self.encoding == "json" else msgspec.msgpack.encode
        return encode(value, enc_hook=encode_other)

    def decode(self, stored: bytes) -> Value:
        if self.encoding == "packed":
            return unpack(stored, self.kind)
        if self.encoding == "json":
            return msgspec.json.decode(stored, type=self.kind, dec_hook=decode_other)
        return msgspec.msgpack.decode(stored, type=self.kind)


@dataclass(frozen=True)
class StoredValue(Generic[Value]):
    """One key of a table. While it is absent, it reads as its `default`."""

    table: Table[Value]
    key: str
    default: Callable[[], Value] | None = None

    def read(self, store: Store) -> Value:
        return Held(store, self).value

    def update(self, store: Store, edit: Callable[[Value, Change], Result]) -> Result:
        """Let `edit` change it in place and add other writes, until all of that commits."""

        def attempt(change: Change) -> Result:
            held = Held(store, self)
            result = edit(held.value, change)
            held.save(change)
            return result

        return transact(store, attempt)


class Held(Generic[Value]):
    """A record in memory. If a change that it was saved to does not commit, discard it."""

    def __init__(self, store: Store, place: StoredValue[Value]) -> None:
        self._table, self._key = place.table, place.key
        (self._stored,) = store.get(place.table.name, [place.key])
        default = place.default or place.table.kind
        self.value = place.table.decode(self._stored) if self._stored else default()

    def save(self, change: Change) -> None:
        """Write `value`, on condition that the store holds what was last read or saved here."""
        change.expect(self._table.name, self._key, self._stored)
        if (updated := self._table.encode(self.value)) != self._stored:
            change.put(self._table.name, self._key, updated)
            self._stored = updated
