"""Anthropic and Bedrock count the cache's tokens beside the input's. Events count them within."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from antimode.events.event import Event, ModelCall
from antimode.events.paths import first_step, folded, follow
from antimode.events.values import read_count, read_model_calls, structure

_READ = ("cache_read_input_tokens",)
_WRITTEN = ("cache_creation_input_tokens", "cache_write_input_tokens")
_INCLUDED = ("cached_tokens", "prompt_tokens")
"""Usage that also has one of these was converted already, by a gateway or by the application."""

_Starts = list[tuple[Any, str]]


class CacheUsage(NamedTuple):
    """Where a record may have those counts."""

    read: _Starts
    written: _Starts
    included: _Starts

    @classmethod
    def beside(cls, path: str, keys: Collection[Any]) -> "CacheUsage | None":
        """`path` leads to the input's tokens."""
        parent, dot, name = path.rpartition(".")
        if folded(name) != "inputtokens":
            return None
        read, written, included = (
            [start for name in names if (start := first_step(parent + dot + name, keys))]
            for names in (_READ, _WRITTEN, _INCLUDED)
        )
        return cls(read, written, included) if read or written else None

    def add_to(self, call: Event | ModelCall, record: Mapping[Any, Any]) -> None:
        read, written, included = (_count(record, starts) for starts in self)
        if call.input_tokens is None or included is not None or not (read or written):
            return
        call.input_tokens += (read or 0) + (written or 0)
        call.cached_tokens = read
        if isinstance(call, ModelCall):
            call.cache_write_tokens = written
        elif written and not call.model_calls:
            counts = call.input_tokens, call.output_tokens, read, written
            call.model_calls = [ModelCall(call.model, *counts)]


def read_calls(value: Any) -> list[ModelCall] | None:
    calls = read_model_calls(records := structure(value))
    for call, record in zip(calls, records, strict=True) if calls else ():
        if usage := CacheUsage.beside("input_tokens", record):
            usage.add_to(call, record)
    return calls


def _count(record: Mapping[Any, Any], starts: _Starts) -> int | None:
    found = (follow(record[key], rest) for key, rest in starts)
    counts = (read_count(value) for value in found if value is not None)
    return next((count for count in counts if count is not None), None)
