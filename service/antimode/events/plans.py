"""Where each of an event's fields is, among the keys of a record in the user's own logs."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator

from antimode.errors import InputError
from antimode.events import content, derived, values
from antimode.events.columns import GroupReader, ReadingStep, ValueReader
from antimode.events.event import Assignment, Event, Scalar, printable, shorten
from antimode.events.paths import Start, described, find_key, first_step, folded, follow
from antimode.events.times import read_time
from antimode.schema import suggest

_MAX_KEYS = 1024
_MAX_PLANS = 256
_MAX_PLAN_KEY_CHARS = 16_384

_READERS: dict[str, ValueReader] = {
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
DISPENSABLE = {*_READERS, *derived.FIELDS, "assigned_by"} - {"variant", "tool_calls"}
"""Without the other two, an event would count for another variant, or pass a gate on tools."""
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


class ReadingPlan(NamedTuple):
    """How to read every record with one set of keys. A later step overrides an earlier one."""

    fields: list[ReadingStep]
    attributes: list[ReadingStep]
    scores: list[ReadingStep]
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


def _step(start: Start, name: str, read: ValueReader, field: str = "") -> ReadingStep:
    key, rest = start
    label = described(field or name, start)
    return ReadingStep(
        key, name, (lambda value: read(follow(value, rest))) if rest else read, label
    )


def _score_in_group(name: str) -> ValueReader:
    def read(value: Any) -> float | None:
        group = value if type(value) is dict else values.read_group(value)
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


def attribute_name(key: object) -> str:
    return shorten(printable(str(key)))


class Planner:
    """`provided` and `attributes` are the score and attribute names that the configuration uses."""

    def __init__(
        self, fields: Mapping[str, str], provided: Collection[str], attributes: Collection[str]
    ) -> None:
        self._fields = dict(fields)
        self._provided = sorted(provided)
        self._attributes = sorted(attributes)
        self.sliced_fields = [name for name in self._attributes if name in Event.__struct_fields__]
        self.plans = _Plans(self._plan)
        """By a record's keys."""
        self._read_attributes = GroupReader(_Plans(self._plan_group))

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

    def _plan(self, keys: Collection[Any]) -> ReadingPlan:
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
            if name not in self.sliced_fields or start != starts.get(name)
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
            name = attribute_name(key).removeprefix("attributes.")
            if key not in used and name not in names:
                attributes += _stray(key, name)
        derivations = derived.derivations(starts, keys, self._fields)
        return ReadingPlan(fields, attributes + named, scores, derivations)

    def _plan_group(self, keys: Collection[Any]) -> list[ReadingStep]:
        named = [
            _step(start, name, values.read_attribute)
            for name in self._attributes
            if (start := first_step(name, keys))
        ]
        used = {step.key for step in named}
        return named + [
            step for key in keys if key not in used for step in _stray(key, attribute_name(key))
        ]


def _flat(name: str, group: str, keys: Collection[Any]) -> list[Start]:
    """Where a score or attribute is outside its object: `language` or `attributes.language`."""
    starts = [first_step(name, keys)]
    if (key := find_key(f"{group}.{name}", keys)) is not None:
        starts.append((key, ""))
    return [start for start in starts if start]


def is_text_name(name: object) -> bool:
    """Whether a column of this name is likely to hold a prompt or an answer."""
    return folded(name) in _TEXT_NAMES


def _stray(key: Any, name: str) -> list[ReadingStep]:
    """An attribute that the configuration never names. Attributes are stored; text must not be."""
    if not name or is_text_name(name):
        return []
    read = values.read_prompt_name if folded(name) == "prompt" else values.read_stray_attribute
    return [_step((key, ""), name, read)]
