"""Looks for alerts at the rolling counts. The service and replay both go through here."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from antimode.alerts.recorded import RecordedCounts
from antimode.backends.store import Store
from antimode.config import Config
from antimode.examples.sample import read_sample, retention
from antimode.guard.rollout import Rollout
from antimode.late_scores.tables import LATE_TALLY
from antimode.monitor.alert import Alert, ObservedDeploy
from antimode.monitor.alerting import Alerting, AlertState, Verdicts
from antimode.monitor.discovery.illustration import Illustrator
from antimode.monitor.discovery.sample import Sampled
from antimode.monitor.distribution import UNSCORED_SHARE, Series
from antimode.monitor.drift.detector import DriftTest, significant_cuts
from antimode.monitor.drift.history import DAY, History
from antimode.schema import moment
from antimode.state.counts.windows import Windows
from antimode.stats.shape import MIN_EVENTS

_HINT_Z = 3.5
"""A step that is worse by this many standard deviations is looked at tick by tick."""
Sample = Callable[[float, float], Sequence[Sampled]]
"""Gives the sampled events between two times."""


class Watch:
    """It remembers what it has read. Make a new one when events of the past may have arrived."""

    def __init__(
        self,
        store: Store,
        config: Config,
        waits: Mapping[str, float],
        sample: Sample | None = None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """`waits` says, by criterion, how long its scores may take to follow their events.

        `pause` is called before each read of the counts, and may hold the look up.
        """
        self._store, self._config, self._waits, self._pause = store, config, waits, pause
        self._windows, self._sample = (
            Windows(store, config),
            sample or partial(read_sample, store, config),
        )
        self._read_with({})

    def look(
        self,
        state: AlertState,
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
        if (delays := self._usual_delays(state.window_events, clock)) != self._delays:
            self._read_with(delays)
        before = {self._stage(alert, state.last_look) for alert in state.firing}
        verdicts, alerting = self._verdicts(rollouts, now), self._alerting(state, now, clock)
        if self._waits and self._has_backfill(state, now):
            state.scores_due = now + self._config.drift.step
        changes = alerting.look(now, self._history, verdicts, blind, last)
        due = [alert for alert in state.firing if last or self._stage(alert, now) not in before]
        return self._completed(state, changes, due, rollouts, now)

    def quick_look(
        self, state: AlertState, now: float, clock: float, rollouts: Sequence[Rollout]
    ) -> list[Alert]:
        """Between looks, and much cheaper: only a collapse or a broken rule shows."""
        alerting = self._alerting(state, now, clock)
        changes = alerting.quick_look(now, self._history, self._verdicts(rollouts, now))
        return self._completed(state, changes, changes, rollouts, now)

    def is_calm(self, now: float, until: float) -> bool:
        """For a replay, which has counted what is to come: whether quick looks can be skipped.

        They can where a step is too like the window before it to hide a collapse or a broken gate.
        """
        drift, self._counts.clock = self._config.drift, now
        before, pairs = self._history.between(now - drift.window, now), {}
        for subject, slices in self._history.between(now, until).items():
            for name, seen in slices.items():
                usual = before.get(subject, {}).get(name)
                is_new = seen.n >= MIN_EVENTS / 3 and not (usual and usual.n >= MIN_EVENTS)
                if seen.violations or is_new:
                    return False
                if usual and DriftTest(seen, usual, drift).mean_size >= 0.5:
                    pairs[Series(subject[0], name, subject[1])] = seen, usual
        return not significant_cuts(pairs, _HINT_Z)

    def _alerting(self, state: AlertState, now: float, clock: float) -> Alerting:
        self._counts.advance(clock, settled=now - self._config.drift.step)
        return Alerting(self._config.drift, state, self._config.alert_limits)

    def _read_with(self, delays: dict[str, float]) -> None:
        """An answer counts as unscored once its criterion's wait, or else its delay, is over."""
        unscored = {
            name + UNSCORED_SHARE: w or delays.get(name, 0) for name, w in self._waits.items()
        }
        self._delays, self._counts = (
            delays,
            RecordedCounts(self._windows, {**self._waits, **unscored}, self._pause),
        )
        self._history = History(self._counts, self._config.drift)

    def _has_backfill(self, state: AlertState, now: float) -> bool:
        """Whether events have come for times that the last look judged, or that no look did."""
        drift = self._config.drift
        # Events that always come late must not put off the news of a dead scorer for ever.
        if now < state.scores_due + drift.step:
            return False
        start = max(state.last_look, now - drift.reference) - drift.window
        events = self._counts.requests(start, max(state.last_look, now - 2 * drift.step))
        return sum(events.values()) > state.window_events * (1 + drift.min_share)

    def _usual_delays(self, window_events: int, clock: float) -> dict[str, float]:
        return {
            name: delay
            for name, seen in LATE_TALLY.read(self._store).delays.items()
            if self._waits.get(name) == 0
            and (delay := seen.usual(window_events, clock, self._config.drift))
        }

    def _stage(self, alert: Alert, now: float) -> tuple[object, ...]:
        """Examples and discovery are taken again as events gather, for a window after each send."""
        drift, age = self._config.drift, now - alert.sent
        return alert.id, alert.slice, alert.sent, age > 0, age >= drift.step, age >= drift.window

    def _completed(
        self,
        state: AlertState,
        changes: list[Alert],
        due: Sequence[Alert],
        rollouts: Sequence[Rollout],
        now: float,
    ) -> list[Alert]:
        """Give those that are `due` their examples, and name a promotion of the last day."""
        self._illustrate(state, due, now)
        for rollout in _promotions(rollouts, now, DAY) if changes else ():
            spec, time = rollout.spec, moment(rollout.last_changed)
            for alert in changes:
                if alert.state == "firing" and _may_have_caused(spec.canary, alert):
                    alert.rollout, alert.previous_variant = spec.name, spec.baseline
                    alert.deploy = ObservedDeploy(
                        time=time, variant=spec.canary, previous=spec.baseline
                    )
        # An alert may have been reported again since it changed, and this is how it now stands.
        latest = {alert.id: alert for alert in state.firing}
        return [latest.get(a.id, a) if a.state == "firing" else a for a in changes]

    def _illustrate(self, state: AlertState, alerts: Sequence[Alert], now: float) -> None:
        config, lines, samples = self._config, state.lines, dict[float, Sequence[Sampled]]()
        known = {metric.name for metric in config.metrics}
        for alert in alerts:
            if (metric := (alert.metric or "").removesuffix(UNSCORED_SHARE)) not in known:
                continue
            if (wait := self._waits.get(metric, 0.0)) not in samples:
                samples[wait] = self._sample(now - wait - retention(config), now - wait)
            line = lines.of(alert.variant)
            others = [a for a in state.firing if (lines.of(a.variant), a.metric) == (line, metric)]
            sample = [event for event in samples[wait] if lines.of(event.variant) == line]
            is_in = self._windows.membership()
            illustrator = Illustrator(config.metrics, config.slices, is_in, config.encoder)
            illustrator.illustrate(alert, sample, wait, others)

    def _verdicts(self, rollouts: Sequence[Rollout], now: float) -> Verdicts:
        drift, guarded, halted = self._config.drift, set[str](), set[str]()
        span = drift.window + drift.reference
        for rollout in (rollout for rollout in rollouts if rollout.started <= now):
            spec, age = rollout.spec, now - rollout.last_changed
            halted -= {spec.baseline, spec.canary}
            if rollout.verdict in ("stop", "revert") and 0 <= age <= span:
                halted.add(spec.canary)
            # A reverted canary's broken gates are the rollout's business until it has drained.
            if not rollout.final or age < (0 if rollout.verdict == "promote" else 2 * drift.window):
                guarded.add(spec.canary)
        promoted = [(r.spec.canary, r.spec.baseline) for r in _promotions(rollouts, now, span)]
        return Verdicts(guarded, halted, promoted)


def _may_have_caused(canary: str, alert: Alert) -> bool:
    """Not a fault that it inherited, unless that got much worse, nor a limit that is never met."""
    is_unmet_limit = alert.kind == "no_data" and alert.limit
    suspect = alert.variants[-1] if alert.worsened else alert.variant
    return canary == suspect == alert.variants[-1] and not is_unmet_limit


def _promotions(rollouts: Sequence[Rollout], now: float, span: float) -> list[Rollout]:
    """Those of the last `span` that still stand."""
    return [
        rollout
        for rollout in rollouts
        if rollout.verdict == "promote" and 0 <= now - rollout.last_changed <= span
    ]
