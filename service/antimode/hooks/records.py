"""The outbox as it lies in the store."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

import msgspec
from pydantic import BaseModel

from antimode.backends.store import Change, Store
from antimode.hooks.message import Event

OPEN = "outbox/open@3"
"""Entries with work left. Every replica polls this table, so it holds nothing else."""
CLOSED = "outbox/closed"
MESSAGES = "outbox/messages"
"""Each entry's message, which is kept for as long as it may be sent."""
SUBJECTS = "outbox/subjects"

GIVE_UP_SECONDS = 24 * 3600
RETENTION_SECONDS = 7 * 24 * 3600
_OVERDUE_SECONDS = 120

State = Literal["pending", "sending", "firing", "delivered", "failed", "superseded"]
Condition = Literal["sending", "delivered", "failing", "held up", "overdue", "failed", "superseded"]

_SUPERSEDED_BY: dict[Event, tuple[Event, ...]] = {
    "stop": ("stop", "resume", "step", "promote", "revert"),
    "step": ("stop", "step", "promote", "revert"),
    "resume": ("stop", "revert"),
    "promote": ("revert",),
    "alert": ("alert", "resolved"),
    "regressed": ("regressed", "resolved"),
    "resolved": ("alert",),
}


class Delivery(BaseModel):
    """One message on its way to one hook."""

    id: str
    message_id: str
    hook: str
    event: Event
    subject: str
    state: State
    attempts: int
    last_error: str | None
    created_at: datetime
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None
    delivered_at: datetime | None
    held_up_by: str | None = None
    """The id of an earlier delivery that keeps failing, and must reach the hook first."""

    @property
    def is_failing(self) -> bool:
        return self.state in ("pending", "sending") and bool(self.last_error)

    def condition(self, now: datetime) -> Condition:
        """For a person: did the hook hear, is the message on its way, or is it in trouble."""
        if self.state in ("delivered", "failed", "superseded"):
            return self.state
        if self.is_failing:
            return "failing"
        # Alertmanager is told again and again for as long as something fires.
        if self.delivered_at:
            return "delivered"
        if self.held_up_by:
            return "held up"
        waited = (now - self.created_at).total_seconds()
        return "overdue" if not self.attempts and waited > _OVERDUE_SECONDS else "sending"


class Subject(msgspec.Struct):
    """Which messages a subject has had. A change that depends on it fails if it has changed."""

    version: int = 0
    latest: dict[Event, int] = {}
    """The version at which each event last happened."""

    @classmethod
    def parse(cls, stored: bytes | None) -> Self:
        return msgspec.json.decode(stored, type=cls) if stored else cls()

    def save(self, change: Change, name: str) -> None:
        change.put(SUBJECTS, name, msgspec.json.encode(self))

    def superseding(self, entry: "Entry") -> Event | None:
        later = _SUPERSEDED_BY.get(entry.event, ())
        return next((event for event in later if self.latest.get(event, 0) > entry.version), None)


class Entry(msgspec.Struct, dict=True):
    """A delivery with its bookkeeping. Times are Unix seconds."""

    id: str
    message_id: str
    hook: str
    event: Event
    subject: str
    version: int
    created_at: float
    give_up_at: float
    state: State = "pending"
    attempts: int = 0
    failures_in_a_row: int = 0
    last_error: str | None = None
    last_attempt_at: float | None = None
    next_attempt_at: float | None = None
    delivered_at: float | None = None
    asked_to_wait: bool = False
    claim: str | None = None
    lease_until: float = 0.0
    """After this, the claim's holder is taken for dead and another may send the same message."""
    busy_until: float = 0.0
    """Until this, an attempt may be under way somewhere, so no later message may follow."""

    def __post_init__(self) -> None:
        self.read_as: tuple[str, bytes] | None = None
        """The table that it was read from, and its bytes there."""

    @property
    def finished(self) -> bool:
        return self.state in ("delivered", "failed", "superseded")

    @property
    def urgency(self) -> int:
        """Lower goes first and is dropped last: a flood of alerts must not hold up a revert."""
        return {"revert": 0, "alert": 2, "resolved": 2}.get(self.event, 1)

    @property
    def last_active_at(self) -> float:
        return self.last_attempt_at or self.created_at

    def public(self) -> Delivery:
        return Delivery.model_validate(msgspec.structs.asdict(self))

    def finish(self, state: State) -> None:
        self.state, self.next_attempt_at, self.claim = state, None, None

    def save(self, change: Change, now: float) -> None:
        """Write it where it now belongs, provided that nobody has changed it since it was read."""
        closed = self.finished and self.busy_until <= now
        if self.event == "revert":
            change.urgent = change.deferrable = True
        self._leave_table(change)
        change.put(CLOSED if closed else OPEN, self.id, msgspec.json.encode(self))
        if closed and self.state != "failed":
            change.delete(MESSAGES, self.id)

    def remove(self, change: Change) -> None:
        self._leave_table(change)
        change.delete(MESSAGES, self.id)

    def _leave_table(self, change: Change) -> None:
        if self.read_as:
            table, stored = self.read_as
            change.expect(table, self.id, stored)
            change.delete(table, self.id)


def load(store: Store, table: str, ids: Iterable[str] | None = None) -> list[Entry]:
    """The entries with these ids, or all of the table."""
    entries = []
    for stored in store.read(table).values() if ids is None else store.get(table, list(ids)):
        if stored:
            entry = msgspec.json.decode(stored, type=Entry)
            entry.read_as = table, stored
            entries.append(entry)
    return entries
