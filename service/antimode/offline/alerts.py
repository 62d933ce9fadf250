"""When a replay looks for alerts."""

from collections.abc import Sequence

from antimode.backends.store import Store
from antimode.config import Config
from antimode.engine.watch import Watch
from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import WatchState
from antimode.rubric.batch import Batch

_FEWEST_NEW_EVENTS = 10


class ReplayWatch:
    """Looks at every step of a recorded stream at which there can be something new to see."""

    def __init__(self, store: Store, config: Config, start: float) -> None:
        self._drift, self._state = config.drift, WatchState()
        self._watch = Watch(store, config, waits={})
        self._alerts: dict[str, Alert] = {}
        self._next = self._step_after(start)
        self._new_events, self._last_arrival = 0, start

    def feed(self, batch: Batch, rollouts: Sequence[Rollout]) -> None:
        """A batch that has been counted, in order of arrival."""
        arrival, seen = batch.time + batch.duration, 0
        while len(arrival) and self._next <= arrival[-1]:
            if (arrived := int(arrival.searchsorted(self._next))) > seen:
                self._new_events += arrived - seen
                self._last_arrival, seen = float(arrival[arrived - 1]), arrived
            silent = self._next - self._last_arrival >= self._drift.window
            # A single event ends a silence, or two short ones would pass for a long one.
            enough = _FEWEST_NEW_EVENTS if self._state.window_events else 1
            if self._new_events >= enough or (silent and self._awaits_silence()):
                self._look(self._next, rollouts)
            self._next += self._drift.step
            if silent and not self._awaits_silence():
                self._next = max(self._next, self._step_after(float(arrival[seen])))
        if len(arrival):
            self._new_events += len(arrival) - seen
            self._last_arrival = float(arrival[-1])

    def finish(self, rollouts: Sequence[Rollout]) -> list[Alert]:
        """Look once more, and give every alert as it last stood, in the order they started."""
        bucket = self._drift.bucket
        self._look((self._last_arrival // bucket + 1) * bucket, rollouts, last=True)
        return list(self._alerts.values())

    def _awaits_silence(self) -> bool:
        flows = (by_slice[ALL] for by_slice in self._state.alerts.traffic.flows.values())
        return any(flow.mean >= _FEWEST_NEW_EVENTS and not flow.alerted for flow in flows)

    def _step_after(self, time: float) -> float:
        return (time // self._drift.step + 1) * self._drift.step

    def _look(self, now: float, rollouts: Sequence[Rollout], last: bool = False) -> None:
        self._new_events = 0
        changes = self._watch.look(self._state, now, now, rollouts, last=last)
        self._alerts |= {alert.id: alert for alert in (*changes, *self._state.alerts.firing)}
