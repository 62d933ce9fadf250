"""Messages that wait for their hooks, written in the same commit as what they announce."""

import hashlib
from collections import Counter
from collections.abc import Iterable

import msgspec
from pydantic import BaseModel

from antimode.backends.store import Change, Store, transact
from antimode.errors import ConflictError, NotFoundError
from antimode.hooks.config import Hooks
from antimode.hooks.message import Event, Message
from antimode.hooks.records import (
    CLOSED,
    GIVE_UP_SECONDS,
    MESSAGES,
    OPEN,
    RETENTION_SECONDS,
    SUBJECTS,
    Delivery,
    Entry,
    Subject,
    load,
)

__all__ = ["Delivery", "DeliveryList", "Outbox"]

MAX_OPEN_PER_HOOK = 1000
MAX_CLOSED = 1000
Undelivered = tuple[Entry, bytes]


class DeliveryList(BaseModel):
    deliveries: list[Delivery]


class Outbox:
    def __init__(self, store: Store, hooks: Hooks) -> None:
        self._store = store
        self._hooks = hooks

    def enqueue(self, change: Change, message: Message) -> None:
        """Add the message to the caller's change. A message that is already here is ignored."""
        if not self._hooks:
            return
        subject = self._subject(change, message.subject)
        done = self._have_undone(message, subject)
        recipients = {
            hashlib.sha256(f"{hook.identity} {message.id}".encode()).hexdigest()[:16]: hook
            for hook in self._hooks
            if hook.wants(message) and hook.identity not in done
        }
        if any((OPEN, delivery_id) in change.writes for delivery_id in recipients) or any(
            load(self._store, table, recipients) for table in (OPEN, CLOSED)
        ):
            return
        # Noted even if no hook wants it, because it can make an earlier message stale.
        subject.latest[message.event] = subject.version
        subject.save(change, message.subject)
        now = self._store.now()
        for delivery_id, hook in recipients.items():
            change.put(MESSAGES, delivery_id, message.model_dump_json().encode())
            Entry(
                id=delivery_id,
                message_id=message.id,
                hook=hook.identity,
                event=message.event,
                subject=message.subject,
                version=subject.version,
                created_at=now,
                next_attempt_at=now,
                give_up_at=now + GIVE_UP_SECONDS,
            ).save(change, now)

    def _have_undone(self, message: Message, subject: Subject) -> set[str]:
        """The hooks for which a withdrawal was already this revert, as they heard no stop.

        An undo that runs twice brings the canary back.
        """
        if not (message.ends_withdrawal and message.event == "revert"):
            return set()
        withdrawal = message.subject, subject.latest.get("revert")
        sent = (entry for entry in self._entries() if (entry.subject, entry.version) == withdrawal)
        told = {entry.hook for entry in sent if entry.state != "failed"}
        return told - {hook.identity for hook in self._hooks if "stop" in hook.events}

    def undelivered(self, event: Event) -> list[Undelivered]:
        entries = [e for e in load(self._store, OPEN) if e.event == event and not e.delivered_at]
        messages = self._store.get(MESSAGES, [entry.id for entry in entries]) if entries else []
        return [(e, message) for e, message in zip(entries, messages, strict=True) if message]

    def put_back(self, change: Change, remembered: Iterable[Undelivered]) -> None:
        """Those that the store has lost, each for its own hook: the others have acted already."""
        for entry, message in remembered:
            if not any(load(self._store, table, [entry.id]) for table in (OPEN, CLOSED)):
                subject = self._subject(change, entry.subject)
                subject.latest[entry.event] = subject.version
                subject.save(change, entry.subject)
                change.put(MESSAGES, entry.id, message)
                anew = msgspec.structs.replace(entry, version=subject.version)
                anew.read_as = None
                anew.save(change, self._store.now())

    def deliveries(self, subject: str | None = None) -> list[Delivery]:
        """Newest first."""
        entries = [entry for entry in self._entries() if subject in (None, entry.subject)]
        entries.sort(key=lambda entry: (entry.created_at, entry.version))
        deliveries = [entry.public() for entry in entries]
        # A hook gets a subject's messages in order, so one that fails keeps the later ones back.
        failing: dict[tuple[str, str], str] = {}
        for delivery in deliveries:
            if delivery.state == "pending":
                delivery.held_up_by = failing.get((delivery.hook, delivery.subject))
            if delivery.is_failing:
                failing.setdefault((delivery.hook, delivery.subject), delivery.id)
        return deliveries[::-1]

    def retry(self, delivery_id: str) -> Delivery:
        """Make a failed or waiting delivery due now."""

        def attempt(change: Change) -> Delivery:
            entry = next((entry for entry in self._entries() if entry.id == delivery_id), None)
            if entry is None:
                raise NotFoundError(f"there is no delivery '{delivery_id}'")
            subject = self._subject(change, entry.subject)
            if obstacle := self._obstacle_to_retry(entry, subject):
                raise ConflictError(f"delivery {delivery_id} cannot be retried: {obstacle}")
            now = self._store.now()
            entry.state, entry.failures_in_a_row = "pending", 0
            entry.next_attempt_at, entry.give_up_at = now, now + GIVE_UP_SECONDS
            entry.save(change, now)
            subject.save(change, entry.subject)
            return entry.public()

        return transact(self._store, attempt)

    def prune(self, now: float) -> None:
        """Hold the outbox to its bounds and retention."""
        transact(self._store, lambda change: self._give_up(change, now))
        transact(self._store, lambda change: self._forget(change, now))

    def _subject(self, change: Change, name: str) -> Subject:
        """The subject at its next version. The change fails if another gets there first."""
        if (SUBJECTS, name) not in change.expected:
            change.expect(SUBJECTS, name, self._store.get(SUBJECTS, [name])[0])
        subject = Subject.parse(
            change.writes.get((SUBJECTS, name), change.expected[SUBJECTS, name])
        )
        subject.version += 1
        return subject

    def _entries(self) -> list[Entry]:
        # In this order, an entry that closes between the two reads is still seen.
        found = {entry.id: entry for table in (OPEN, CLOSED) for entry in load(self._store, table)}
        return list(found.values())

    def _obstacle_to_retry(self, entry: Entry, subject: Subject) -> str | None:
        if later := subject.superseding(entry):
            return f"a later '{later}' has made it stale"
        if entry.state not in ("failed", "pending"):
            return f"its state is '{entry.state}'"
        if all(hook.identity != entry.hook for hook in self._hooks):
            return f"the hook {entry.hook} is no longer configured"
        if entry.state == "failed" and any(
            (other.hook, other.subject) == (entry.hook, entry.subject)
            and other.version > entry.version
            for other in self._entries()
        ):
            return "it would arrive after a later message"
        return None

    def _give_up(self, change: Change, now: float) -> None:
        kept: Counter[str] = Counter()
        entries = load(self._store, OPEN)
        for entry in sorted(entries, key=lambda entry: (entry.urgency, -entry.created_at)):
            kept[entry.hook] += 1
            overflows = kept[entry.hook] > MAX_OPEN_PER_HOOK
            if entry.busy_until <= now and (overflows or entry.give_up_at <= now):
                if not entry.finished:
                    cause = "too many were waiting" if overflows else "out of time"
                    entry.last_error = f"{cause}; {entry.last_error or 'no attempt failed'}"
                    entry.finish("failed")
                entry.save(change, now)

    def _forget(self, change: Change, now: float) -> None:
        subjects = self._store.read(SUBJECTS)
        in_use = {entry.subject for entry in load(self._store, OPEN)}
        closed = sorted(load(self._store, CLOSED), key=lambda entry: -entry.last_active_at)
        for rank, entry in enumerate(closed):
            if rank < MAX_CLOSED and now - entry.last_active_at < RETENTION_SECONDS:
                in_use.add(entry.subject)
            else:
                entry.remove(change)
        for name in subjects.keys() - in_use:
            change.expect(SUBJECTS, name, subjects[name])
            change.delete(SUBJECTS, name)
