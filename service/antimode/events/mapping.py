"""From a record as the user's own logs write it to an event."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from pydantic import AfterValidator

from antimode.errors import InputError
from antimode.events import content, derived, values
from antimode.events.columns import Columns, Reader, by_keys, read_column, transposed
from antimode.events.event import Assignment, Event, Scalar, printable, shorten
from antimode.events.paths import Start, described, find_key, first_step, folded, follow
from antimode.events.spellings import Spellings, TypedRecord
from antimode.events.times import read_time
from antimode.schema import suggest

MAX_ATTRIBUTES = 256
_MAX_KEYS = 1024
_MAX_PLANS = 256
_FEWEST_FOR_COLUMNS = 8
"""Fewer records with the same keys are quicker to read one by one."""
_MAX_PLAN_KEY_CHARS = 16_384

_READERS: dict[str, Reader] = {
    "id": values.read_identifier,
    "time": read_time,
    "variant": values.read_label,
    "pair": values.read_identifier,
    "unit": values.read_identifier,
    "input": content.read_input,
    "reference": content.read_reference,
    "context": content.read_context,
    "tool_calls": content.read_tool_calls,
    "latency_s": values.read_seconds_as_ms,
    "latency_ms": values.read_milliseconds,
    "cost_usd": values.read_amount,
    "escalated": values.read_flag,
    "error": values.read_error,
    "shadow": values.read_flag,
    "abandoned": values.read_flag,
    "model": values.read_identifier,
    "input_tokens": values.read_count,
    "output_tokens": values.read_count,
    "cached_tokens": values.read_count,
    "model_calls": derived.read_model_calls,
}
_DISPENSABLE = {*_READERS, *derived.FIELDS, "assigned_by"} - {"variant", "tool_calls"}
"""Without the other two, an event would count for another variant, or pass a gate on tools."""
_DEFAULTS = msgspec.structs.asdict(Event())
_GROUPS = ("attributes", "scores")
_FIELDS = (*_READERS, *derived.FIELDS, *_GROUPS)
_TEXT_FIELDS = ("input", "output", "reference", "context")
_CONTAINERS = (*_TEXT_FIELDS, *_GROUPS, "toolcalls", "error")
_TEXT_NAMES = (
    *_TEXT_FIELDS,
    "error",
    "question",
    "query",
    "answer",
    "response",
    "completion",
    "message",
    "content",
    "text",
)
_BORROWING_FIELDS = ("id", "variant", "pair", "unit", "model", "escalated", "error")
"""Mapped to another field's column, these share it: `variant: model` leaves `model` filled."""


def _check_fields(fields: dict[str, str]) -> dict[str, str]:
    for field in fields:
        group, _, name = field.partition(".")
        if field not in _FIELDS and not (group in _GROUPS and name):
            raise ValueError(f"unknown event field '{field}'; {suggest(field, _FIELDS)}")
    return fields


Fields = Annotated[dict[str, str], AfterValidator(_check_fields)]


Dropped = dict[int, list[str]]
"""By row, why each field that could not be read was left out."""


class _Step(NamedTuple):
    key: Any
    """Where the value is, among the keys that the plan was made for."""
    name: str
    """The event field, attribute or score to fill."""
    read: Reader
    field: str
    """What an error calls it."""


class _Plan(NamedTuple):
    """How to read every record with one set of keys. A later step overrides an earlier one."""

    fields: list[_Step]
    attributes: list[_Step]
    scores: list[_Step]
    derivations: list[derived.Derivation]


Planned = TypeVar("Planned")


class _Plans(dict[tuple[Any, ...], Planned]):
    """Logs repeat a few sets of keys, so the work of matching names is done once for each."""

    def __init__(self, make: Callable[[Collection[Any]], Planned]) -> None:
        self._make = make

    def __missing__(self, keys: tuple[Any, ...]) -> Planned:
        if len(keys) > _MAX_KEYS:
            raise ValueError(f"more than {_MAX_KEYS} keys")
        plan = self._make(dict.fromkeys(keys))
        if len(self) >= _MAX_PLANS:
            self.clear()
        if len(repr(keys)) <= _MAX_PLAN_KEY_CHARS:
            self[keys] = plan
        return plan


def _step(start: Start, name: str, read: Reader, field: str = "") -> _Step:
    key, rest = start
    label = described(field or name, start)
    return _Step(key, name, (lambda value: read(follow(value, rest))) if rest else read, label)


def _read_group(value: Any) -> dict[Any, Any]:
    value = values.structure(value)
    if isinstance(value, dict):
        return value
    if value:
        raise ValueError("expected an object of names and values")
    return {}


def _score_in_group(name: str) -> Reader:
    def read(value: Any) -> float | None:
        group = value if type(value) is dict else _read_group(value)
        return values.read_score(group[name] if name in group else follow(group, name))

    return read


def _read_call_count(value: Any) -> Scalar | None:
    is_count = type(value) is not list and content.is_count(value)
    return values.read_attribute(value) if is_count else None


def _read_assignment(value: Any) -> Assignment | None:
    """Only an object says this. Any other value under `rollout` is an attribute."""
    given = value
    if type(value) is not dict:
        with suppress(InputError):
            given = values.structure(value)
    if not isinstance(given, dict) or not isinstance(name := given.get("name"), str):
        return None
    attempt, audiences = given.get("attempt"), given.get("audiences")
    return Assignment(
        printable(name),
        printable(attempt) if isinstance(attempt, str) else None,
        values.read_flag(given.get("fallback") or False),
        tuple(printable(str(a)) for a in audiences) if isinstance(audiences, list) else (),
    )


def _attribute_name(key: object) -> str:
    return shorten(printable(str(key)))


def _add_values(target: dict[str, Any], steps: list[_Step], record: dict[Any, Any]) -> None:
    for key, name, read, field in steps:
        try:
            if (value := record[key]) is not None and (value := read(value)) is not None:
                target[name] = value
        except ValueError as error:
            raise InputError(f"{field}: {error}") from None


def _add_columns(targets: Sequence[dict[str, Any]], steps: list[_Step], columns: Columns) -> None:
    for key, name, read, _ in steps:
        for target, value in zip(targets, read_column(read, columns[key]), strict=True):
            if value is not None:
                target[name] = value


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
        self._fields = dict(fields)
        self._provided = sorted(provided)
        self._attributes = sorted(attributes)
        self._sliced_fields = [name for name in self._attributes if name in Event.__struct_fields__]
        self._plans = _Plans(self._plan)
        self._group_plans = _Plans(self._plan_group)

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
            if dropped is None or name not in _DISPENSABLE:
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
        _add_columns(fields["attributes"], plan.attributes, columns)
        _add_columns(scores, plan.scores, columns)
        self._finish(events, records, plan)
        return events

    def _finish(self, events: list[Event], records: Sequence[dict[Any, Any]], plan: _Plan) -> None:
        if max([len(event.attributes) for event in events]) > MAX_ATTRIBUTES:
            raise InputError(f"field 'attributes': more than {MAX_ATTRIBUTES} attributes")
        if not (plan.fields or plan.scores or plan.derivations):
            for record in records:
                _refuse_wrapper(record)
        for name in self._sliced_fields:
            for event in events:
                if (value := values.read_attribute(getattr(event, name))) is not None:
                    event.attributes.setdefault(name, value)

    def _locate(self, keys: Collection[Any]) -> dict[str, Start]:
        """Where each field is: under its own name, unless `fields` says otherwise."""
        mapped = {
            field: start
            for field, path in self._fields.items()
            if path and (start := first_step(path, keys))
        }
        taken = {
            key
            for field, (key, rest) in mapped.items()
            if (field in _FIELDS and field not in _BORROWING_FIELDS and not rest)
            # An id that many events share must not make them resends of each other.
            or (field == "unit" and folded(key) == "id")
        }
        # `variant: model.name` shows that `model` is an object of the user's own.
        taken |= {key for key, rest in mapped.values() if rest and folded(key) not in _CONTAINERS}
        own = {
            field: (key, "")
            for field in _FIELDS
            if field not in mapped
            and self._fields.get(field) != ""
            and (key := find_key(field, keys)) is not None
            and key not in taken
        }
        return own | mapped

    def _plan(self, keys: Collection[Any]) -> _Plan:
        starts = self._locate(keys)
        fields, attributes = [], []
        start: Start | None
        for field, start in starts.items():
            if field in _READERS:
                name = "latency_ms" if field == "latency_s" else field
                fields.append(_step(start, name, _READERS[field], field))
        if start := starts.get("attributes"):
            fields.append(_step(start, "attributes", self._read_attributes))
        if "rollout" in keys:
            fields.append(_step(("rollout", ""), "assigned_by", _read_assignment, "rollout"))
        if start := starts.get("tool_calls"):
            attributes.append(_step(start, "tool_calls", _read_call_count))

        scores = [
            _step(start, name, values.read_score)
            for name in self._provided
            for start in _flat(name, "scores", keys)
        ]
        if start := starts.get("scores"):
            scores += [_step(start, n, _score_in_group(n), "scores") for n in self._provided]
        named = [
            _step(start, name, values.read_attribute)
            for name in self._attributes
            for start in _flat(name, "attributes", keys)
            if name not in self._sliced_fields or start != starts.get(name)
        ]
        for field, start in starts.items():
            group, _, name = field.partition(".")
            if name and group == "scores":
                scores.append(_step(start, name, values.read_score))
            elif name:
                named.append(_step(start, name, values.read_attribute))

        used = {key for key, _ in starts.values()} | {step.key for step in (*named, *scores)}
        names = {step.name for step in named}
        for key in keys:
            name = _attribute_name(key).removeprefix("attributes.")
            if key not in used and name not in names:
                attributes += _stray(key, name)
        derivations = derived.derivations(starts, keys, self._fields)
        return _Plan(fields, attributes + named, scores, derivations)

    def _plan_group(self, keys: Collection[Any]) -> list[_Step]:
        named = [
            _step(start, name, values.read_attribute)
            for name in self._attributes
            if (start := first_step(name, keys))
        ]
        used = {step.key for step in named}
        return named + [
            step for key in keys if key not in used for step in _stray(key, _attribute_name(key))
        ]

    def _read_attributes(self, value: Any) -> dict[str, Scalar]:
        group = value if type(value) is dict else _read_group(value)
        attributes = {}
        for key, name, read, _ in self._group_plans[tuple(group)]:
            if (value := read(group[key])) is not None:
                attributes[name] = value
        return attributes


def _flat(name: str, group: str, keys: Collection[Any]) -> list[Start]:
    """Where a score or attribute is outside its object: `language` or `attributes.language`."""
    starts = [first_step(name, keys)]
    if (key := find_key(f"{group}.{name}", keys)) is not None:
        starts.append((key, ""))
    return [start for start in starts if start]


def is_text_name(name: object) -> bool:
    """Whether a column of this name is likely to hold a prompt or an answer."""
    return folded(name) in _TEXT_NAMES


def _stray(key: Any, name: str) -> list[_Step]:
    """An attribute that the configuration never names. Attributes are stored; text must not be."""
    if not name or is_text_name(name):
        return []
    read = values.read_prompt_name if folded(name) == "prompt" else values.read_stray_attribute
    return [_step((key, ""), name, read)]


def _refuse_wrapper(record: dict[Any, Any]) -> None:
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            raise InputError(
                f"the record has no event field, but a list under '{_attribute_name(key)}'; "
                "give that list on its own, or map the record's keys under `fields`"
            )
