"""An event after scoring: all that is kept of it once its text is dropped."""

import re
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from antimode.events.event import Assignment, digest

Item = TypeVar("Item")
LATENCY, COST, ESCALATION, ERRORS = range(-4, 0)
"""Where the operational outcomes stand in `values`, after the criteria."""
OPERATIONAL_COLUMNS = 4
_IDENTIFIER = re.compile(r"(?=.*[0-9])[\w.:/#-]+", re.ASCII)


class Scored(msgspec.Struct, array_like=True, gc=False):
    id: str | None
    time: float | None
    variant: str
    pair: str | None
    unit: str | None
    slices: Sequence[str | None]
    """For each declared dimension, the slice that the event is in."""
    values: Sequence[float]
    """Each criterion's score, then the operational outcomes. NaN is missing.

    An abandoned answer is told by its latency, which is SKIPPED."""
    reasons: Sequence[str]
    duration: float
    """Seconds until the request ended, with or without an error. Zero where unknown."""
    features: bytes = b""
    """For an event sampled for discovery: its attributes and derived facts, in MessagePack."""
    outside: tuple[int, ...] = ()
    """The criteria that are unscored because their number was outside their range."""
    pair_is_input: bool = False
    delay: float = 0.0
    """Seconds from the request's end until its event reached the log. Zero in a file."""
    refused: bool = False
    """It stands in for an event that could not be read, of which only the variant is known."""
    shadow: bool = False
    lists_tools: bool = False
    """It says which tools were called, if only that none were."""
    assigned_by: Assignment | None = None
    audiences: tuple[str, ...] = ()
    """Those that it is in, of the audiences that running rollouts name."""
    fingerprints: tuple[int, ...] = ()
    """For an event sampled in the service: the hashes by which an erasure finds it."""

    @property
    def pair_label(self) -> str | None:
        """People pair answers by their prompt, so only what is plainly an id is stored or sent."""
        if self.pair is None or (not self.pair_is_input and _IDENTIFIER.fullmatch(self.pair)):
            return self.pair
        return f"pair-{digest(self.pair, 12)}"


def rearranged(
    row: Sequence[Item], theirs: Sequence[str], ours: Sequence[str], absent: Item
) -> list[Item]:
    """A row laid out by one list of names, by another. What follows the named part stays."""
    named = dict(zip(theirs, row, strict=False))
    return [*(named.get(name, absent) for name in ours), *row[len(theirs) :]]
