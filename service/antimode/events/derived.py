"""The fields that take more than one value of a record to work out: answer, usage and latency."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from antimode.events.content import read_answer
from antimode.events.event import Event, ModelCall
from antimode.events.paths import Start, described, folded, follow
from antimode.events.times import read_time
from antimode.events.tokens import Usage, meaning_of
from antimode.events.values import plain, read_amount, read_count, read_identifier, structure

FIELDS = ("output", "end_time")
_USAGE_FIELD = "the usage beside field 'input_tokens'"
_NOT_STORED = ("{}", "redacted-by-litellm")
"""What LiteLLM logs under `response` in place of one. Anywhere else, `{}` may be an answer."""
_EXTRA_COUNTS = ("read", "written", "thoughts", "tool_results", "reasoning", "prompt", "cost")
"""Flat columns with none of these add nothing to the counts that have fields of their own."""

_CALL_FIELDS = frozenset(ModelCall.__struct_fields__)

Record = Mapping[Any, Any]


class Derivation(NamedTuple):
    derive: Callable[[Event, Record], None]
    name: str
    field: str
    """What an error calls it."""


def derivations(
    starts: Mapping[str, Start], keys: Collection[Any], mapped: Mapping[str, str]
) -> list[Derivation]:
    """What to do, after its plain fields are read, for every record that has these keys."""
    found = []
    off = {field for field, path in mapped.items() if not path}
    if start := starts.get("output"):
        is_response = folded(start[1] or start[0]) == "response"
        derive = partial(_add_answer, *start, is_response, off)
        found.append(Derivation(derive, "output", described("output", start)))
    if (start := starts.get("input_tokens")) and (usage := _usage_beside(start, keys)):
        found.append(Derivation(partial(_add_usage, usage, off), "cached_tokens", _USAGE_FIELD))
    if start := starts.get("end_time"):
        derive = partial(_add_latency, *start, "end_time" in mapped)
        found.append(Derivation(derive, "end_time", described("end_time", start)))
    return found


def _add_answer(
    key: Any, rest: str, is_response: bool, off: set[str], event: Event, record: Record
) -> None:
    value = follow(record[key], rest) if rest else record[key]
    if value is None:
        return
    if isinstance(answer := read_answer(value), str):
        event.output = None if is_response and answer in _NOT_STORED else answer
        return
    event.output, calls, reply = answer
    if is_response and event.output in _NOT_STORED:
        event.output = None
    if event.tool_calls is None:
        event.tool_calls = calls
    if reply is None:
        return
    event.error |= reply.failed and "error" not in off
    if event.model is None and "model" not in off:
        event.model = read_identifier(reply.model)
    # The record's own counts may cover more calls than this reply.
    counted = reply.usage.tokens.get("input_tokens")
    if not event.model_calls and event.input_tokens in (None, counted):
        _fill(event, reply.usage, off)


def _fill(event: Event, usage: Usage, off: set[str]) -> None:
    """Gives the event what it lacks."""
    for name, value in usage.fields(event.model).items():
        if name not in off and getattr(event, name) is None:
            setattr(event, name, [ModelCall(**value[0])] if name == "model_calls" else value)


def _usage_beside(start: Start, keys: Collection[Any]) -> Callable[[Record], Usage] | None:
    """How to read the provider's `usage` that the input's tokens are part of, if they may be."""
    key, rest = start
    parent, _, name = (rest or str(key)).rpartition(".")
    if meaning_of(name) not in ("input", "prompt"):
        return None
    if rest:
        return lambda record: _usage_in(structure(follow(record[key], parent)))
    columns = {
        column: name
        for column in keys
        for above, _, name in [str(column).rpartition(".")]
        # A top-level `cost` is the user's own, and may be in any unit.
        if above == parent and meaning_of(name) and (parent or meaning_of(name) != "cost")
    }
    if not any(meaning_of(name) in _EXTRA_COUNTS for name in columns.values()):
        return None
    return lambda record: _usage_in({name: record[column] for column, name in columns.items()})


def _usage_in(given: Any) -> Usage:
    """A table's cells hold numbers as text."""
    usage = Usage()
    if isinstance(given, dict):
        usage.add({name: _number(name, value) for name, value in given.items()})
    return usage


def _number(name: Any, value: Any) -> Any:
    if type(value) is int and value >= 0:
        return value
    match meaning_of(str(name)):
        case "read" | "written":
            return read_count(value)
        case None:
            return None
    try:
        return read_amount(value) if isinstance(value, str) else plain(value)
    except ValueError:
        return None


def _add_usage(
    read: Callable[[Record], Usage], off: set[str], event: Event, record: Record
) -> None:
    """Adds the tokens of the cache and of reasoning to the counts that were read as fields."""
    if event.input_tokens is None:
        return
    try:
        usage = read(record)
    except ValueError:
        # Without the cache's share, the count would give a wrong cost.
        event.input_tokens = None
        raise
    if not usage.keys() & {"input", "prompt"}:
        return
    usage["input"] = event.input_tokens
    if event.output_tokens is not None and event.output_tokens != usage.get("output"):
        # This count comes from elsewhere, and may hold the reasoning already.
        usage |= {"output": event.output_tokens, "thoughts": 0, "total": 0}
    event.input_tokens = event.output_tokens = None
    _fill(event, usage, off)


def read_model_calls(value: Any) -> list[ModelCall] | None:
    """None for anything but a list of objects, as logs also use the name for a count."""
    records = structure(value)
    if not isinstance(records, list) or not all(isinstance(call, dict) for call in records):
        return None
    calls = []
    for record in records:
        counts = {name: read_count(record.get(name)) for name in ModelCall.__struct_fields__[1:-1]}
        if record.keys() <= _CALL_FIELDS:
            tokens = counts | {"cache_write_tokens": counts["cache_write_tokens"] or None}
        else:
            tokens = {**_usage_in(record | counts).tokens}
        model, bill = read_identifier(record.get("model")), read_amount(record.get("cost_usd"))
        calls.append(ModelCall(model, **tokens, cost_usd=bill))
    return calls


def _add_latency(key: Any, rest: str, is_mapped: bool, event: Event, record: Record) -> None:
    if event.latency_ms is not None or event.time is None:
        return
    try:
        if (end := read_time(follow(record[key], rest))) is not None and end < event.time:
            raise ValueError("is before `time`")
    except ValueError:
        # A column that only happens to have this name may mean something else.
        if is_mapped:
            raise
        return
    # Equal times show a log that writes the end under `time` too.
    if end is not None and end > event.time:
        event.latency_ms = round((end - event.time) * 1000, 3)
