"""How a user's scorer is called. This runs in the scorer's own process, so it imports little."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from antimode.events.event import Event
from antimode.events.values import read_score

Outcome = tuple[float | None, str | None]
"""The score, and what the scorer said of it."""


class EventFields(dict[str, Any]):
    """An event as a scorer reads it: `event["output"]` or `event.output`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def on_events(function: Callable[..., Any]) -> Callable[[Event], Outcome]:
    names = _named_fields(function)

    def call(event: Event) -> Outcome:
        fields = EventFields(msgspec.structs.asdict(event))
        if event.tool_calls is not None:
            fields["tool_calls"] = [
                EventFields(msgspec.structs.asdict(c)) for c in event.tool_calls
            ]
        result: Any = (
            function(**{name: fields[name] for name in names}) if names else function(fields)
        )
        said = None
        if isinstance(result, tuple) and len(result) == 2:
            result, said = result
        elif isinstance(result, Mapping):
            said, result = result.get("reason"), result.get("score")
        return read_score(result), None if said is None else str(said)[:1000]

    return call


def _named_fields(function: Callable[..., Any]) -> list[str]:
    """The event fields that the function takes by name. None at all means the whole event."""
    try:
        signature = inspect.signature(function)
        names = [name for name in signature.parameters if name in Event.__struct_fields__]
        if names:
            signature.bind(**dict.fromkeys(names))
        else:
            signature.bind(None)
    except (TypeError, ValueError):
        raise ValueError(
            "the function must take one event, or arguments named after event fields, "
            "such as (output, reference)"
        ) from None
    return names
