"""Alerts in the service. Each change is conditional on one record, so it happens once."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel

from antimode.alerts.watch import Watch
from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.errors import ConflictError, InputError, NotFoundError
from antimode.examples.sample import read_sample
from antimode.hooks.message import Message
from antimode.hooks.outbox import Outbox
from antimode.monitor.agreement import LabelledScore, agreement_reports
from antimode.monitor.alert import Alert, ObservedDeploy
from antimode.monitor.alerting import Alerting, AlertState
from antimode.monitor.discovery.discover import check_ignored, chosen_metric, discover_in
from antimode.monitor.discovery.findings import Discovery
from antimode.monitor.drift.detector import Distributions
from antimode.monitor.drift.reference import OfflineRun
from antimode.rollouts.store import Rollouts
from antimode.schema import format_duration, moment
from antimode.state.counts.windows import Windows
from antimode.state.lease import Lease
from antimode.state.positions import total_counts
from antimode.state.tables import ALERTS, WATCH
from antimode.state.topics import write_topics
from antimode.state.watermark import Watermark, read_watermark
from antimode.stats.shape import MIN_EVENTS

Result = TypeVar("Result")
MAX_RESOLVED = 200
MAX_PINNED_VARIANTS = 100
_RETENTION = 90 * 86400
_QUICK_LOOK_LATENESS = 10


class FixedReference(BaseModel):
    """A reference that stands still, in place of the trailing one."""

    variant: str
    metric: str
    source: str
    pinned: bool
    n: int


def subject_of(alert: Alert) -> str:
    return f"alert/{alert.id}"


class AlertList(BaseModel):
    alerts: list[Alert]


class ReferenceList(BaseModel):
    references: list[FixedReference]


class Alerts:
    def __init__(
        self,
        store: Store,
        config: Config,
        rollouts: Rollouts,
        outbox: Outbox,
        on_change: Callable[[], None],
        public_url: str | None = None,
        give_way: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`give_way` may hold up a look. It is told the seconds that the look has taken."""
        self._give_way, self._began = give_way, 0.0
        self._store, self._config, self._rollouts, self._outbox = store, config, rollouts, outbox
        self._on_change, self._public_url = on_change, public_url
        self._windows, self._lease = Windows(store, config), Lease(store, "alerts")
        self.started = self._store.now()
        self._next_look, self._next_quick_look, self._next_count = 0.0, 0.0, 0
        self._watch = self._new_watch()

    def _new_watch(self) -> Watch:
        def pause() -> None:
            self._give_way(time.monotonic() - self._began)

        waits = {scale.name: scale.wait for scale in self._config.criteria.scales}
        return Watch(self._store, self._config, waits, pause=pause)

    def run_once(self) -> None:
        self._began = time.monotonic()
        watermark = read_watermark(self._store)
        if watermark.counted > 0:
            self._look(watermark)
            self._quick_look(watermark.counted)

    def _look(self, watermark: Watermark) -> None:
        """Once a step, and sooner after a burst, which may hold events of the past."""
        config, drift = self._config, self._config.drift
        counted = total_counts(watermark.positions)["counted"]
        settled = watermark.counted - min(config.guard.lateness, drift.step)
        burst = counted >= self._next_count
        if not ((settled >= self._next_look or burst) and self._lease.hold()):
            return
        if burst:
            self._watch, self._next_quick_look = self._new_watch(), 0.0
        now, wall = settled - settled % drift.bucket, self._store.now()
        # Nothing could arrive while the service was down, and a backlog may hold anything.
        blind = watermark.stale or now - drift.window < self.started

        def look(state: AlertState) -> tuple[list[Alert], AlertState]:
            if now < state.last_look + (0 if burst else drift.step):
                return [], state
            return self._watch.look(state, now, wall, self._rollouts.attempts(), blind=blind), state

        state = self._update(look)
        self._next_look = state.last_look + drift.step
        self._next_count = counted + max(state.window_events // 2, MIN_EVENTS)

    def _quick_look(self, clock: float) -> None:
        """Once a tick. A collapse shows without its stragglers, so it hardly waits for them."""
        drift = self._config.drift
        settled = clock - min(self._config.guard.lateness, _QUICK_LOOK_LATENESS)
        now = settled - settled % drift.tick
        if not (drift.short_spans and now >= self._next_quick_look and self._lease.hold()):
            return
        wall, rollouts = self._store.now(), self._rollouts.attempts()
        self._update(lambda state: (self._watch.quick_look(state, now, wall, rollouts), None))
        self._next_quick_look = now + drift.tick

    def look_at_labels(self, comparisons: Mapping[str, Sequence[LabelledScore]]) -> None:
        def look(state: AlertState) -> tuple[list[Alert], None]:
            now = self._store.now()
            reports = [*agreement_reports(state.agreement, comparisons, state.alerts.open, now)]
            return state.alerts.reconcile(reports, now), None

        if comparisons or WATCH.read(self._store).agreement:
            self._update(look)

    def all(self, with_values: bool = False) -> list[Alert]:
        """Those that fire, then the resolved ones, newest first."""
        alerts = [self._told(alert, with_values) for alert in ALERTS.read(self._store).values()]
        return sorted(alerts, key=lambda alert: (alert.state != "firing", -alert.time.timestamp()))

    def get(self, alert_id: str, with_values: bool = False) -> Alert:
        if not (found := ALERTS.get(self._store, [alert_id])):
            raise NotFoundError(f"there is no alert '{alert_id}'")
        return self._told(found[alert_id], with_values)

    def _told(self, alert: Alert, with_values: bool = False) -> Alert:
        """Every alert leaves through here, and has users' values only if they are asked for."""
        return alert if with_values else alert.withheld(self._config.slices)

    def accept(self, alert_id: str, reason: str, by: str) -> Alert:
        if self.get(alert_id).state != "firing":
            raise ConflictError(f"alert {alert_id} has already resolved")

        def accept(state: AlertState) -> tuple[list[Alert], None]:
            alerting = Alerting(self._config.drift, state)
            return [alerting.accept(alert_id, self._store.now(), by, reason)], None

        self._update(accept)
        return self.get(alert_id)

    def references(self) -> list[FixedReference]:
        state = WATCH.read(self._store)
        return [
            FixedReference(
                variant=state.lines.head(line),
                metric=metric,
                source=hold.source,
                pinned=hold.until is None,
                n=hold.n,
            )
            for line, holds in sorted(state.references.holds.items())
            for metric, hold in holds.items()
        ]

    def deploys(self) -> list[ObservedDeploy]:
        """Oldest first."""
        return WATCH.read(self._store).lines.deploys

    def pin_period(self, variant: str, of: str, start: datetime, end: datetime) -> None:
        """Judge `variant` against what `of` did in that period, or else its own line."""
        now = self._store.now()
        first, last = self._windows.span(start.timestamp(), min(end.timestamp(), now), now)
        if first >= last:
            kept = format_duration(self._windows.retention)
            raise InputError(f"no counts of that period are kept; they reach back {kept}")
        members = WATCH.read(self._store).lines.members if of == variant else {}
        period, line = self._windows.read(first, last, now, groups=members), members.get(of, of)
        source = f"{of} from {moment(first):%Y-%m-%d %H:%M} to {moment(last):%Y-%m-%d %H:%M} UTC"
        self._pin(variant, {s: seen for s, seen in period.items() if s.variant == line}, source)

    def pin_run(self, variant: str, run: OfflineRun) -> None:
        self._pin(variant, run.distributions(self._config.metrics), f"the offline run {run.name}")

    def _pin(self, variant: str, reference: Distributions, source: str) -> None:
        def pin(state: AlertState) -> tuple[list[Alert], None]:
            references = state.references
            if not references.pin(state.lines.of(variant), reference, source):
                raise InputError(f"too few events to pin: {source} has fewer than {MIN_EVENTS}")
            if len(references.pinned_lines()) > MAX_PINNED_VARIANTS:
                raise ConflictError(f"{MAX_PINNED_VARIANTS} variants are pinned; unpin one first")
            return [], None

        self._update(pin)

    def unpin(self, variant: str) -> None:
        def unpin(state: AlertState) -> tuple[list[Alert], None]:
            # An upgrade may have left a pin under the variant's own name.
            lines = {variant, state.lines.of(variant)} & {*state.references.pinned_lines()}
            if not lines:
                raise NotFoundError(f"variant '{variant}' has no pinned reference")
            for line in lines:
                state.references.unpin(line, {incident.subject for incident in state.incidents})
            return [], None

        self._update(unpin)

    def discover(
        self,
        metric: str | None,
        variant: str | None,
        window: float | None,
        ignored: Sequence[str] = (),
    ) -> Discovery:
        """On the sample of the last `window` seconds, by default the drift window."""
        config, now = self._config, self._store.now()
        metric = chosen_metric(metric, config.metrics)
        sample = read_sample(self._store, config, now - (window or config.drift.window), now)
        sample = [event for event in sample if variant in (None, event.variant)]
        check_ignored(ignored, sample)
        return discover_in(
            sample, config.metrics, metric, config.slices, ignored=ignored, encoder=config.encoder
        )

    def _update(self, edit: Callable[[AlertState], tuple[list[Alert], Result]]) -> Result:
        """Commit the edited state with the alerts that it changed, and their messages."""

        def attempt(state: AlertState, change: Change) -> tuple[list[Alert], Result]:
            changes, result = edit(state)
            for alert in (*changes, *state.firing):
                ALERTS.put(change, alert.id, alert)
                write_topics(change, self._config, alert)
            for alert in changes:
                self._outbox.enqueue(change, message := self.message(alert))
                if alert.state == "firing" and alert.rollout:
                    regressed = {"id": f"{message.id}_regressed", "event": "regressed"}
                    self._outbox.enqueue(
                        change, message.model_copy(update=regressed | {"rollouts": [alert.rollout]})
                    )
            self._forget_old(change)
            return changes, result

        changes, result = WATCH.update(self._store, attempt)
        if changes:
            self._on_change()
        return result

    def _forget_old(self, change: Change) -> None:
        alerts = ALERTS.read(self._store).values()
        ends = [(a.resolved_at.timestamp(), a.id) for a in alerts if a.resolved_at]
        for rank, (end, alert_id) in enumerate(sorted(ends, reverse=True)):
            if rank >= MAX_RESOLVED or self._store.now() - end > _RETENTION:
                change.delete(ALERTS.name, alert_id)

    def message(self, alert: Alert, unguarded: Sequence[str] = ()) -> Message:
        """`unguarded` are the rollouts that run on through the service's own trouble."""
        alert = self._told(alert)
        firing, name = alert.state == "firing", self._config.name
        labels = alert.model_dump(include={"kind", "variant", "slice", "metric"}, exclude_none=True)
        # Receivers know an alert by its labels, so they never change.
        labels["slice"] = alert.first_slice or alert.slice
        news = "" if alert.status == "firing" else f"{alert.status}: "
        identity = f"alert_{alert.id}_{alert.state}"
        if alert.worsened_at:
            identity += f"_{alert.worsened_at.timestamp():.0f}"
        return Message(
            id=identity,
            event="alert" if firing else "resolved",
            subject=subject_of(alert),
            rollouts=list(unguarded),
            time=alert.resolved_at or alert.worsened_at or alert.time,
            title=f"{name}: {news}{alert.title}",
            text=alert.resolution or f"{alert.explanation} {alert.advice}".strip(),
            labels={"name": name, "alert": alert.id, **labels},
            link=self._public_url and f"{self._public_url}/alerts/{alert.id}",
            data=alert.model_dump(mode="json"),
        )
