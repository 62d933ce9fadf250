"""The slices that an event belongs to."""

from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from antimode.events.event import MAX_LABEL_CHARS, Event, Scalar, attribute_text, shorten

ALL = "all"
MAX_VALUE_CHARS = 64

AttributeName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_CHARS)
]


def _check_slices(names: list[str]) -> list[str]:
    for index, name in enumerate(names):
        if "=" in name:
            raise ValueError(f"'{name}' is not an attribute's name; each of its values is a slice")
        if name in names[:index]:
            raise ValueError(f"'{name}' is listed twice")
    return names


Slices = Annotated[list[AttributeName], AfterValidator(_check_slices)]


@lru_cache(maxsize=8192, typed=True)
def _label(attribute: str, value: Scalar) -> str:
    return f"{attribute}={shorten(attribute_text(value), MAX_VALUE_CHARS)}"


class Slicer:
    def __init__(self, slices: Slices) -> None:
        self.dimensions = list(slices)
        self.attributes = set(slices)

    def labels(self, event: Event) -> list[str | None]:
        """For each dimension the event's slice, such as `language=de`, or None if it has none."""
        attributes = event.attributes
        return [
            _label(name, attributes[name]) if name in attributes else None
            for name in self.dimensions
        ]
