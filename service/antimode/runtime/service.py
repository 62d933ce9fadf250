"""The running service: a log, a store, and the loops that work between them."""

import logging
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from antimode.backends.inbox import Inbox
from antimode.backends.log import Log
from antimode.backends.sqlite.inbox import SqliteInbox
from antimode.backends.sqlite.log import InUseError, SqliteLog
from antimode.backends.sqlite.store import SqliteStore
from antimode.backends.store import Clock, Store
from antimode.config import Config
from antimode.engine.ingest import Ingest, Refusal, refusals_in
from antimode.errors import UnavailableError
from antimode.hooks.dispatcher import Dispatcher
from antimode.hooks.outbox import Outbox
from antimode.jobs.alerts import Alerts
from antimode.jobs.examples import PRUNE_SECONDS, Examples
from antimode.jobs.guard import Guard
from antimode.jobs.judge import JudgeStatus, LiveJudge
from antimode.jobs.late_scores import LateScoreJoin
from antimode.jobs.lease import Lease, Leased
from antimode.jobs.traces import Assembler
from antimode.jobs.watchdog import Watchdog
from antimode.loop import Loop, stop_all
from antimode.monitor.alert import Alert
from antimode.monitor.profile import Profile, in_order, profile_row
from antimode.runtime.deploys import Deploys
from antimode.runtime.flags import Flags
from antimode.schema import moment
from antimode.state.migrations import is_outdated, migrate
from antimode.state.positions import DeadLetter, Loss, offsets, total_counts
from antimode.state.rollouts import Rollouts
from antimode.state.tables import LABELS, LATE_TALLY, UnmatchedScore
from antimode.state.traces import OtlpStatus, otlp_status
from antimode.state.watermark import read_losses, read_watermark
from antimode.state.windows import Windows
from antimode.stats.arrays import finite
from antimode.worker.loop import Worker

logger = logging.getLogger(__name__)

_HUNG_SECONDS = 300


class Status(BaseModel):
    """Whether data is flowing. Counts are over all replicas, since the store was new."""

    name: str
    rubric: str
    accepted: int
    rejected: int
    dropped_fields: int
    """Fields that could not be read, of events that were accepted without them."""
    refused: list[Refusal]
    counted: int
    resends: int
    unscored: int
    """Counted events with at least one criterion that could not be scored."""
    late_scores: int
    late_scores_filed: int
    """The rest wait for their events, repeat an earlier score, or name no event that lacks one."""
    late_scores_unmatched: int
    """Events that scores have named, and that have not come."""
    recent_unmatched_scores: list[UnmatchedScore]
    judge: JudgeStatus | None
    dead_letters: int
    recent_dead_letters: list[DeadLetter]
    losses: list[Loss]
    """The latest that each shard has noticed, newest first."""
    otlp: OtlpStatus | None
    """Once any span has come."""
    backlog: int
    lag_seconds: float | None
    variants: list[str]
    """Seen within about the last hour."""
    troubles: list[str]


class Service:
    def __init__(
        self,
        config: Config,
        log: Log,
        store: Store,
        public_url: str | None = None,
        inbox: Inbox | None = None,
    ) -> None:
        self.config, self.log, self.store, self.inbox = config, log, store, inbox
        self._dispatcher = Dispatcher(store, config.hooks)
        migrate(store)
        self.outbox = Outbox(store, config.hooks)
        self.ingest = Ingest(config, log, store)
        self.windows = Windows(store, config)
        self.rollouts = Rollouts(store, config, self.outbox, self._rollout_changed, public_url)
        self.alerts = Alerts(store, config, self.rollouts, self.outbox, self.wake_hooks, public_url)
        self.examples = Examples(store, config, self.rollouts, self.alerts.get)
        self.deploys, self.flags = Deploys(store, self.rollouts), Flags(self.rollouts)
        self._reporting, self.reports_counts = Lease(store, "reporting"), False
        guard = Guard(store, self.rollouts, self.wake_hooks)
        guard_loop = Loop("the guard", guard.run_once, min(config.guard.interval / 2, 0.2))
        worker = Worker(config, log, store, self.rollouts, guard_loop.wake)
        self._patient = True
        join = partial(LateScoreJoin, store, config, self.rollouts.running)
        self._loops = [
            Loop("the worker", lambda: worker.run_once(self._patient), 0.5, worker.interrupt),
            Loop("late scores", Leased(Lease(store, "late scores"), join).run_once, 0.2),
            guard_loop,
            Loop("alerting", self.alerts.run_once, min(config.drift.step / 4, 1.0)),
            Loop("pruning examples", self.examples.run_once, PRUNE_SECONDS),
            Loop("counting", self.ingest.save_counts, 1.0),
            Loop("reporting", self._claim_reporting, 1.0),
        ]
        if inbox:
            traces = Leased(
                Lease(store, "traces"),
                lambda: Assembler(config, inbox, store, self.ingest, 0.25 * self._patient),
                inbox.rest,
            )
            self._loops.insert(0, Loop("assembling traces", traces.run_once, 0.5))
        self._judge = None
        if config.criteria.judges:
            self._judge = LiveJudge(config, log, store, self.rollouts.running)
            self._loops.append(self._judge.loop)
        self._watchdog = Watchdog(
            store,
            config,
            self.rollouts,
            self.outbox,
            self.alerts.message,
            self.troubles,
            self.wake_hooks,
        )
        self._watching = Loop("the watchdog", self._watchdog.run_once, 1.0)
        self._loops.append(self._watching)
        self._dispatchers = self._dispatcher, self._watchdog.outage.dispatcher

    @classmethod
    def embedded(
        cls, config: Config, data_dir: Path, public_url: str | None = None, clock: Clock = time.time
    ) -> Self:
        bound = config.limits.backlog_mb << 20
        log = _open_log(data_dir, bound, clock)
        inbox = SqliteInbox(data_dir / "spans.sqlite", bound, clock)
        return cls(config, log, SqliteStore(data_dir / "state.sqlite", clock), public_url, inbox)

    @property
    def loops(self) -> list[Loop]:
        return [*self._loops, *[loop for each in self._dispatchers for loop in each.loops]]

    def run_once(self) -> None:
        """In place of starting it: do all that is due at the clock's time, in this thread."""
        self._patient = False
        for loop in self.loops:
            while loop.work():
                pass

    def __enter__(self) -> Self:
        for dispatcher in self._dispatchers:
            dispatcher.start()
        for loop in self._loops:
            loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(self._loops)
        self.close()

    def close(self) -> None:
        if self._judge:
            self._judge.close()
        for dispatcher in self._dispatchers:
            dispatcher.stop()
        with suppress(UnavailableError):
            self.ingest.save_counts()
        if self.inbox:
            self.inbox.close()
        self.log.close()
        self.store.close()

    def _claim_reporting(self) -> None:
        """One replica reports the shared counts to Prometheus, or their sum would be a multiple."""
        self.reports_counts = self._reporting.hold()

    def loop_health(self) -> dict[str, bool]:
        health = {loop.name: loop.alive and not loop.trouble for loop in self._loops}
        return health | {"the log": not self.log.trouble}

    def wake_hooks(self) -> None:
        self._dispatcher.wake()

    def _rollout_changed(self) -> None:
        self.wake_hooks()
        self._watching.wake()

    def all_alerts(self) -> list[Alert]:
        """While the store is away, that is all that can be said."""
        outage = [alert] if (alert := self._watchdog.outage.alert) else []
        try:
            return outage + self.alerts.all()
        except UnavailableError:
            if not outage:
                raise
            return outage

    def accept_alert(self, alert_id: str, reason: str, by: str) -> Alert:
        alert = self.alerts.get(alert_id)
        if alert.kind not in ("service", "still_serving") or alert.state != "firing":
            return self.alerts.accept(alert_id, reason, by)
        self._watchdog.accept(alert_id, f"Accepted by {by}: {reason}")
        return self.alerts.get(alert_id)

    @property
    def alive(self) -> bool:
        return all(loop.alive for loop in self._loops)

    def troubles(self) -> list[str]:
        """Empty while every part works."""
        parts = {"the log": self.log.trouble}
        for loop in self._loops:
            parts[loop.name] = "it hangs" if loop.busy_seconds > _HUNG_SECONDS else loop.trouble
        return [f"{name}: {trouble}" for name, trouble in parts.items() if trouble]

    def judge_status(self, counts: Counter[str]) -> JudgeStatus | None:
        return self._judge.status(counts) if self._judge else None

    def status(self) -> Status:
        (_, lag, positions), now = read_watermark(self.store), self.store.now()
        counts = total_counts(positions) + self.ingest.counts()
        late = LATE_TALLY.read(self.store)
        letters = [letter for position in positions for letter in position.dead_letters]
        return Status(
            name=self.config.name,
            rubric=self.config.criteria.fingerprint,
            accepted=counts["accepted"],
            rejected=counts["rejected"],
            dropped_fields=counts["dropped_fields"],
            refused=refusals_in(counts),
            counted=counts["counted"],
            resends=counts["resends"],
            unscored=counts["unscored"],
            late_scores=late.received,
            late_scores_filed=late.filed,
            late_scores_unmatched=late.unmatched,
            recent_unmatched_scores=late.recent_unmatched,
            judge=self.judge_status(counts),
            dead_letters=counts["dead_letters"],
            recent_dead_letters=sorted(letters, key=lambda letter: letter.time)[-100:],
            losses=read_losses(self.store),
            otlp=otlp_status(self.store),
            backlog=self.log.backlog(offsets(positions)),
            lag_seconds=finite(lag),
            variants=sorted(LABELS.read(self.store).variants(now - 3600).values()),
            troubles=self.troubles(),
        )

    def profile(
        self,
        window: float,
        variant: str | None = None,
        slice: str | None = None,
        metric: str | None = None,
    ) -> Profile:
        """Requests that started in the last `window` seconds."""
        now = self.store.now()
        start, _ = self.windows.span(now - window, now, now)
        seen = self.windows.read(now - window, now, now, variant, slice, metric)
        rows = [profile_row(series, distribution) for series, distribution in seen.items()]
        return Profile(
            rubric=self.config.criteria.fingerprint,
            start=moment(start),
            end=moment(now),
            rows=in_order(rows, self.config.metrics),
        )


def _open_log(data_dir: Path, bound: int, clock: Clock) -> SqliteLog:
    """An older release cannot be shut out of its data folder, so the migration waits for it."""
    while True:
        try:
            return SqliteLog(data_dir / "log.sqlite", bound, clock)
        except InUseError:
            with closing(SqliteStore(data_dir / "state.sqlite", clock)) as store:
                if not is_outdated(store):
                    raise
            logger.warning("waiting for the older release that is using %s to stop", data_dir)
