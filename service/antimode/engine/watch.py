"""One look for alerts at the rolling counts. The service and replay both go through here."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel

from antimode.config import Config
from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import Alerting, AlertState, Incident
from antimode.monitor.discovery.sample import Sampled, illustrate
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.detector import Distributions
from antimode.rubric.batch import Batch
from antimode.rubric.scored import Scored
from antimode.state.sample import MAX_READ
from antimode.state.windows import Windows

_FEWEST_NEW_EVENTS = 10


class WatchState(BaseModel):
    alerts: AlertState = AlertState()
    first_look: float | None = None
    last_look: float = 0.0
    window_events: int = 0
    promotions: list[str] = []
    """Recent rollouts whose canary has inherited its reference."""


class Watch:
    def __init__(
        self,
        config: Config,
        windows: Windows,
        sample: Callable[[float, float], Sequence[Sampled]],
        waits: Mapping[str, float],
    ) -> None:
        """`waits` says, by criterion, how long its scores may take to follow their events."""
        self._config, self._windows, self._sample, self._waits = config, windows, sample, waits
        self._trailing_end, self._trailing = math.nan, dict[Series, Distribution]()

    def look(
        self,
        state: WatchState,
        now: float,
        clock: float,
        rollouts: Sequence[Rollout],
        *,
        blind: bool = False,
        last: bool = False,
    ) -> list[Alert]:
        """Judge the window that ends at `now`, and give the alerts that started or ended.

        `rollouts` come oldest first. `blind` says that silence may be the monitor's own fault.
        """
        drift, alerting = self._config.drift, Alerting(self._config.drift, state.alerts)
        if state.last_look and now - state.last_look > drift.reference / 2:
            last_span = self._read(state.last_look - drift.reference, state.last_look, clock)
            alerting.bridge(last_span, now)
        state.first_look, state.last_look = state.first_look or now, now
        window = self._read(now - drift.window, now, clock)
        # Every event has a value for errors, and it never comes late.
        events = {
            series[:2]: seen.n for series, seen in window.items() if series.metric == "errors"
        }
        state.window_events = sum(n for (_, name), n in events.items() if name == ALL)
        retired, promoted = _outcomes(rollouts, now, drift.window + drift.reference)
        heirs = [rollout.spec for rollout in promoted if rollout.id not in state.promotions]
        state.promotions = [rollout.id for rollout in promoted]
        trailing = self._reference(now - drift.window, state, clock)
        for spec in heirs:
            alerting.inherit(spec.canary, spec.baseline, trailing, now)

        def latest() -> Distributions:
            return self._read(now - drift.step, now, clock)

        stages = set(map(_stage, state.alerts.incidents))
        changes = state.alerts.traffic.look(events, now, retired, blind, drift)
        changes += alerting.look(now, window, trailing, None if last else latest)
        # When it fires, when a whole window shows it, and whenever it gets much worse.
        if due := [i.alert for i in state.alerts.incidents if _stage(i) not in stages]:
            sample = self._sample(now - drift.window, now)
            for alert in due:
                illustrate(alert, sample, self._config.metrics, self._config.slices)
        return changes

    def _read(self, start: float, end: float, clock: float) -> dict[Series, Distribution]:
        """A late criterion is read that much earlier, or its newest events would look unscored."""
        return {
            series: seen
            for wait in sorted({0.0, *self._waits.values()})
            for series, seen in self._windows.read(start - wait, end - wait, clock).items()
            if self._waits.get(series.metric, 0.0) == wait
        }

    def _reference(self, window_start: float, state: WatchState, clock: float) -> Distributions:
        """It moves once a window, since it is by far the longest read, except at the very start."""
        drift, end = self._config.drift, window_start
        if end - (state.first_look or end) > 2 * drift.window:
            end -= end % (4 * drift.step)
        if end != self._trailing_end:
            self._trailing = self._read(end - drift.reference, end, clock)
            self._trailing_end = end
        return self._trailing


def _stage(incident: Incident) -> tuple[str, bool, int]:
    return incident.alert.id, incident.level is None, int(incident.worst_share * 5)


def _outcomes(
    rollouts: Sequence[Rollout], now: float, span: float
) -> tuple[set[str], list[Rollout]]:
    """Variants whose traffic a recent verdict has taken away, and recent promotions."""
    retired: set[str] = set()
    promoted = []
    for rollout in rollouts:
        retired -= {rollout.spec.baseline, rollout.spec.canary}
        if rollout.verdict != "wait" and 0 <= now - rollout.trail[-1].time.timestamp() <= span:
            won = rollout.verdict == "promote"
            retired.add(rollout.spec.baseline if won else rollout.spec.canary)
            promoted += [rollout] * won
    return retired, promoted


class ReplayWatch:
    """Looks at every step of a recorded stream at which there can be something new to see."""

    def __init__(self, config: Config, windows: Windows, start: float) -> None:
        self._drift, self._state = config.drift, WatchState()
        self._watch = Watch(config, windows, self._sample, waits={})
        self._recent: deque[Scored] = deque(maxlen=MAX_READ)
        self._alerts: dict[str, Alert] = {}
        self._next = self._step_after(start)
        self._new_events, self._last_arrival = 0, start

    def feed(self, batch: Batch, rollouts: Sequence[Rollout]) -> None:
        """A batch that has been counted, in order of arrival."""
        counted = map(batch.records.__getitem__, batch.source.tolist())
        self._recent.extend([record for record in counted if record.features])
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

    def _sample(self, start: float, end: float) -> list[Sampled]:
        return [Sampled.carried_by(r) for r in self._recent if start <= (r.time or 0.0) < end]
