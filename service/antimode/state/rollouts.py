"""Rollouts in the store. Every change is conditional, so a transition happens once."""

import uuid
from collections.abc import Callable, Iterable, Sequence

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.errors import ConflictError, InputError, NotFoundError
from antimode.guard.audit import Audit, audit_of
from antimode.guard.decision import Decision
from antimode.guard.report.wording import expected
from antimode.guard.rollout import Control, Override, Rollout, RolloutSpec
from antimode.guard.trial import Trial
from antimode.guard.trial_state import View
from antimode.hooks.outbox import Outbox, Undelivered
from antimode.schema import moment, suggest
from antimode.state.history import begin_trial
from antimode.state.rollout_status import (
    RolloutStatus,
    RolloutSummary,
    message_of,
    summary_of,
)
from antimode.state.tables import (
    ATTACHMENTS,
    ATTEMPTS,
    DECISIONS,
    EVIDENCE,
    FEED,
    LABELS,
    LAST_START,
    LOOKS,
    NAMES,
    RUNNING,
    Attachments,
    StoredEvidence,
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
        self._store, self._config, self._outbox = store, config, outbox
        self._on_change, self._public_url = on_change, public_url
        self._running: dict[bytes, Rollout] = {}
        self._kept: dict[bytes, Rollout] = {}
        self._ended: dict[str, Rollout] = {}

    def start(
        self,
        spec: RolloutSpec,
        attachments: Attachments | None = None,
        control: Control | None = None,
        in_place_of: str | None = None,
    ) -> RolloutStatus:
        """A new attempt. One of that name that still runs must be stopped, and have no future."""
        attached = attachments or Attachments()
        self._check_offline(attached.offline)
        if attached.offline:
            # Its cases may quote answers, which the store must not hold.
            attached.offline.cases = []

        def attempt(change: Change) -> Rollout:
            # Starts take turns, so that two cannot claim one name or pass the limit together.
            change.expect(*LAST_START, self._store.get(LAST_START[0], [LAST_START[1]])[0])
            attempts = self.attempts()
            earlier = [rollout for rollout in attempts if rollout.spec.name == spec.name]
            running = [rollout.id for rollout in earlier if not rollout.final]
            if in_place_of and running != [in_place_of]:
                raise ConflictError(f"attempt {in_place_of} has just ended")
            if len(self._store.keys(RUNNING)) - len(running) >= MAX_RUNNING:
                raise ConflictError(f"{MAX_RUNNING} rollouts are running, which is the limit")
            number, now = max((r.attempt for r in earlier), default=0) + 1, self._store.now()
            identity = f"{spec.name}.{number}.{uuid.uuid4().hex[:12]}"
            rollout = Rollout.begin(identity, spec, self._config.plan, now, number)
            rollout.control = control
            seen = sorted(LABELS.read(self._store).variants(now - 3600).values())
            trial = begin_trial(self._store, self._config, rollout)
            decision = trial.decision(View(now, now, variants=seen))
            if decision.eta:
                rollout.trail[0].reason += f" {expected(decision.eta.timestamp() - now)}"
            # After the slow part: each look rewrites the old attempt, and would undo this change.
            for superseded in running:
                self._supersede(change, superseded, asked=bool(in_place_of))
            EVIDENCE.put(change, identity, StoredEvidence(trial.state, {}, []))
            decision.add_to_manifest(attached.variants)
            change.put(*LAST_START, identity.encode())
            change.put(NAMES, spec.name, identity.encode())
            change.put(RUNNING, identity, b"")
            ATTACHMENTS.put(change, identity, attached)
            self.save(change, None, rollout, decision)
            self._forget_old(change, attempts, now)
            return rollout

        rollout = transact(self._store, attempt)
        self._on_change()
        return self._status(rollout)

    def restart(self, name: str) -> RolloutStatus:
        """A new attempt in place of a stopped one, under today's rubric. No traffic moves."""
        stopped = self.latest(name)
        if stopped.verdict != "stop":
            raise ConflictError(f"rollout '{name}' is not stopped")
        notes = ATTACHMENTS.decode(self._record(ATTACHMENTS.name, stopped.id)).variants
        control = stopped.control and stopped.control.model_copy(update={"pass_taken": False})
        return self.start(stopped.remainder, Attachments(variants=notes), control, stopped.id)

    def _supersede(self, change: Change, rollout_id: str, asked: bool) -> None:
        rollout = ATTEMPTS.decode(stored := self.stored(rollout_id))
        if rollout.final:
            raise ConflictError(f"attempt {rollout_id} has just ended")
        if not (rollout.needs_new_attempt or (asked and rollout.verdict == "stop")):
            raise ConflictError(
                f"rollout '{rollout.spec.name}' is still running; revert or promote it first"
            )
        decision, rollout.superseded = self.decision(rollout_id), True
        reason = "Abandoned for a new attempt, which has taken over its traffic."
        rollout.record("revert", reason, self._store.now(), "user", decision.canary_units)
        self.save(change, stored, rollout, decision, evidence_changed=False)

    def restore(self, remembered: Rollout, unsent: Iterable[Undelivered] = ()) -> bool:
        """Put back what the store has lost of an attempt. One that ran comes back stopped."""

        def attempt(change: Change) -> bool:
            name, now, identity = remembered.spec.name, self._store.now(), remembered.id
            change.expect(*LAST_START, self._store.get(LAST_START[0], [LAST_START[1]])[0])
            (stored,) = self._store.get(ATTEMPTS.name, [identity])
            running = {rollout.id for rollout in self.running() if rollout.spec.name == name}
            if running - {identity} or (running and not remembered.final):
                return False
            if stored and ATTEMPTS.decode(stored).final:
                return False
            may_be_forgotten = remembered.final and not stored
            if may_be_forgotten and len(self._store.keys(ATTEMPTS.name)) >= MAX_ATTEMPTS:
                return False
            rollout = remembered.model_copy(deep=True)
            if rollout.final:
                self._outbox.put_back(change, unsent)
            else:
                reason = (
                    f"Stop {rollout.spec.canary}: the store lost this rollout and its evidence. "
                    "Hold its weight, revert it, and start a new attempt."
                )
                rollout.record("stop", reason, now)
                change.put(RUNNING, identity, b"")
            change.put(*LAST_START, identity.encode())
            change.put(NAMES, name, identity.encode())
            if not ATTACHMENTS.get(self._store, [identity]):
                ATTACHMENTS.put(change, identity, Attachments())
            decision = Trial(rollout).decision(View(now, now))
            self.save(change, stored, rollout, decision, announces=not rollout.final)
            return True

        return transact(self._store, attempt)

    def _check_offline(self, offline: Decision | None) -> None:
        ours = self._config.plan.fingerprint
        theirs = offline.manifest.rubric if offline and offline.manifest else None
        if offline and theirs != ours:
            raise InputError(
                f"offline: that result was scored with rubric {theirs}, and the service scores "
                f"with {ours}. Run `antimode compare` again with the service's rubric"
            )

    def change(self, name: str, edit: Callable[[Rollout, Decision], object]) -> RolloutStatus:
        """Apply `edit` to the latest attempt, and announce what it adds to the audit trail."""

        def attempt(change: Change) -> Rollout:
            stored = self.stored(self._latest_id(name))
            rollout = ATTEMPTS.decode(stored)
            decision = self.decision(rollout.id)
            edit(rollout, decision)
            self.save(change, stored, rollout, decision, evidence_changed=False)
            return rollout

        rollout = transact(self._store, attempt)
        self._on_change()
        return self._status(rollout)

    def override(self, name: str, action: Override, reason: str, by: str) -> RolloutStatus:
        return self.change(
            name,
            lambda r, seen: r.override(action, reason, by, self._store.now(), seen.canary_units),
        )

    def declare_weight(self, name: str, weight: float, by: str) -> RolloutStatus:
        def edit(rollout: Rollout, decision: Decision) -> None:
            if rollout.spec.steps:
                raise ConflictError(f"the weight of rollout '{name}' follows its steps")
            rollout.declare_weight(weight, now := self._store.now())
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
        change.expect(ATTEMPTS.name, rollout.id, stored)
        ATTEMPTS.put(change, rollout.id, rollout)
        if evidence_changed:
            DECISIONS.put(change, rollout.id, decision)
        announced = ATTEMPTS.decode(stored).sequence if stored else 1
        if (
            announces
            and rollout.sequence > announced
            and (message := message_of(rollout, decision, self._config.name, self._public_url))
        ):
            self._outbox.enqueue(change, message)
        if rollout.final:
            for table in (RUNNING, LOOKS):
                change.delete(table, rollout.id)
            change.expire(FEED.part(rollout.id).name, 0)

    def get(self, name: str, attempt: int | None = None) -> RolloutStatus:
        if attempt is None:
            return self._status(self.latest(name))
        for rollout in self.attempts():
            if (rollout.spec.name, rollout.attempt) == (name, attempt):
                return self._status(rollout)
        raise NotFoundError(f"rollout '{name}' has no attempt {attempt}")

    def audit(self, name: str, attempt: int | None = None) -> Audit:
        status = self.get(name, attempt)
        stored = EVIDENCE.get(self._store, [status.id]).get(status.id)
        if stored is None:
            raise NotFoundError(f"the evidence of attempt {status.id} was not kept")
        return audit_of(ATTEMPTS.decode(self.stored(status.id)), stored.trial)

    def latest(self, name: str) -> Rollout:
        return ATTEMPTS.decode(self.stored(self._latest_id(name)))

    def current(self) -> list[Rollout]:
        """Each name's latest attempt, for reading only. One that has ended is read just once."""
        ids = [identity.decode() for identity in self._store.read(NAMES).values()]
        ended = self._ended
        unknown = [identity for identity in ids if identity not in ended]
        found = [*ATTEMPTS.get(self._store, unknown).values(), *filter(None, map(ended.get, ids))]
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
        self._kept = found = _parsed(self._store.read(ATTEMPTS.name).values(), self._kept)
        return sorted(found.values(), key=lambda rollout: (rollout.started, rollout.attempt))

    def running_ids(self) -> list[str]:
        return self._store.keys(RUNNING)

    def running(self) -> Sequence[Rollout]:
        """For reading only: workers ask with every batch, so unchanged ones are shared."""
        ids = self.running_ids()
        stored = filter(None, self._store.get(ATTEMPTS.name, ids)) if ids else ()
        self._running = found = _parsed(stored, self._running)
        return list(found.values())

    def stored(self, rollout_id: str) -> bytes:
        return self._record(ATTEMPTS.name, rollout_id)

    def decision(self, rollout_id: str) -> Decision:
        """As of the last look. Its verdict may since have been overridden."""
        return DECISIONS.decode(self._record(DECISIONS.name, rollout_id))

    def _record(self, table: str, rollout_id: str) -> bytes:
        (stored,) = self._store.get(table, [rollout_id])
        if stored is None:
            raise NotFoundError(f"attempt {rollout_id} is no longer kept")
        return stored

    def _latest_id(self, name: str) -> str:
        (identity,) = self._store.get(NAMES, [name])
        if identity is None:
            known = sorted(self._store.keys(NAMES))[:20]
            hint = suggest(name, known) if known else "none has been started"
            raise NotFoundError(f"there is no rollout '{name}'; {hint}")
        return identity.decode()

    def _status(self, rollout: Rollout) -> RolloutStatus:
        decision = self.decision(rollout.id)
        attached = ATTACHMENTS.decode(self._record(ATTACHMENTS.name, rollout.id))
        decision.add_to_manifest(attached.variants)
        decision.eta = decision.eta if rollout.verdict == "wait" else None
        return RolloutStatus(
            **(dict(decision) | dict(summary_of(rollout, decision))),
            mirror=rollout.spec.mirror,
            deadline=moment(rollout.deadline) if rollout.deadline else None,
            transitions=rollout.trail,
            abandoned=rollout.abandoned,
            offline=attached.offline,
        )

    def _forget_old(self, change: Change, attempts: list[Rollout], now: float) -> None:
        # By their ends, so that a long one is not forgotten as soon as it is decided.
        latest_first = sorted(attempts, key=lambda r: (not r.final, r.last_changed))[::-1]
        for rank, rollout in enumerate(latest_first, 2):
            if rollout.final and (rank > MAX_ATTEMPTS or now - rollout.last_changed > _RETENTION):
                for table in (ATTEMPTS, DECISIONS, ATTACHMENTS, EVIDENCE):
                    change.delete(table.name, rollout.id)
                name = rollout.spec.name
                if (NAMES, name) not in change.writes and self._latest_id(name) == rollout.id:
                    change.delete(NAMES, name)


def _parsed(stored: Iterable[bytes], known: dict[bytes, Rollout]) -> dict[bytes, Rollout]:
    return {record: known.get(record) or ATTEMPTS.decode(record) for record in stored}
