"""Looks for alerts at the rolling counts. The service and replay both go through here."""

from collections.abc import Mapping, Sequence

from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import Alerting, WatchState
from antimode.monitor.discovery.sample import Sampled, illustrate
from antimode.monitor.drift.detector import Distributions
from antimode.monitor.drift.history import DAY, History
from antimode.monitor.drift.scan import is_calm
from antimode.rubric.batch import SHADOW
from antimode.state.counts.windows import Windows
from antimode.state.sample import read_sample, retention
from antimode.state.tables import LATE_TALLY


class Watch:
    """It remembers what it has read. Make a new one when events of the past may have arrived."""

    def __init__(self, store: Store, config: Config, waits: Mapping[str, float]) -> None:
        """`waits` says, by criterion, how long its scores may take to follow their events."""
        self._store, self._config, self._waits = store, config, waits
        self._windows, self._clock = Windows(store, config), 0.0
        self._history = History(self._read, config.drift, self._windows.retention)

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
        """Judge the spans that end at `now`, and give the alerts that started, worsened or ended.

        `rollouts` come oldest first. `blind` says that silence may be the monitor's own fault.
        """
        drift, alerting = self._config.drift, self._begin(state, now, clock)
        self._history.expect(self._delays(state.window_events))
        # Every event has a value for errors, and it never comes late.
        events = {
            (variant, name): seen.n
            for (variant, metric), slices in self._history.between(now - drift.window, now).items()
            if metric == "errors"
            for name, seen in slices.items()
        }
        state.window_events = sum(n for (_, name), n in events.items() if name == ALL)
        retired, promoted = _outcomes(rollouts, now, drift.window + drift.reference)
        for rollout in promoted:
            if rollout.id not in state.promotions:
                alerting.inherit(rollout.spec.canary, rollout.spec.baseline, self._history, now)
        state.promotions = [rollout.id for rollout in promoted]
        before = {self._stage(alert, state.alerts.last_look) for alert in state.alerts.firing}
        changes = state.alerts.traffic.look(events, now, retired, blind, drift, self._has_events)
        changes += alerting.look(now, self._history, self._guarded(rollouts, now), last)
        due = [a for a in state.alerts.firing if last or self._stage(a, now) not in before]
        self._illustrate(due, now)
        return _after_promotions(changes, rollouts, now)

    def glance(
        self, state: WatchState, now: float, clock: float, rollouts: Sequence[Rollout]
    ) -> list[Alert]:
        """Between looks, and much cheaper: only a collapse or a broken gate shows."""
        alerting = self._begin(state, now, clock)
        changes = alerting.glance(now, self._history, self._guarded(rollouts, now))
        self._illustrate(changes, now)
        return _after_promotions(changes, rollouts, now)

    def is_calm(self, now: float, until: float) -> bool:
        """For a replay, which has counted what is to come: whether no glance can find anything."""
        drift, self._clock = self._config.drift, now
        coming, usual = (
            self._history.between(now, until),
            self._history.between(now - drift.window, now),
        )
        return is_calm(coming, usual, drift)

    def _begin(self, state: WatchState, now: float, clock: float) -> Alerting:
        self._clock = clock
        self._history.advance(now)
        return Alerting(self._config.drift, state.alerts)

    def _delays(self, window_events: int) -> dict[str, float]:
        return {
            name: delay
            for name, seen in LATE_TALLY.read(self._store).delays.items()
            if self._waits.get(name) == 0
            and (delay := seen.usual(window_events, self._clock, self._config.drift))
        }

    def _has_events(self, variant: str, start: float, end: float) -> bool:
        return ALL in self._history.of((variant, "errors"), start, end)

    def _read(self, start: float, end: float, metric: str | None) -> Distributions:
        """A late criterion is read that much earlier, or its newest events would look unscored."""
        waits = {self._waits.get(metric, 0.0)} if metric else {0.0, *self._waits.values()}
        return {
            series: seen
            for wait in sorted(waits)
            for series, seen in self._windows.read(
                start - wait, end - wait, self._clock, metric=metric
            ).items()
            if self._waits.get(series.metric, 0.0) == wait and not series.variant.endswith(SHADOW)
        }

    def _stage(self, alert: Alert, now: float) -> tuple[object, ...]:
        """Examples and discovery are taken again as events gather, for a window after each send."""
        drift, sent = self._config.drift, alert.worsened_at or alert.time
        age = now - sent.timestamp()
        return alert.id, alert.slice, sent, age > 0, age >= drift.step, age >= drift.window

    def _illustrate(self, alerts: Sequence[Alert], now: float) -> None:
        config, samples = self._config, dict[float, Sequence[Sampled]]()
        known = {metric.name for metric in config.metrics}
        for alert in alerts:
            if (metric := (alert.metric or "").removesuffix(".missing")) not in known:
                continue
            if (wait := self._waits.get(metric, 0.0)) not in samples:
                end = now - wait
                samples[wait] = read_sample(self._store, config, end - retention(config), end)
            illustrate(alert, samples[wait], config.metrics, config.slices, config.encoder, wait)

    def _guarded(self, rollouts: Sequence[Rollout], now: float) -> set[str]:
        """Canaries whose broken gates are a rollout's business, until their traffic has drained."""
        drained = now - 2 * self._config.drift.window
        return {
            rollout.spec.canary
            for rollout in rollouts
            if rollout.started <= now
            and (
                not rollout.final
                or rollout.last_changed > (now if rollout.verdict == "promote" else drained)
            )
        }


def _after_promotions(changes: list[Alert], rollouts: Sequence[Rollout], now: float) -> list[Alert]:
    """Name the rollout in each alert that is sent on a variant promoted within the last day."""
    promoted = {r.spec.canary: r.spec for r in _outcomes(rollouts, now, DAY)[1]} if changes else {}
    for alert in changes:
        if alert.state == "firing" and (spec := promoted.get(alert.variant)):
            alert.rollout, alert.previous_variant = spec.name, spec.baseline
    return changes


def _outcomes(
    rollouts: Sequence[Rollout], now: float, span: float
) -> tuple[set[str], list[Rollout]]:
    """Variants whose traffic a recent verdict has taken away, and recent promotions."""
    retired: set[str] = set()
    promoted = []
    for rollout in rollouts:
        retired -= {rollout.spec.baseline, rollout.spec.canary}
        if rollout.verdict != "wait" and 0 <= now - rollout.last_changed <= span:
            won = rollout.verdict == "promote"
            retired.add(rollout.spec.baseline if won else rollout.spec.canary)
            promoted += [rollout] * won
    return retired, promoted
