"""One look for alerts at the rolling counts. The service and replay both go through here."""

import math
from collections.abc import Mapping, Sequence

from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import Alerting, Incident, WatchState
from antimode.monitor.discovery.sample import illustrate
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.detector import Distributions
from antimode.state.sample import read_sample
from antimode.state.windows import Windows


class Watch:
    def __init__(self, store: Store, config: Config, waits: Mapping[str, float]) -> None:
        """`waits` says, by criterion, how long its scores may take to follow their events."""
        self._store, self._config, self._waits = store, config, waits
        self._windows = Windows(store, config)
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
            sample = read_sample(self._store, self._config, now - drift.window, now)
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
