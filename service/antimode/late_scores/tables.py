"""What the store holds of late scores."""

from datetime import datetime

import msgspec
from pydantic import BaseModel

from antimode.backends.table import StoredValue, Table
from antimode.late_scores.score import LateScore
from antimode.monitor.drift.delays import Delays
from antimode.state.counts.blocks import Run
from antimode.state.tables import LATE_INBOX_NAME
from antimode.stats.arrays import Floats, Hashes


class UnscoredEvents(msgspec.Struct):
    """Events that a late score could complete, one row each."""

    layout: str
    identity: Hashes
    columns: Floats
    aliases: Hashes | None = None
    """The keys of each event's id and of its unit. A shadow answer has zeros: no user saw it."""
    names: list[str] = []
    """The columns' names, by which they are found again after the rubric has changed."""


class LateEntry(msgspec.Struct):
    events: UnscoredEvents | None = None
    scores: list[LateScore] = []


class UnmatchedScore(BaseModel):
    id: str
    variant: str
    time: datetime
    likely_cause: str


class LateTally(msgspec.Struct):
    sequence: int = 0
    received: int = 0
    filed: int = 0
    token: str = ""
    """It is new with every commit, so that two replicas' commits never leave the same bytes."""
    unmatched: int = 0
    """Events that scores have named, and that have not come."""
    recent_unmatched: list[UnmatchedScore] = []
    layout: str = ""
    names: list[str] = []
    """The names of the columns in `LATE_JOIN`, of which `layout` is a digest."""
    delays: dict[str, Delays] = {}
    """How late the scores come, for each criterion that declares no `wait`."""


LATE_INBOX = Table(LATE_INBOX_NAME, LateEntry)
LATE_JOIN = Table("late", Run)
"""By an event's identity: its row, as `inbox.py` lays it out, and the scores that it has had."""
LATE_ALIASES = Table("late/aliases", Run)
LATE_TALLY = StoredValue(Table("service", LateTally, "json"), "late")
