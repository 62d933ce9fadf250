"""A replica's memory of its rollouts, from which it puts back what the store has lost."""

from antimode.guard.rollout import Rollout
from antimode.hooks.outbox import Outbox, Undelivered
from antimode.state.rollout_status import subject_of
from antimode.state.rollouts import Rollouts

_DAY = 86400


class Recovery:
    def __init__(self, rollouts: Rollouts, outbox: Outbox) -> None:
        self._rollouts, self._outbox = rollouts, outbox
        self._remembered: list[Rollout] = []
        self._reverts: list[Undelivered] = []

    def run_once(self, now: float) -> list[str]:
        """The names of those that it has put back."""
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
            if self._rollouts.restore(rollout, unsent):
                restored.append(rollout.spec.name)
        # Old ones are deleted in the ordinary way.
        recent = [r for r in current if not r.final or now - r.last_changed < _DAY]
        self._remembered, self._reverts = recent, reverts
        return restored
