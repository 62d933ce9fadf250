"""Rollouts as feature flags, kept in memory because every request of an application reads one."""

import math
import threading
import time

from antimode.errors import UnavailableError
from antimode.guard.rollout import Rollout
from antimode.state.rollouts import Rollouts

_FRESH_SECONDS = 0.25
_OUTAGE_SECONDS = 60
"""How long a split is served without the store, behind which it may have been reverted."""


class Flags:
    def __init__(self, rollouts: Rollouts) -> None:
        self._rollouts = rollouts
        self._known: dict[str, Rollout] = {}
        self._read = self._tried = -math.inf
        self._reading = threading.Lock()
        self._away = False

    @property
    def due(self) -> bool:
        # While the store is away, one request at a time waits for it and the rest go on.
        waiting = self._away and self._reading.locked()
        return not waiting and time.monotonic() - self._tried > _FRESH_SECONDS

    def refresh(self) -> None:
        with self._reading:
            if time.monotonic() - self._tried <= _FRESH_SECONDS:
                return
            try:
                current = self._rollouts.current()
            except UnavailableError:
                self._away = True
            else:
                self._known = {r.spec.name: r for r in current if not r.control}
                self._read, self._away = time.monotonic(), False
            self._tried = time.monotonic()

    def get(self, name: str) -> Rollout | None:
        rollout = self._known.get(name)
        if time.monotonic() - self._read > _OUTAGE_SECONDS and not (rollout and rollout.final):
            raise UnavailableError("the store is away, so the rollout's weight is not known")
        return rollout

    def all(self) -> list[Rollout]:
        outdated = time.monotonic() - self._read > _OUTAGE_SECONDS
        return [rollout for rollout in self._known.values() if rollout.final or not outdated]
