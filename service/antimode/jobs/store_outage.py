"""The one alert that cannot go through the store: that the store is away."""

import uuid
from collections.abc import Callable, Sequence

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change, Store, transact
from antimode.errors import UnavailableError
from antimode.events.slices import ALL
from antimode.hooks.config import Hooks
from antimode.hooks.dispatcher import Dispatcher
from antimode.hooks.message import Message
from antimode.hooks.outbox import Outbox
from antimode.monitor.alert import Alert
from antimode.schema import moment
from antimode.state.tables import ALERTS, HEALTH, Health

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
        self.alert: Alert | None = None
        """While it fires."""

    def begin(self, cause: UnavailableError, running: Sequence[str]) -> None:
        if self.alert is None:
            summary = (
                f"The store does not work, so nothing is counted and no rollout can be stopped or "
                f"reverted: {str(cause).rstrip('.')}. Events wait in the log."
            )
            self.alert = service_alert(self.id, "store", summary, self._store.now())
            self._send(self.alert, running)

    def end(self) -> None:
        if self.alert is None:
            return
        over = self.alert.resolved(self._store.now(), "The store works again.")

        def record(health: Health, change: Change) -> None:
            ALERTS.put(change, over.id, over)
            if health.outage == over.id:
                health.outage = uuid.uuid4().hex[:12]
            self.id = health.outage

        HEALTH.update(self._store, record)
        self._send(over)
        self.alert = None

    def _send(self, alert: Alert, unguarded: Sequence[str] = ()) -> None:
        message = self._message(alert, unguarded)
        transact(self._memory, lambda change: self._outbox.enqueue(change, message))
        self.dispatcher.wake()
