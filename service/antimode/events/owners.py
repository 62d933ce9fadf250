"""Whose request an event may be, as hashes, so that an erasure finds it by what was never kept."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.event import Event, Scalar
from antimode.events.features import fingerprint
from antimode.events.plans import attribute_name, is_text_name
from antimode.events.values import structure

_MOST_FIELDS = 256
_NAMING = {"id", "pair", "variant", "model", "attributes", "tool_calls"}
_NAMES_NOBODY = {*Event.__struct_fields__, "rollout"} - _NAMING


def fingerprints(event: Event, sent: bytes) -> tuple[int, ...]:
    """Of its unit, its attributes, and the other fields of the record as it was `sent`."""
    named: list[tuple[str, Scalar | None]] = [("unit", event.unit), *event.attributes.items()]
    with suppress(InputError):
        if isinstance(record := decode_record(sent), dict):
            fields = [(key, value) for key, value in record.items() if key not in _NAMES_NOBODY]
            named += islice(_leaves(fields), _MOST_FIELDS)
    return tuple({fingerprint(name, value): None for name, value in named if value is not None})


def _leaves(fields: list[tuple[str, Any]]) -> Iterator[tuple[str, Scalar]]:
    """By dotted path, the shallowest first. A list's items all have the list's own path."""
    for path, value in fields:
        with suppress(ValueError):
            value = structure(value)
        if isinstance(value, dict):
            prefix = "" if path == "attributes" else f"{path}."
            fields += [(prefix + attribute_name(key), inner) for key, inner in value.items()]
        elif isinstance(value, list):
            fields += [(path, item) for item in value]
        elif value is not None and not holds_text(path) and not _is_measure(value):
            yield path, value


def _is_measure(value: object) -> bool:
    """A fraction names nobody, and an embedding would have hundreds."""
    return isinstance(value, float) and not value.is_integer()


def holds_text(path: str) -> bool:
    """Such a field holds what was asked or answered, and so selects no erasure."""
    return is_text_name(path.rpartition(".")[2])
