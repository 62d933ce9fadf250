"""The one alert that cannot go through the store: that the store is away."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change, Store, transact
from antimode.errors import UnavailableError
from antimode.events.slices import ALL
from antimode.hooks.config import Hooks
from antimode.hooks.dispatcher import Dispatcher
from antimode.hooks.message import Message
from antimode.hooks.outbox import Outbox
from antimode.monitor.alert import Alert
from antimode.monitor.lifecycle import Cleared, Condition, Lifecycle, Report
from antimode.schema import moment
from antimode.state.tables import ALERTS, HEALTH, Health

_CAUSE, _ENDING = "store", "The store works again."
Announcer = Callable[[Alert, Sequence[str]], Message]
"""Makes the message for an alert, given the rollouts that run on unguarded."""


def service_alert(alert_id: str, cause: str, summary: str, now: float) -> Alert:
    return Alert(
        id=alert_id,
        kind="service",
        variant=ALL,
        slice=ALL,
        metric=cause,
        time=moment(now),
        summary=summary,
    )


class StoreOutage:
    """Each replica sends it from an outbox in memory, under an id that they agreed on before."""

    def __init__(self, store: Store, hooks: Hooks, message: Announcer) -> None:
        self._store, self._message, self._memory = store, message, MemoryStore(store.now)
        self._outbox, self.dispatcher = Outbox(self._memory, hooks), Dispatcher(self._memory, hooks)
        self.id = uuid.uuid4().hex[:12]
        self._alerts = Lifecycle()

    @property
    def alert(self) -> Alert | None:
        """The alert that the store is away, or None while the store works."""
        return next(iter(self._alerts.firing), None)

    def begin(self, cause: UnavailableError, running: Sequence[str]) -> None:
        summary = (
            f"The store does not work, so nothing is counted and no rollout is "
            f"guarded: {str(cause).rstrip('.')}. Events wait in the log."
        )
        alert = service_alert(self.id, _CAUSE, summary, self._store.now())
        self._report(Condition(_CAUSE, alert), running)

    def end(self) -> None:
        if self.alert is None:
            return
        over = self.alert.resolved(self._store.now(), _ENDING)

        def record(health: Health, change: Change) -> None:
            ALERTS.put(change, over.id, over)
            if health.outage == over.id:
                health.outage = uuid.uuid4().hex[:12]
            self.id = health.outage

        HEALTH.update(self._store, record)
        self._report(Cleared(_CAUSE, _ENDING))

    def _report(self, report: Report, unguarded: Sequence[str] = ()) -> None:
        for alert in self._alerts.reconcile([report], self._store.now()):
            message = self._message(alert, unguarded)
            transact(self._memory, partial(self._outbox.enqueue, message=message))
            self.dispatcher.wake()
