"""The `examples` and `links` sections of the configuration."""

from typing import Annotated
from urllib.parse import quote

from pydantic import Field

from antimode.isolation.function import FunctionPath
from antimode.schema import PositiveDuration, Section, spelled

STAND_IN = "unnamed-"
"""Begins the id that an event without one is given, which no tracing tool knows."""


class ExamplesConfig(Section):
    keep: PositiveDuration = 7 * 86400.0
    """How long after it arrived an example expires."""
    redact: FunctionPath | None = None
    """A `module:function` from text to text. It sees each text and attribute before it is kept."""


class LinksConfig(Section):
    trace: Annotated[
        str | None,
        Field(max_length=2048),
        spelled(
            r"https?://[^\s/?#{}]+[/?#]\S*\{id\}\S*",
            "an address such as https://traces.example.com/{id}",
        ),
    ] = None
    """An address that contains `{id}`. Every event id on the page then links to it."""

    def trace_of(self, event_id: str) -> str | None:
        if not self.trace or event_id.startswith(STAND_IN):
            return None
        return self.trace.replace("{id}", quote(event_id, safe="", errors="replace"))
