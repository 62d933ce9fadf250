"""The values of undeclared attributes, which the guard never learns.

Its sentences hold a placeholder, so they can go to hooks, controllers and viewers as they are.
The values wait in these two tables, which only a reviewer's request and an erasure read.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Table
from antimode.guard.inference.hidden import HiddenSlice

Model = TypeVar("Model", bound=BaseModel)
_Named = list[tuple[HiddenSlice, str | None]]

RECENT_VALUES = Table("values", str, "json")
"""One for each day. By its trait's code: each value that a rollout has seen."""
NAMED_VALUES = Table("values/named", _Named, "json")
"""By attempt: each slice that has a placeholder, with its value unless that is gone."""
_DAY, _DAYS_KEPT = 86400, 3


def remember(change: Change, values: Mapping[int, str], now: float) -> None:
    if values:
        today = RECENT_VALUES.part(int(now // _DAY))
        for code, value in values.items():
            today.put(change, str(code), value)
        change.expire(today.name, _DAYS_KEPT * _DAY - now % _DAY)


def _recent(store: Store) -> list[Table[str]]:
    """With tomorrow's, since another replica's clock may be ahead."""
    today = int(store.now() // _DAY)
    return [RECENT_VALUES.part(today - age) for age in range(-1, _DAYS_KEPT)]


def keep_named(store: Store, change: Change, attempt: str, slices: Sequence[HiddenSlice]) -> None:
    """Keeps the values of an attempt's new placeholders for as long as the attempt."""
    if not slices:
        return
    (stored,) = store.get(NAMED_VALUES.name, [attempt])
    named = NAMED_VALUES.decode(stored) if stored else []
    if new := slices[len(named) :]:
        codes = [str(found.code) for found in new]
        values = {k: v for table in _recent(store) for k, v in table.get(store, codes).items()}
        change.expect(NAMED_VALUES.name, attempt, stored)
        NAMED_VALUES.put(change, attempt, named + [(s, values.get(str(s.code))) for s in new])


def revealed(store: Store, attempt: str, told: Model) -> Model:
    """What is told of an attempt, with the values in place of their placeholders."""
    named = NAMED_VALUES.get(store, [attempt]).get(attempt, [])
    for index, (found, value) in enumerate(named):
        if value is not None:
            told = _replaced(told, found.placeholder(index), found.where(value))
    return told


def _replaced(told: Any, old: str, new: str) -> Any:
    if isinstance(told, BaseModel):
        return told.model_copy(update={name: _replaced(part, old, new) for name, part in told})
    if isinstance(told, list):
        return [_replaced(part, old, new) for part in told]
    return told.replace(old, new) if isinstance(told, str) else told


def erase_values(store: Store, fingerprints: Collection[int]) -> None:
    """A trait's code is its value's fingerprint."""

    def delete(change: Change) -> None:
        for table in _recent(store):
            for code in store.keys(table.name):
                if int(code) in fingerprints:
                    change.delete(table.name, code)

    transact(store, delete)
    NAMED_VALUES.rewrite(
        store, lambda named: [(s, None if s.code in fingerprints else value) for s, value in named]
    )
