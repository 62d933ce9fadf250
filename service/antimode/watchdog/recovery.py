"""A replica's memory of its rollouts, from which it puts back what the store has lost."""

from functools import partial

from antimode.backends.store import Change, transact
from antimode.guard.cause import Cause, Kind
from antimode.guard.rollout import Rollout
from antimode.hooks.outbox import Outbox, Undelivered
from antimode.rollouts.status import subject_of
from antimode.rollouts.store import Rollouts
from antimode.state.tables import ATTEMPTS

_DAY = 86400


class Recovery:
    def __init__(self, rollouts: Rollouts, outbox: Outbox) -> None:
        self._store, self._rollouts, self._outbox = rollouts.store, rollouts, outbox
        self._remembered: list[Rollout] = []
        self._reverts: list[Undelivered] = []

    def run_once(self, now: float) -> list[str]:
        """Returns the names of the rollouts that it has put back."""
        self._rollouts.releases.put_back()
        current, running = self._rollouts.current(), self._rollouts.running_ids()
        reverts, known = self._outbox.undelivered("revert"), {r.id for r in current}
        attempts = {rollout.spec.name: rollout.attempt for rollout in current}
        restored = []
        for rollout in self._remembered:
            is_succeeded = attempts.get(rollout.spec.name, 0) > rollout.attempt
            is_intact = rollout.id in known and rollout.final != (rollout.id in running)
            if is_intact or is_succeeded:
                continue
            unsent = [each for each in self._reverts if each[0].subject == subject_of(rollout)]
            if transact(self._store, partial(self._restore, rollout, unsent)):
                restored.append(rollout.spec.name)
        # Old ones are deleted in the ordinary way.
        recent = [r for r in current if not r.final or now - r.last_changed < _DAY]
        self._remembered, self._reverts = recent, reverts
        for rollout in recent:
            if rollout.splits:
                self._rollouts.payloads(rollout.id)  # So that they are remembered.
        return restored

    def _restore(self, remembered: Rollout, unsent: list[Undelivered], change: Change) -> bool:
        """Whether it was put back. A rollout that was running comes back stopped."""
        self._rollouts.take_turn(change)
        (stored,) = self._store.get(ATTEMPTS.name, [remembered.id])
        running = {r.id for r in self._rollouts.running() if r.spec.name == remembered.spec.name}
        if running - {remembered.id} or (running and not remembered.final):
            return False
        if stored and ATTEMPTS.decode(stored).final:
            return False
        may_be_forgotten = remembered.final and not stored
        if may_be_forgotten and self._rollouts.is_full:
            return False
        rollout = remembered.model_copy(deep=True)
        if rollout.final:
            self._outbox.put_back(change, unsent)
        else:
            reason = (
                f"Stop {rollout.spec.canary}: the store lost this rollout and its evidence. "
                "Hold its weight until someone restarts or reverts it."
            )
            rollout.record("stop", reason, self._store.now(), causes=[Kind.LOSS])
            rollout.causes = sorted({*rollout.causes, Cause(Kind.LOSS)})
        self._rollouts.put_back(change, rollout, stored, announces=not rollout.final)
        return True
