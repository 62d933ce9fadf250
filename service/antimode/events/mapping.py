"""From a record as the user's own logs write it to an event, by the plan for its keys."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec

from antimode.errors import InputError
from antimode.events import values
from antimode.events.columns import ReadingStep, add_columns, by_keys, read_column, transposed
from antimode.events.event import Event, Scalar
from antimode.events.plans import DISPENSABLE, Planner, ReadingPlan, attribute_name
from antimode.events.spellings import Spellings, TypedRecord

MAX_ATTRIBUTES = 256
_FEWEST_FOR_COLUMNS = 8
"""Fewer records with the same keys are quicker to read one by one."""
_DEFAULTS = msgspec.structs.asdict(Event())

Dropped = dict[int, list[str]]
"""By row, why each field that could not be read was left out."""


def _add_values(target: dict[str, Any], steps: list[ReadingStep], record: dict[Any, Any]) -> None:
    for key, name, read, field in steps:
        try:
            if (value := record[key]) is not None and (value := read(value)) is not None:
                target[name] = value
        except ValueError as error:
            raise InputError(f"{field}: {error}") from None


class EventParser:
    """`provided` and `attributes` are the score and attribute names that the configuration uses."""

    def __init__(
        self,
        fields: Mapping[str, str],
        provided: Collection[str],
        attributes: Collection[str] = (),
        spellings: Iterable[tuple[str, str]] = (),
    ) -> None:
        self._spellings = Spellings(spellings)
        planner = Planner(fields, provided, attributes)
        self._plans, self._sliced_fields = planner.plans, planner.sliced_fields

    def parse(self, record: object) -> Event:
        [event] = self.parse_all([record])
        if isinstance(event, InputError):
            raise event
        return event

    def parse_all(
        self, records: Sequence[Any], dropped: Dropped | None = None
    ) -> list[Event | InputError]:
        """With `dropped`, a field that cannot be read is left out, and noted there."""
        events: list[Any] = [None] * len(records)
        kinds = set(map(type, records))
        for rows in by_keys(records).values() if kinds <= {dict, TypedRecord} else ():
            if len(rows) >= _FEWEST_FOR_COLUMNS:
                with suppress(ValueError):
                    found = self._read_columns([records[row] for row in rows])
                    for row, event in zip(rows, found, strict=True):
                        events[row] = event
        for row in [row for row, event in enumerate(events) if event is None]:
            try:
                events[row] = self._read_one(records[row], row, dropped)
            except InputError as error:
                events[row] = error
        if TypedRecord in kinds:
            # In the order of the rows, since the first spelling stands.
            for record, event in zip(records, events, strict=True):
                if type(record) is TypedRecord and isinstance(event, Event):
                    self._spellings.unify(event.attributes)
        return events

    def _read_one(self, record: object, row: int, dropped: Dropped | None) -> Event:
        if not isinstance(record, dict):
            if not isinstance(record, Mapping):
                raise InputError("an event must be an object of fields and values")
            record = dict(record)

        def drop(name: str, field: str, error: ValueError) -> None:
            if dropped is None or name not in DISPENSABLE:
                raise InputError(f"{field}: {error}") from None
            dropped.setdefault(row, []).append(f"{field}: {error}")

        try:
            event, plan = Event(), self._plans[tuple(record)]
        except ValueError as error:
            raise InputError(f"the record: {error}") from None
        for key, name, read, field in plan.fields:
            try:
                if (value := record[key]) is not None and (value := read(value)) is not None:
                    setattr(event, name, value)
            except ValueError as error:
                drop(name, field, error)
        for derive, name, field in plan.derivations:
            try:
                derive(event, record)
            except ValueError as error:
                drop(name, field, error)
        _add_values(event.attributes, plan.attributes, record)
        _add_values(event.scores, plan.scores, record)
        self._finish([event], [record], plan)
        return event

    def _read_columns(self, records: Sequence[dict[Any, Any]]) -> list[Event]:
        """The same plan for many records at once. It raises if any of them has a fault."""
        columns, plan = transposed(records), self._plans[tuple(records[0])]
        scores: list[dict[str, Scalar]] = [{} for _ in records]
        fields: dict[str, list[Any]] = {"attributes": [{} for _ in records], "scores": scores}
        for key, name, read, _ in plan.fields:
            column = read_column(read, columns[key])
            if name in fields or _DEFAULTS[name] is not None:
                earlier = fields.get(name) or [_DEFAULTS[name]] * len(column)
                column = [
                    old if new is None else new for new, old in zip(column, earlier, strict=True)
                ]
            fields[name] = column
        events = list(map(Event, *[fields.get(name) or repeat(v) for name, v in _DEFAULTS.items()]))
        for derive, _, _ in plan.derivations:
            for event, record in zip(events, records, strict=True):
                derive(event, record)
        add_columns(fields["attributes"], plan.attributes, columns)
        add_columns(scores, plan.scores, columns)
        self._finish(events, records, plan)
        return events

    def _finish(
        self, events: list[Event], records: Sequence[dict[Any, Any]], plan: ReadingPlan
    ) -> None:
        if max([len(event.attributes) for event in events]) > MAX_ATTRIBUTES:
            raise InputError(f"field 'attributes': more than {MAX_ATTRIBUTES} attributes")
        if not (plan.fields or plan.scores or plan.derivations):
            for record in records:
                _refuse_wrapper(record)
        for name in self._sliced_fields:
            for event in events:
                if (value := values.read_attribute(getattr(event, name))) is not None:
                    event.attributes.setdefault(name, value)


def _refuse_wrapper(record: dict[Any, Any]) -> None:
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            raise InputError(
                f"the record has no event field, but a list under '{attribute_name(key)}'; "
                "give that list on its own, or map the record's keys under `fields`"
            )
