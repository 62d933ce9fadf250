"""One running application: a log, a store, and the loops that work between them."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from antimode.alerts.job import Alerts
from antimode.backends.inbox import Inbox
from antimode.backends.log import Log
from antimode.backends.sqlite.log import SqliteLog
from antimode.backends.store import Clock, Store
from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.examples.job import PRUNE_SECONDS, Examples
from antimode.examples.sample import read_sample
from antimode.hooks.dispatcher import Dispatcher
from antimode.hooks.outbox import Outbox
from antimode.hooks.records import OPEN
from antimode.ingest.ingest import Ingest
from antimode.judging import questions
from antimode.judging.job import JudgeStatus, LiveJudge
from antimode.late_scores.join import LateScoreJoin
from antimode.loop import Loop, stop_all
from antimode.migrations import migrate
from antimode.monitor.alert import Alert
from antimode.rollouts.deploys import Deploys
from antimode.rollouts.flags import Flags
from antimode.rollouts.guard_loop import Guard
from antimode.rollouts.rollbacks import Rollbacks
from antimode.rollouts.starts import Starts
from antimode.rollouts.store import Rollouts
from antimode.runtime.duties import Duties
from antimode.runtime.folders import open_folder
from antimode.state.counts.windows import Windows
from antimode.state.lease import Lease, Leased, release_leases
from antimode.state.rubrics import note_rubric
from antimode.state.tables import LATE_INBOX, RUNNING
from antimode.state.watermark import Watermark
from antimode.traces.assembler import Assembler
from antimode.traces.store import otlp_status
from antimode.watchdog.job import Watchdog
from antimode.watchdog.setups import Setup
from antimode.worker.loop import Worker

_HUNG_SECONDS = 300
_QUIET_SECONDS, _STEP_SECONDS = 5.0, 0.5


class Service:
    def __init__(
        self,
        config: Config,
        log: Log,
        store: Store,
        public_url: str | None = None,
        inbox: Inbox | None = None,
        duties: Duties = Duties(),  # noqa: B008
        earlier: Ingest | None = None,
    ) -> None:
        self.config, self.log, self.store, self.inbox = config, log, store, inbox
        self.public_url, self.duties = public_url, duties
        self.config_error: str | None = None
        self.refused_files: list[str] = []
        """Why this replica refused files that are no application's."""
        self.resting, self._roused, self._stirring = False, -math.inf, threading.Lock()
        self._dispatcher = Dispatcher(store, config.hooks)
        migrate(store)
        note_rubric(store, config)
        self.outbox = Outbox(store, config.hooks)
        self.ingest = Ingest(config, log, store, earlier)
        self.windows = Windows(store, config)
        self.rollouts = Rollouts(store, config, self.outbox, self._rollout_changed, public_url)
        self.alerts = Alerts(store, config, self.rollouts, self.outbox, self.wake_hooks, public_url)
        self.examples = Examples(store, config, self.rollouts, self.alerts.get)
        self.starts = Starts(
            store, config, self.rollouts, self.outbox, partial(read_sample, store, config)
        )
        self.deploys, self.flags = (
            Deploys(store, self.rollouts, self.starts),
            Flags(store, self.rollouts),
        )
        self.rollbacks = Rollbacks(store, config, self.rollouts)
        self._reporting, self.reports_counts = Lease(store, "reporting"), False
        worker = Worker(
            config, log, store, self.rollouts, lambda: guard_loop.wake(), duties.workers
        )
        guard = Guard(store, self.rollouts, self.wake_hooks, worker.give_way)
        guard_loop = Loop("the guard", guard.run_once, min(config.guard.interval / 2, 0.2))
        self._worker, self._patient = worker, True
        join = partial(LateScoreJoin, store, config, self.rollouts.running)
        self._judge = None
        if config.criteria.judges:
            self._judge = LiveJudge(config, log, store, self.rollouts.running)
        self._loops = []
        if "worker" in duties.roles:
            self._loops.append(Loop("the worker", self._work, 0.5, worker.interrupt))
        if "jobs" in duties.roles:
            if inbox:
                traces = Leased(
                    Lease(store, "traces"),
                    lambda: Assembler(config, inbox, store, self.ingest, 0.25 * self._patient),
                    inbox.rest,
                )
                self._loops.insert(0, Loop("assembling traces", traces.run_once, 0.5))
            self._loops += [
                Loop("late scores", Leased(Lease(store, "late scores"), join).run_once, 0.2),
                guard_loop,
                Loop("alerting", self.alerts.run_once, min(config.drift.step / 4, 1.0)),
                Loop("pruning examples", self.examples.run_once, PRUNE_SECONDS),
                *([self._judge.loop] if self._judge else []),
            ]
        self._loops += [
            Loop("counting", self.ingest.save_counts, 1.0),
            Loop("reporting", self._claim_reporting, 1.0),
        ]
        self._watchdog = Watchdog(
            store,
            config,
            self.rollouts,
            self.outbox,
            self.alerts.message,
            self.troubles,
            self.wake_hooks,
            self._setup(),
        )
        self._watching = Loop("the watchdog", self._watchdog.run_once, 1.0)
        self._loops.append(self._watching)
        self._dispatchers = self._dispatcher, self._watchdog.outage.dispatcher

    def _setup(self) -> Setup:
        has = {
            "topic": self.log.topics,
            "OTLP topic": self.inbox.topics if self.inbox else (),
            "hook": [hook.identity for hook in self.config.hooks],
        }
        uses = {"topic": "worker" in self.duties.roles, "OTLP topic": "jobs" in self.duties.roles}
        return Setup(has, [kind for kind in has if uses.get(kind, True)])

    @classmethod
    def embedded(
        cls, config: Config, data_dir: Path, public_url: str | None = None, clock: Clock = time.time
    ) -> Self:
        log, store, inbox = open_folder(config, data_dir, clock)
        return cls(config, log, store, public_url, inbox)

    def successor(self, config: Config, public_url: str | None) -> "Service":
        """The same application under another configuration. Stop this, and then start that."""
        backends = self.log, self.store, public_url, self.inbox
        service = Service(config, *backends, self.duties, self.ingest)
        for backend in (self.log, self.inbox):
            if isinstance(backend, SqliteLog):
                backend.max_bytes = config.limits.backlog_mb << 20
        service.alerts.started, service.reports_counts = self.alerts.started, self.reports_counts
        return service

    @property
    def loops(self) -> list[Loop]:
        return [*self._loops, *[loop for each in self._dispatchers for loop in each.loops]]

    def run_once(self) -> None:
        """In place of starting it: do all that is due at the clock's time, in this thread."""
        self._patient = False
        for loop in self.loops:
            while loop.work():
                pass

    def start(self) -> None:
        for dispatcher in self._dispatchers:
            dispatcher.start()
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        """Its backends stay open."""
        stop_all(self._loops)
        self._end_work(Dispatcher.retire)
        self.config.criteria.interrupt()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(self._loops)
        self.close()

    def close(self) -> None:
        self._end_work(Dispatcher.stop)
        if self.inbox:
            self.inbox.close()
        self.log.close()
        self.store.close()

    def _end_work(self, end: Callable[[Dispatcher], None]) -> None:
        self._worker.close()
        if self._judge:
            self._judge.close()
        for dispatcher in self._dispatchers:
            end(dispatcher)
        with suppress(UnavailableError):
            self.ingest.save_counts()
            release_leases(self.store)

    def rouse(self) -> None:
        """Something has come in. Call it once that is stored."""
        with self._stirring:
            self._roused = time.monotonic()
            if self.resting:
                self._watchdog.resume()
                self._rest(False)

    def rest_if_quiet(self) -> None:
        roused = self._roused
        if self.resting or time.monotonic() - roused < _QUIET_SECONDS:
            return
        has_work = self._has_work()
        with self._stirring:
            if has_work:
                self._roused = time.monotonic()
            elif self._roused == roused:
                self._rest(True)

    def take_turn(self) -> None:
        """While it rests. The worker's loop comes early, so the others find the log read."""
        for loop in self.loops:
            self._watchdog.resume()
            loop.step(_STEP_SECONDS)
        if self._has_work():
            self.rouse()

    def _rest(self, resting: bool) -> None:
        self.resting = resting
        for loop in self.loops:
            loop.resting = resting
            if not resting:
                loop.wake()

    def _has_work(self) -> bool:
        queues = RUNNING, OPEN, LATE_INBOX.name, questions.table(self.config).name
        try:
            traces = otlp_status(self.store)
            queued = any(map(self.store.keys, queues)) or self.log.backlog({})
        except UnavailableError:
            return True
        return bool(queued or (traces and traces.waiting) or self.troubles())

    def lag(self, watermark: Watermark) -> float:
        """An application rests only while nothing is unread."""
        return 0.0 if self.resting else watermark.lag

    def _work(self) -> bool:
        return self._worker.run_once(self._patient and not self.resting)

    def _claim_reporting(self) -> None:
        """One replica reports the shared counts to Prometheus, or their sum would be a multiple."""
        self.reports_counts = self._reporting.hold()

    def loop_health(self) -> dict[str, bool]:
        health = {loop.name: loop.alive and not loop.trouble for loop in self._loops}
        return health | {"the log": not self.log.trouble}

    def wake_hooks(self) -> None:
        self.rouse()
        self._dispatcher.wake()

    def _rollout_changed(self) -> None:
        self.flags.outdate()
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
        self._watchdog.accept(alert_id, reason, by)
        return self.alerts.get(alert_id)

    @property
    def alive(self) -> bool:
        # Loops that have yet to start are a reload's.
        return not any(loop.died for loop in self._loops)

    def troubles(self) -> list[str]:
        """Empty while every part works."""
        parts = {"the log": self.log.trouble, "the inbox": self.inbox and self.inbox.trouble}
        for loop in self._loops:
            parts[loop.name] = "it hangs" if loop.busy_seconds > _HUNG_SECONDS else loop.trouble
        return [f"{name}: {trouble}" for name, trouble in parts.items() if trouble]

    def judge_status(self, counts: Counter[str]) -> JudgeStatus | None:
        return self._judge.status(counts) if self._judge else None
