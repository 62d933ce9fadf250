"""Controllers' calls, applied to the stored attempt that belongs to their deploy."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from antimode.backends.store import Change, Store
from antimode.errors import NotFoundError
from antimode.guard.control import Call, Deploy
from antimode.guard.decision import Decision
from antimode.guard.rollout import Rollout
from antimode.rollouts import feed
from antimode.rollouts.starts import Starts
from antimode.rollouts.store import Rollouts
from antimode.state.tables import UNEXPOSED
from antimode.state.watermark import read_watermark
from antimode.team.audit import AuditLog

Result = TypeVar("Result")


class Deploys:
    def __init__(self, store: Store, rollouts: Rollouts, starts: Starts, audit: AuditLog) -> None:
        self._store, self._rollouts, self._starts, self._audit = store, rollouts, starts, audit

    def call(self, deploy: Deploy, rule: Callable[[Call], Result]) -> Result | None:
        """None if this deploy has no attempt yet."""

        def if_its_own(call: Call) -> Result | None:
            if not deploy.owns(call.rollout):
                return None
            call.note()
            return rule(call)

        return self._change(deploy, if_its_own)

    def begun(self, deploy: Deploy) -> bool:
        return bool(self.call(deploy, lambda _: True))

    def announce(self, deploy: Deploy) -> None:
        """The controller is about to give this deploy its first traffic."""
        self._make_way(deploy)
        UNEXPOSED.put(change := Change(), deploy.spec.name, True)
        self._store.commit(change)

    def begin(self, deploy: Deploy) -> bool:
        """Whether it was announced. If not, it may be at any step, and its attempt was lost."""
        self._make_way(deploy)
        announced = UNEXPOSED.get(self._store, [deploy.spec.name])
        (change := Change()).delete(UNEXPOSED.name, deploy.spec.name)
        self._store.commit(change)
        started = self._starts.start(deploy.spec, control=deploy.control())
        self._audit.record(deploy.controller, "start", started.name, started.arms)
        return bool(announced)

    def _make_way(self, deploy: Deploy) -> None:
        """End whatever attempt came before, even one of the same revision."""
        why = f"Abandoned, because {deploy.controller} began another deploy."
        self._change(deploy, lambda call: call.end(why))

    def _change(self, deploy: Deploy, rule: Callable[[Call], Result | None]) -> Result | None:
        result = None

        def edit(rollout: Rollout, decision: Decision) -> None:
            nonlocal result
            breached = rollout.id in feed.breaches(self._store).values()
            caught_up = not read_watermark(self._store).stale and not breached
            result = rule(Call(rollout, decision, self._store.now(), caught_up))

        with suppress(NotFoundError):
            self._rollouts.change(deploy.spec.name, edit)
            return result
        return None
