"""The service's watch on itself. When it cannot see, it says so, and stops what it should guard.

Every replica runs it, since the one with a lease may be the one in trouble. Each change is
conditional on one record, so an alert is still raised once.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.guard.rollout import Rollout
from antimode.hooks.message import ANY_ROLLOUT
from antimode.hooks.outbox import Outbox
from antimode.ingest.ingest import refusals_in
from antimode.monitor.alert import Alert
from antimode.monitor.lifecycle import Cleared, Condition, Report
from antimode.rollouts.store import Rollouts
from antimode.schema import format_duration, moment
from antimode.state.counts.windows import Windows
from antimode.state.tables import ALERTS, HEALTH, INGESTED, Health
from antimode.state.watermark import read_losses, read_positions, read_watermark
from antimode.watchdog.recovery import Recovery
from antimode.watchdog.reverts import cause_of, drain_seconds, ignored_reverts
from antimode.watchdog.setups import Setup
from antimode.watchdog.store_outage import Announcer, StoreOutage, service_alert
from antimode.watchdog.unguarded import Blindness, follow_trouble
from antimode.watchdog.unscored import unscored_criteria

_LONGEST_STEP = 6.0
"""One check adds at most this to how long trouble has lasted, since a process may be suspended."""
_CLEAR_SECONDS = 5.0
"""An alert resolves once no replica has seen its trouble for this long."""
_NEWS_SECONDS = 300.0
"""How long an alert on something that is already over goes on firing."""
_UNREAD_SECONDS, _DEPLOY_SECONDS = 10.0, 120.0
"""Replicas may differ in their topics for the first, and in their hooks for the second."""
_TOO_LARGE = 413
_FINAL_STATUSES = 400, _TOO_LARGE, 415
"""After these an OTLP exporter drops its batch."""


class Trouble(NamedTuple):
    cause: str
    summary: str
    unguarded: Collection[str] = ()
    """The ids of the rollouts that must not go on."""
    lasts: float = _CLEAR_SECONDS
    alert: Alert | None = None
    """The alert to raise, if it is not the usual one about the service itself."""
    at_risk: Sequence[str] | None = None
    """The rollouts whose hooks must hear of it, by name. By default, all that are not stopped."""
    instance: str = ""
    """Tells apart troubles of one cause, each of which has an alert of its own."""
    loses_events: bool = False
    """The guard can never catch up on them, so its stop does not lift by itself."""

    @property
    def key(self) -> str:
        return f"{self.cause}/{self.instance}" if self.instance else self.cause


class Watchdog:
    def __init__(
        self,
        store: Store,
        config: Config,
        rollouts: Rollouts,
        outbox: Outbox,
        message: Announcer,
        loop_errors: Callable[[], list[str]],
        on_change: Callable[[], None],
        setup: Setup,
    ) -> None:
        self._store, self._rollouts, self._outbox = store, rollouts, outbox
        self._message, self._loop_errors, self._on_change = message, loop_errors, on_change
        self._limit = config.limits.max_lag
        self.outage = StoreOutage(store, config.hooks, message)
        self._running: Sequence[Rollout] = ()
        self._recovery, self._setup = Recovery(rollouts, outbox), setup
        self._vanished: list[str] = []
        self._has_memory = False
        """It has seen the store with state in it, and so knows which rollouts ran."""
        self._rubric = config.criteria
        self._lasted: dict[str, float] = {}
        self._windows, self._counts_read = Windows(store, config), 0.0
        self._checked, self._step, self._is_new = store.now(), 0.0, True

    def run_once(self) -> None:
        now = self._store.now()
        self._checked, self._step = now, min(max(now - self._checked, 0), _LONGEST_STEP)
        try:
            self._check(now)
        except UnavailableError as error:
            self._lasted = {"store": self._lasting("store", True)}
            if self._lasted["store"] >= self._limit:
                self.outage.begin(error, self._going_on())
            raise
        self._lasting("store", False)
        self.outage.end()

    def resume(self) -> None:
        """Call it when the application wakes, so that its rest does not count as trouble."""
        self._checked = self._store.now()

    def accept(self, alert_id: str, reason: str, by: str) -> None:
        """It is not raised again until its trouble has cleared."""

        def accept(health: Health, change: Change) -> None:
            self._announce(change, health.alerts.accept(alert_id, by, reason, self._store.now()))

        HEALTH.update(self._store, accept)
        self._on_change()

    def _check(self, now: float) -> None:
        self._vanished += self._recovery.run_once(now)
        self._running = running = self._rollouts.running()
        has_memory = self._has_memory or bool(read_positions(self._store))
        lasting = [*self._lasting_troubles(now), *self._differences(now), *self._in_counts(now)]
        news: list[Trouble] = []

        def update(health: Health, change: Change) -> bool:
            news[:] = self._news(change, health, now)
            self._record(change, health, [*lasting, *news], now)
            # The write also shows whether the store still takes any.
            health.beat, health.outage = now, health.outage or uuid.uuid4().hex[:12]
            self.outage.id = health.outage
            self._setup.publish(health, now)
            return bool(change.writes)

        if HEALTH.update(self._store, update):
            self._on_change()
        self._is_new, self._vanished, self._has_memory = False, [], has_memory
        for rollout in running:
            blindness = self._blindness(rollout, [*lasting, *news])
            follow_trouble(self._rollouts, rollout, blindness, now)

    def _lasting(self, cause: str, is_so: bool) -> float:
        self._lasted[cause] = (self._lasted.get(cause, 0) + self._step) * is_so
        return self._lasted[cause]

    def _is_blind(self, cause: str, seconds_behind: float) -> bool:
        """Whether it is too far behind, after some time to catch up from a start or an outage."""
        lasted = self._lasting(cause, seconds_behind > self._limit / 6)
        return seconds_behind > self._limit and lasted >= self._limit * 2 / 3

    def _lasting_troubles(self, now: float) -> Iterator[Trouble]:
        limit, errors = format_duration(self._limit), self._loop_errors()
        why = "".join(f" {error[0].upper()}{error[1:].rstrip('.')}." for error in errors)
        overdue = {
            rollout.id: now - (rollout.looked or rollout.started) - rollout.plan.settings.interval
            for rollout in self._running
        }
        is_behind = self._is_blind("backlog", read_watermark(self._store).lag)
        is_idle = self._is_blind("guard", max(overdue.values(), default=0))
        is_failing = self._lasting("loop", bool(errors)) >= 1.5 * self._limit
        if is_behind:
            what = f"Scoring is over {limit} behind, and the backlog could hold a broken gate."
            advice = " Look for a slow scorer, too few workers, or a transaction open on a topic."
            yield Trouble("backlog", what + (why or advice), overdue.keys())
        elif is_idle:
            late = [key for key, seconds in overdue.items() if seconds > self._limit]
            yield Trouble("guard", f"The guard's look is over {limit} late.{why}", late)
        elif is_failing:
            yield Trouble("loop", f"Part of the service has stopped working.{why}")

    def _differences(self, now: float) -> Iterator[Trouble]:
        lacking = self._setup.lacking_elsewhere(HEALTH.read(self._store), now)
        hook, advice = lacking.pop("hook", None), "Give every replica the same settings."
        if self._lasting("topics", bool(lacking)) >= _UNREAD_SECONDS:
            unread = " or ".join(f"the {kind} {name}" for kind, name in lacking.items())
            what = f"A replica does not read {unread}, so its events go unseen."
            yield Trouble("replicas", f"{what} {advice}", [r.id for r in self._running])
        if self._lasting("hooks", bool(hook)) >= _DEPLOY_SECONDS:
            what = f"A replica lacks the hook {hook}, which so hears none of its verdicts."
            yield Trouble("replicas", f"{what} {advice}", instance="hooks")

    def _in_counts(self, now: float) -> Iterator[Trouble]:
        if abs(now - self._counts_read) < self._limit / 3:
            return
        self._counts_read, firing = now, HEALTH.read(self._store).until
        for rollout in self._running:
            known = [
                s.name for s in rollout.plan.scales if f"unscored/{rollout.id}/{s.name}" in firing
            ]
            for name in unscored_criteria(rollout, self._rubric, self._windows, known, now):
                what = f"{name} has scored none of the latest answers in {rollout.spec.name}."
                advice = "Check its scorer, judge or evaluator. Until then nothing is promoted."
                at_risk = [] if rollout.spec.observe_only else [rollout.spec.name]
                summary, instance = f"{what} {advice}", f"{rollout.id}/{name}"
                yield Trouble("unscored", summary, (), self._limit, None, at_risk, instance)
        for rollout, alert in ignored_reverts(
            self._rollouts.attempts(), self._windows, firing, now
        ):
            lasts = max(drain_seconds(rollout), self._limit)
            yield Trouble(cause_of(rollout), alert.summary, lasts=lasts, alert=alert, at_risk=())

    def _news(self, change: Change, health: Health, now: float) -> Iterator[Trouble]:
        """What has happened since any replica last looked."""
        losses = read_losses(self._store, now - 86400)[:1]
        if losses and losses[0].time.timestamp() > health.last_loss:
            health.last_loss = losses[0].time.timestamp()
            yield self._loss(change, health, losses[0].reason, now, losses[0].store_emptied)
        elif self._vanished:
            yield self._loss(change, health, f"the store lost {', '.join(self._vanished)}", now)
        dropped = Counter[int]()
        for refusal in refusals_in(INGESTED.read(self._store)):
            if refusal.route in ("/v1/traces", "/v1/logs") and refusal.status in _FINAL_STATUSES:
                dropped[refusal.status] += refusal.count
        if new := dropped - Counter(health.dropped_exports):
            what = "OTLP requests were refused, and their sender drops them for good."
            # Their size may be the canary's doing, and they could hold a broken gate.
            unguarded = [rollout.id for rollout in self._running if _TOO_LARGE in new]
            summary = f"{what} See `refused` in /v1/status."
            yield Trouble("refusals", summary, unguarded, _NEWS_SECONDS, loses_events=True)
        health.dropped_exports = dict(dropped)
        if self._is_new and self._running and 0 < health.beat < now - self._limit:
            span = format_duration(round(now - health.beat))
            what = f"No replica ran for {span}, so rollouts were not guarded. They are again."
            yield Trouble("downtime", what, lasts=_NEWS_SECONDS)

    def _loss(
        self, change: Change, health: Health, reason: str, now: float, store_emptied: bool = False
    ) -> Trouble:
        # Every shard notices the same loss, within moments. A later one is news of its own.
        earlier = health.alerts.open.get("loss")
        if earlier and earlier.time.timestamp() < now - self._limit:
            self._report(change, health, Cleared("loss", "A new loss has followed it."))
        what = f"Events or state were lost: {reason}."
        advice = "Rollouts that were running are stopped, and need a new attempt."
        # A loss stops every rollout that is known, and a stop has its own message.
        if not store_emptied or self._has_memory:
            return Trouble("loss", f"{what} {advice}", lasts=_NEWS_SECONDS, at_risk=())
        advice = "Any rollout that was running is gone, and its canary is unguarded."
        return Trouble("loss", f"{what} {advice}", lasts=_NEWS_SECONDS, at_risk=[ANY_ROLLOUT])

    def _record(self, change: Change, health: Health, found: list[Trouble], now: float) -> None:
        for trouble in found:
            key, at_risk = trouble.key, trouble.at_risk
            health.until[key] = max(health.until.get(key, now), now + trouble.lasts)
            alert = trouble.alert or service_alert(
                uuid.uuid4().hex[:12], trouble.cause, trouble.summary, now
            )
            hearers = self._going_on(trouble.unguarded) if at_risk is None else at_risk
            self._report(change, health, Condition(key, alert), hearers)
        for key in [key for key, until in health.until.items() if until < now]:
            del health.until[key]
            self._report(change, health, Cleared(key, "It is no longer seen."))

    def _report(
        self, change: Change, health: Health, report: Report, unguarded: Sequence[str] = ()
    ) -> None:
        for alert in health.alerts.reconcile([report], self._store.now()):
            self._announce(change, alert, unguarded)

    def _announce(self, change: Change, alert: Alert, unguarded: Sequence[str] = ()) -> None:
        ALERTS.put(change, alert.id, alert)
        self._outbox.enqueue(change, self._message(alert, unguarded))

    def _going_on(self, stopped: Collection[str] = ()) -> list[str]:
        """The names of the rollouts whose users count on the guard, and that no stop announces."""
        return [
            rollout.spec.name
            for rollout in self._running
            if rollout.id not in stopped and not rollout.spec.observe_only
        ]

    def _blindness(self, rollout: Rollout, found: list[Trouble]) -> Blindness | None:
        for trouble in found:
            if rollout.id in trouble.unguarded:
                alert = HEALTH.read(self._store).alerts.open.get(trouble.key)
                since = alert.time if alert else moment(self._checked)
                return Blindness(trouble.cause, trouble.summary, since, trouble.loses_events)
        return None
