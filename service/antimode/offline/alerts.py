"""When a replay looks for alerts."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from antimode.alerts.watch import Watch
from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import AlertState
from antimode.offline.quotes import read_quoted
from antimode.rubric.batch import Batch

_FEWEST_NEW_EVENTS = 10
_FEWEST_FOR_A_QUICK_LOOK = 5


class ReplayWatch:
    """Looks at a recorded stream wherever there can be something new to see."""

    def __init__(self, store: Store, config: Config, start: float) -> None:
        self._drift, self._state = config.drift, AlertState()
        self._has_limits = bool(config.alert_limits)
        self._watch = Watch(store, config, {}, partial(read_quoted, store, config))
        self._alerts: dict[tuple[str, datetime | None], Alert] = {}
        self._next = self._after(start)
        self._arrived = self._looked_at = self._quick_look_at = 0
        self._last_arrival, self._checked_to, self._calm = start, start, False

    def feed(self, batch: Batch, rollouts: Sequence[Rollout]) -> None:
        """A batch that has been counted, in order of arrival."""
        drift, arrival, earlier = self._drift, batch.time + batch.duration, self._arrived
        while len(arrival) and self._next <= arrival[-1]:
            now, seen = self._next, int(arrival.searchsorted(self._next))
            if seen:
                self._arrived, self._last_arrival = earlier + seen, float(arrival[seen - 1])
            silent = now - self._last_arrival >= drift.window
            # A single event ends a silence, or two short ones would pass for a long one.
            enough = _FEWEST_NEW_EVENTS if self._state.window_events else 1
            due = self._arrived - self._looked_at >= enough or (silent and self._awaits_silence())
            if due and now % drift.step == 0:
                self._look(now, rollouts)
            elif (
                drift.short_spans
                and self._arrived - self._quick_look_at >= _FEWEST_FOR_A_QUICK_LOOK
            ):
                self._quick_look(now, float(arrival[-1]), rollouts)
            self._next = self._after(now)
            if silent and not self._awaits_silence():
                self._next = max(self._next, self._after(float(arrival[seen])))
        if len(arrival):
            self._arrived, self._last_arrival = earlier + len(arrival), float(arrival[-1])

    def finish(self, rollouts: Sequence[Rollout]) -> list[Alert]:
        """Look once more, and give every alert as it last stood, in the order they started."""
        bucket = self._drift.bucket
        self._look((self._last_arrival // bucket + 1) * bucket, rollouts, last=True)
        return list(self._alerts.values())

    def _awaits_silence(self) -> bool:
        flows = (by_slice[ALL] for by_slice in self._state.traffic.flows.values())
        return any(flow.mean >= _FEWEST_NEW_EVENTS and not flow.alerted for flow in flows)

    def _after(self, time: float) -> float:
        return min((time // every + 1) * every for every in (self._drift.tick, self._drift.step))

    def _look(self, now: float, rollouts: Sequence[Rollout], last: bool = False) -> None:
        self._looked_at = self._arrived
        self._note(self._watch.look(self._state, now, now, rollouts, last=last))

    def _quick_look(self, now: float, counted_to: float, rollouts: Sequence[Rollout]) -> None:
        """One read of the whole step nearly always saves all of its quick looks."""
        drift = self._drift
        if now > self._checked_to:
            start = now - now % drift.step
            self._checked_to = min(start + drift.step, counted_to - counted_to % drift.bucket)
            # An alert's first figures may be still to correct.
            recent = any(i.level_due and i.level_due <= now for i in self._state.incidents)
            # A limit may be past in a step that is just like the window before it.
            may_rest = not (recent or self._has_limits)
            self._calm = may_rest and self._watch.is_calm(start, self._checked_to)
        if not self._calm:
            self._note(self._watch.quick_look(self._state, now, now, rollouts))

    def _note(self, changes: list[Alert]) -> None:
        """An alert that got much worse is listed again, at that time. Its end closes each entry."""
        self._quick_look_at = self._arrived
        for alert in (*changes, *self._state.firing):
            entry = alert.model_copy(update={"time": alert.worsened_at or alert.time})
            self._alerts[alert.id, alert.worsened_at] = entry
            if alert.resolved_at and alert.resolution:
                for key in [key for key in self._alerts if key[0] == alert.id]:
                    ending = alert.resolved_at.timestamp(), alert.resolution
                    self._alerts[key] = self._alerts[key].resolved(*ending)
