"""Rollouts in the store. Every change is conditional, so a transition happens once."""

import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.errors import ConflictError, NotFoundError
from antimode.events.features import fingerprint
from antimode.guard.audit import Audit, audit_of
from antimode.guard.decision import Decision
from antimode.guard.rollout import Override, Rollout
from antimode.guard.spec import Payloads
from antimode.guard.trial import Trial
from antimode.guard.trial_state import View
from antimode.hooks.outbox import Outbox
from antimode.rollouts.admission import refuse_untold_return
from antimode.rollouts.releases import Releases
from antimode.rollouts.status import (
    Live,
    RolloutStatus,
    RolloutSummary,
    events_of,
    message_of,
    summary_of,
)
from antimode.rollouts.withheld import NAMED_VALUES, Told, with_values
from antimode.schema import moment, suggest
from antimode.state.tables import (
    ARM_LABELS,
    ATTACHMENTS,
    ATTEMPTS,
    DECISIONS,
    EVIDENCE,
    FEED,
    LAST_START,
    LOOKS,
    NAMES,
    RUNNING,
    Attachments,
)

MAX_RUNNING = 32
MAX_ATTEMPTS = 500
_RETENTION = 400 * 86400


class Rollouts:
    def __init__(
        self,
        store: Store,
        config: Config,
        outbox: Outbox,
        on_change: Callable[[], None],
        public_url: str | None = None,
    ) -> None:
        self.store, self._config, self._outbox = store, config, outbox
        self.on_change, self._public_url = on_change, public_url
        self.releases = Releases(store)
        self._running: dict[bytes, Rollout] = {}
        self._kept: dict[bytes, Rollout] = {}
        self._ended: dict[str, Rollout] = {}
        self._releases_seen: object = None
        self._payloads: dict[str, Payloads] = {}

    def take_turn(self, change: Change) -> None:
        """The change fails if any attempt starts first, so two cannot claim one name."""
        change.expect(*LAST_START, self.store.get(LAST_START[0], [LAST_START[1]])[0])

    def add(
        self,
        change: Change,
        rollout: Rollout,
        decision: Decision,
        attached: Attachments,
        stored: bytes | None = None,
        announces: bool = True,
    ) -> None:
        """As its name's latest attempt."""
        change.put(*LAST_START, uuid.uuid4().hex.encode())
        change.put(NAMES, rollout.spec.name, rollout.id.encode())
        change.put(RUNNING, rollout.id, b"")
        ATTACHMENTS.put(change, rollout.id, attached)
        self.save(change, stored, rollout, decision, announces=announces)

    def put_back(
        self, change: Change, rollout: Rollout, stored: bytes | None, announces: bool = True
    ) -> None:
        """An attempt whose evidence is gone."""
        attached = ATTACHMENTS.get(self.store, [rollout.id]).get(rollout.id)
        attached = attached or Attachments(config=self._payloads.get(rollout.id, Payloads()))
        decision = Trial(rollout).decision(View(self.store.now(), self.store.now()))
        self.add(change, rollout, decision, attached, stored, announces)

    def change(self, name: str, edit: Callable[[Rollout, Decision], object]) -> RolloutStatus:
        """Apply `edit` to the latest attempt, and announce what it adds to the audit trail."""

        def attempt(change: Change) -> Rollout:
            with self.editing(change, self._latest_id(name)) as (rollout, decision):
                edit(rollout, decision)
            return rollout

        rollout = transact(self.store, attempt)
        self.on_change()
        return self.status(rollout)

    @contextmanager
    def editing(self, change: Change, rollout_id: str) -> Iterator[tuple[Rollout, Decision]]:
        stored = self.stored(rollout_id)
        rollout, decision = ATTEMPTS.decode(stored), self.decision(rollout_id)
        yield rollout, decision
        self.save(change, stored, rollout, decision, evidence_changed=False)

    def override(self, name: str, action: Override, reason: str, by: str) -> RolloutStatus:
        def edit(rollout: Rollout, seen: Decision) -> None:
            rollout.override(action, reason, by, self.store.now(), seen.canary_units)

        return self.change(name, edit)

    def declare_weight(self, name: str, weight: float, by: str) -> RolloutStatus:
        def edit(rollout: Rollout, decision: Decision) -> None:
            if rollout.spec.steps:
                raise ConflictError(f"the weight of rollout '{name}' follows its steps")
            if rollout.withdrawn and not rollout.final:
                raise ConflictError(
                    f"rollout '{name}' came back from a backup, and gets no traffic; "
                    f"run `antimode rollout restart {name}` before you change its weight"
                )
            rollout.declare_weight(weight, now := self.store.now())
            reason = f"The canary's weight is now {weight:.1%}."
            rollout.record("weight", reason, now, by, decision.canary_units)

        return self.change(name, edit)

    def save(
        self,
        change: Change,
        stored: bytes | None,
        rollout: Rollout,
        decision: Decision,
        evidence_changed: bool = True,
        announces: bool = True,
    ) -> None:
        """Add the rollout, its decision and its hook message, on condition of `stored`."""
        if rollout.superseded or not rollout.splits:
            rollout.drop_erased()
        change.expect(ATTEMPTS.name, rollout.id, stored)
        ATTEMPTS.put(change, rollout.id, rollout)
        if evidence_changed:
            DECISIONS.put(change, rollout.id, decision)
        before = ATTEMPTS.decode(stored) if announces and stored else None
        if announces and rollout.sequence > (before.sequence if before else 0):
            if before:
                refuse_untold_return(before, rollout.trail[-1].action, self._config.hooks)
            change.urgent = True
            self._release(change, rollout)
            name, url = self._config.name, self._public_url
            for event in events_of(rollout):
                self._outbox.enqueue(change, message_of(event, rollout, decision, name, url))
        # Also when the revert is not new, since a controller learns of it by a call that is saved.
        if rollout.verdict == "revert" and not rollout.superseded:
            change.urgent = change.deferrable = True
        if rollout.final:
            for table in (RUNNING, LOOKS):
                change.delete(table, rollout.id)
            change.expire(FEED.part(rollout.id).name, 0)
            change.expire(ARM_LABELS.part(rollout.id).name, 0)

    def _release(self, change: Change, rollout: Rollout) -> None:
        before = self.releases.held(change, rollout.spec.name)
        payloads = (
            self.payloads(rollout.id) if rollout.final and self.is_kept(rollout.id) else Payloads()
        )
        if (after := before.following(rollout, payloads)) != before:
            self.releases.put(change, rollout.spec.name, after)

    def get(self, name: str, attempt: int | None = None) -> RolloutStatus:
        if attempt is None:
            return self.status(self.latest(name))
        for rollout in self.attempts():
            if (rollout.spec.name, rollout.attempt) == (name, attempt):
                return self.status(rollout)
        raise NotFoundError(f"rollout '{name}' has no attempt {attempt}")

    def revealed(self, told: Told) -> Told:
        """What is told of an attempt, with users' values in place of their placeholders."""
        (stored,) = self.store.get(ATTEMPTS.name, [told.id])
        if stored is None:
            return told
        return with_values(self.store, self._kept.get(stored) or ATTEMPTS.decode(stored), told)

    def erase_audiences(self, change: Change, fingerprints: Collection[int]) -> None:
        """A flag that is served keeps them until its split ends, since it must match the people."""
        latest = {rollout.id for rollout in self.current()}
        for seen in self.attempts():
            named = seen.readable.items()
            if erased := [n for n, a in named if fingerprint(*a.split("=", 1)) in fingerprints]:
                with self.editing(change, seen.id) as (rollout, _):
                    rollout.erased = [*rollout.erased, *erased]
                    if rollout.id not in latest:
                        rollout.drop_erased()
                # Replicas remember ended attempts, and would put them back into a lost store.
                self.releases.stamp(change)

    def audit(self, name: str, attempt: int | None = None) -> Audit:
        status = self.get(name, attempt)
        stored = EVIDENCE.get(self.store, [status.id]).get(status.id)
        if stored is None:
            raise NotFoundError(f"the evidence of attempt {status.id} was not kept")
        return audit_of(ATTEMPTS.decode(self.stored(status.id)), stored.trial)

    def latest(self, name: str) -> Rollout:
        return ATTEMPTS.decode(self.stored(self._latest_id(name)))

    def current(self) -> list[Rollout]:
        """Each name's latest attempt, for reading only. One that has ended is read just once."""
        # Whatever changes an attempt that has ended also stamps the releases.
        if (releases := self.releases.all()) is not self._releases_seen:
            self._ended = {rollout.id: rollout for rollout in self.attempts() if rollout.final}
            self._releases_seen = releases
        ids = [identity.decode() for identity in self.store.read(NAMES).values()]
        ended = self._ended
        unknown = [identity for identity in ids if identity not in ended]
        found = [*ATTEMPTS.get(self.store, unknown).values(), *filter(None, map(ended.get, ids))]
        self._ended = {rollout.id: rollout for rollout in found if rollout.final}
        return found

    def summaries(self) -> list[RolloutSummary]:
        """Each name's latest attempt: those that run, then the rest, newest first."""
        latest = {rollout.spec.name: rollout for rollout in self.attempts()}
        ordered = sorted(latest.values(), key=lambda rollout: (rollout.final, -rollout.started))
        # A finished rollout's last word is on its own record, which is much the smaller.
        return [summary_of(r, None if r.final else self.decision(r.id)) for r in ordered]

    def attempts(self) -> list[Rollout]:
        """Oldest first, for reading only: alerting asks every second, and few have changed."""
        self._kept = found = _parsed(self.store.read(ATTEMPTS.name).values(), self._kept)
        return sorted(found.values(), key=lambda rollout: (rollout.started, rollout.attempt))

    def names(self) -> list[str]:
        """Those of which an attempt is kept."""
        return self.store.keys(NAMES)

    def live(self) -> dict[str, Live]:
        found = {name: Live.of(release) for name, release in sorted(self.releases.all().items())}
        return {name: live for name, live in found.items() if live}

    def is_kept(self, rollout_id: str) -> bool:
        return self.store.get(ATTEMPTS.name, [rollout_id]) != [None]

    def payloads(self, rollout_id: str) -> Payloads:
        """They never change, and those of the latest attempts are remembered."""
        if (found := self._payloads.get(rollout_id)) is None:
            found = self.attachments(rollout_id).config
            self._payloads = dict([*self._payloads.items()][-MAX_ATTEMPTS:]) | {rollout_id: found}
        return found

    def attachments(self, rollout_id: str) -> Attachments:
        return ATTACHMENTS.decode(self._record(ATTACHMENTS.name, rollout_id))

    def running_ids(self) -> list[str]:
        return self.store.keys(RUNNING)

    def running(self) -> Sequence[Rollout]:
        """For reading only: workers ask with every batch, so unchanged ones are shared."""
        ids = self.running_ids()
        stored = filter(None, self.store.get(ATTEMPTS.name, ids)) if ids else ()
        self._running = found = _parsed(stored, self._running)
        return list(found.values())

    def stored(self, rollout_id: str) -> bytes:
        return self._record(ATTEMPTS.name, rollout_id)

    def decision(self, rollout_id: str) -> Decision:
        """As of the last look. Its verdict may since have been overridden."""
        return DECISIONS.decode(self._record(DECISIONS.name, rollout_id))

    def _record(self, table: str, rollout_id: str) -> bytes:
        (stored,) = self.store.get(table, [rollout_id])
        if stored is None:
            raise NotFoundError(f"attempt {rollout_id} is no longer kept")
        return stored

    def _latest_id(self, name: str) -> str:
        (identity,) = self.store.get(NAMES, [name])
        if identity is None:
            if live := self.releases.get(name).live:
                raise NotFoundError(
                    f"there is no attempt of '{name}' on record any more; {live.variant} is live"
                )
            known = sorted(self.names())[:20]
            hint = suggest(name, known) if known else "none has been started"
            raise NotFoundError(f"there is no rollout '{name}'; {hint}")
        return identity.decode()

    def status(self, rollout: Rollout) -> RolloutStatus:
        decision = self.decision(rollout.id)
        attached = self.attachments(rollout.id)
        decision.add_to_manifest(attached.variants)
        if decision.manifest:
            decision.manifest.config = {arm: given for arm, given in attached.config if given}
        decision.eta = decision.eta if rollout.verdict == "wait" else None
        return RolloutStatus(
            **(dict(decision) | dict(summary_of(rollout, decision))),
            mirror=rollout.spec.mirror,
            deadline=moment(rollout.deadline) if rollout.deadline else None,
            transitions=rollout.trail,
            abandoned=rollout.abandoned,
            offline=attached.offline,
            live=Live.of(self.releases.get(rollout.spec.name)),
            needs_new_attempt=rollout.needs_new_attempt,
        )

    @property
    def is_full(self) -> bool:
        return len(self.store.keys(ATTEMPTS.name)) >= MAX_ATTEMPTS

    def delete_old(self, change: Change, attempts: list[Rollout]) -> None:
        """To make room for one more. Live variants stay."""
        now = self.store.now()
        # By their ends, so that a long one is not forgotten as soon as it is decided.
        latest_first = sorted(attempts, key=lambda r: (not r.final, r.last_changed))[::-1]
        for rank, rollout in enumerate(latest_first, 2):
            if rollout.final and (rank > MAX_ATTEMPTS or now - rollout.last_changed > _RETENTION):
                for table in (ATTEMPTS, DECISIONS, ATTACHMENTS, EVIDENCE, NAMED_VALUES):
                    change.delete(table.name, rollout.id)
                name = rollout.spec.name
                if (NAMES, name) not in change.writes and self._latest_id(name) == rollout.id:
                    change.delete(NAMES, name)


def _parsed(stored: Iterable[bytes], known: dict[bytes, Rollout]) -> dict[bytes, Rollout]:
    return {record: known.get(record) or ATTEMPTS.decode(record) for record in stored}
