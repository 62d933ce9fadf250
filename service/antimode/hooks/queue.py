"""One hook's share of the outbox: what goes next, who sends it, and when it is tried again."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from antimode.backends.store import Change, Store, transact
from antimode.hooks.message import Message
from antimode.hooks.receiver import DeliveryError, Receiver
from antimode.hooks.records import (
    GIVE_UP_SECONDS,
    MESSAGES,
    OPEN,
    RETENTION_SECONDS,
    SUBJECTS,
    Entry,
    Subject,
    load,
)

LEASE_SECONDS = 3.0
_CLOCK_SKEW_SECONDS = 1.0
_FIRST_DELAY_SECONDS = 0.25
_MAX_DELAY_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 3600.0


@dataclass(frozen=True)
class Claim:
    """The right to make one attempt, which must be over by the deadline."""

    entry_id: str
    token: str
    message: Message
    deadline: float
    busy_before: float
    """When the attempts that others abandoned are surely over."""


class HookQueue:
    def __init__(self, store: Store, hook: Receiver) -> None:
        self._store = store
        self._hook = hook
        self._started_at = store.now()

    def claim(self) -> Claim | None:
        """Close what is stale, and take the most urgent entry that is due."""
        return transact(self._store, self._claim)

    def renew(self, claim: Claim) -> None:
        def extend(entry: Entry, now: float) -> None:
            entry.lease_until = now + LEASE_SECONDS

        self._update(claim, extend)

    def settle(self, claim: Claim, error: DeliveryError | None) -> None:
        def record(entry: Entry, now: float) -> None:
            entry.claim, entry.lease_until, entry.busy_until = None, 0.0, claim.busy_before
            entry.last_error = error.reason if error else None
            if error and not error.arrived:
                _back_off(entry, error, now)
            else:
                self._arrive(entry, now)

        self._update(claim, record)

    def _claim(self, change: Change) -> Claim | None:
        identity = self._hook.identity
        entries = [entry for entry in load(self._store, OPEN) if entry.hook == identity]
        names = list({entry.subject for entry in entries})
        subjects = dict(zip(names, self._store.get(SUBJECTS, names), strict=True))
        now = self._store.now()
        held_up: set[str] = set()
        due = []
        for entry in sorted(entries, key=lambda entry: entry.version):
            over = entry.finished or Subject.parse(subjects[entry.subject]).superseding(entry)
            if over and entry.busy_until <= now:
                if not entry.finished:
                    entry.finish("delivered" if entry.delivered_at else "superseded")
                entry.save(change, now)
                continue
            if not over and entry.subject not in held_up and self._is_due(entry, now):
                due.append(entry)
            if entry.state != "firing":
                held_up.add(entry.subject)
        if not due:
            return None
        entry = min(due, key=lambda entry: (entry.urgency, entry.next_attempt_at or 0))
        # Fails if a message that makes this one stale has been committed since the read.
        change.expect(SUBJECTS, entry.subject, subjects[entry.subject])
        return self._take(change, entry, now)

    def _is_due(self, entry: Entry, now: float) -> bool:
        if entry.lease_until > now or entry.give_up_at <= now:
            return False
        # A restart often brings the fix, so it does not sit out an earlier back-off.
        restarted = entry.last_active_at < self._started_at and not entry.asked_to_wait
        return restarted or (entry.next_attempt_at or 0) <= now

    def _take(self, change: Change, entry: Entry, now: float) -> Claim | None:
        (stored,) = self._store.get(MESSAGES, [entry.id])
        if stored is None:  # Another replica has just delivered it.
            return None
        deadline = now + self._hook.timeout
        message = Message.model_validate_json(stored)
        claim = Claim(entry.id, uuid.uuid4().hex, message, deadline, entry.busy_until)
        entry.state, entry.claim, entry.lease_until = "sending", claim.token, now + LEASE_SECONDS
        entry.busy_until = max(entry.busy_until, deadline + _CLOCK_SKEW_SECONDS)
        entry.attempts += 1
        entry.last_attempt_at, entry.next_attempt_at, entry.asked_to_wait = now, None, False
        entry.save(change, now)
        return claim

    def _arrive(self, entry: Entry, now: float) -> None:
        entry.delivered_at = entry.delivered_at or now
        age = now - entry.delivered_at
        pause = self._hook.repeat_after(entry.event, age)
        if pause is None or age >= RETENTION_SECONDS:
            entry.finish("delivered")
        else:
            entry.state, entry.failures_in_a_row = "firing", 0
            entry.next_attempt_at, entry.give_up_at = now + pause, now + GIVE_UP_SECONDS

    def _update(self, claim: Claim, edit: Callable[[Entry, float], None]) -> None:
        def attempt(change: Change) -> None:
            for entry in load(self._store, OPEN, [claim.entry_id]):
                if entry.claim == claim.token:
                    now = self._store.now()
                    edit(entry, now)
                    entry.save(change, now)

        transact(self._store, attempt)


def _back_off(entry: Entry, error: DeliveryError, now: float) -> None:
    if error.final:
        entry.finish("failed")
        return
    delay = min(_FIRST_DELAY_SECONDS * 2 ** min(entry.failures_in_a_row, 16), _MAX_DELAY_SECONDS)
    asked = min(error.retry_after, _MAX_RETRY_AFTER_SECONDS)
    entry.state, entry.asked_to_wait = "pending", asked > 0
    entry.next_attempt_at = now + max(asked, delay * random.uniform(0.5, 1))
    entry.failures_in_a_row += 1
