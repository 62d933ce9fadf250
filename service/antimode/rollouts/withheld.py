"""The values of undeclared attributes, in what is told of a rollout.

Its stored sentences hold placeholders, so they can go to hooks, controllers and viewers as they
are. The values of hidden slices wait in these two tables, which only a reviewer's request and an
erasure read. Those of audiences are in `Rollout.withheld`, since its flag needs them.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Table
from antimode.events.rules import Clause
from antimode.events.slices import is_public
from antimode.guard.inference.hidden import HiddenSlice
from antimode.guard.ramp import read_step
from antimode.guard.rollout import Rollout
from antimode.rollouts.status import RolloutSummary

Told = TypeVar("Told", bound=Rollout | RolloutSummary)
_Named = list[tuple[HiddenSlice, str | None]]

RECENT_VALUES = Table("values", str, "json")
"""One for each day. By its trait's code: each value that a rollout has seen."""
NAMED_VALUES = Table("values/named", _Named, "json")
"""By attempt: each slice that has a placeholder, with its value unless that is gone."""
_DAY, _DAYS_KEPT = 86400, 3
_ATTRIBUTE_CHARS = 170
"""So that a placeholder is no longer than an audience may be."""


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


def withhold_audiences(rollout: Rollout) -> None:
    """Call it before anything is said of a new attempt, so that no sentence can hold a value."""
    spec, placeholders = rollout.spec, dict[str, str]()
    for audience in dict.fromkeys([*rollout.inherited, *spec.invited, *spec.excepted]):
        attribute, _, value = audience.partition("=")
        is_private = not is_public(Clause(attribute, "=", value), rollout.plan.dimensions)
        if is_private and audience not in rollout.withheld:
            number = len(rollout.withheld) + len(placeholders) + 1
            placeholders[audience] = f"{attribute[:_ATTRIBUTE_CHARS]}=(withheld audience {number})"

    def withheld(step: float | str) -> float | str:
        audience = read_step(step).audience or ""
        is_private = audience in placeholders
        return str(step).replace(audience, placeholders[audience], 1) if is_private else step

    excepted = [placeholders.get(audience, audience) for audience in spec.excepted]
    rollout.spec = spec.model_copy(
        update={"steps": [*map(withheld, spec.steps)], "excepted": excepted}
    )
    rollout.inherited = [placeholders.get(audience, audience) for audience in rollout.inherited]
    rollout.withheld = rollout.withheld | {name: value for value, name in placeholders.items()}


def with_values(store: Store, rollout: Rollout, told: Told) -> Told:
    named = NAMED_VALUES.get(store, [rollout.id]).get(rollout.id, [])
    values = {
        found.placeholder(index): found.where(value)
        for index, (found, value) in enumerate(named)
        if value is not None
    }
    return _replaced(told, values | rollout.readable)


def _replaced(told: Told, new: Mapping[str, str]) -> Told:
    """A copy, with the phrases replaced in all of its text."""
    if not new:
        return told
    phrases = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    pattern = re.compile(rf"(?<!\w)(?:{phrases})(?!\w)")

    def copy(part: Any) -> Any:
        if isinstance(part, BaseModel):
            return part.model_copy(update={name: copy(field) for name, field in part})
        if isinstance(part, dict):
            return {copy(key): copy(value) for key, value in part.items()}
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        return pattern.sub(lambda found: new[found[0]], part) if type(part) is str else part

    return cast(Told, copy(told))


def kept_values(store: Store) -> set[str]:
    named = {value for each in NAMED_VALUES.read(store).values() for _, value in each if value}
    return named.union(*(table.read(store).values() for table in _recent(store)))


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
