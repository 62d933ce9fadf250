"""One running application: a log, a store, and the loops that work between them."""

import time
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
from antimode.backups.first_start import complete_restore
from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.examples.job import PRUNE_SECONDS, Examples
from antimode.examples.sample import note_span, read_sample
from antimode.hooks.dispatcher import Dispatcher
from antimode.hooks.outbox import Outbox
from antimode.hooks.records import OPEN
from antimode.ingest.ingest import Ingest
from antimode.judging import questions
from antimode.judging.job import LiveJudge
from antimode.late_scores.join import LateScoreJoin
from antimode.late_scores.tables import LATE_INBOX
from antimode.loop import Loop, stop_all
from antimode.migrations import migrate
from antimode.review.job import Review
from antimode.rollouts.deploys import Deploys
from antimode.rollouts.flags import Flags
from antimode.rollouts.guard_loop import Guard
from antimode.rollouts.rollbacks import Rollbacks
from antimode.rollouts.starts import Starts
from antimode.rollouts.store import Rollouts
from antimode.runtime.duties import Duties
from antimode.runtime.erasures import Erasures
from antimode.runtime.folders import open_folder
from antimode.runtime.health import ReplicaHealth
from antimode.runtime.resting import Rest
from antimode.state.counts.windows import Windows
from antimode.state.lease import Lease, Leased, release_leases
from antimode.state.rubrics import note_rubric
from antimode.state.tables import RUNNING
from antimode.team.audit import AuditLog, record_configuration
from antimode.traces.assembler import Assembler
from antimode.traces.store import otlp_status
from antimode.watchdog.job import Watchdog
from antimode.watchdog.setups import Setup
from antimode.worker.loop import Worker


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
        audit: AuditLog | None = None,
    ) -> None:
        self.config, self.log, self.store, self.inbox = config, log, store, inbox
        self.public_url, self.duties = public_url, duties
        self.config_error: str | None = None
        self.refused_files: list[str] = []
        """Why this replica refused files that are no application's."""
        self._dispatcher = Dispatcher(store, config.hooks)
        migrate(store)
        note_rubric(store, config)
        note_span(store, config)
        self.audit = audit or AuditLog(store)
        self.outbox = Outbox(store, config.hooks)
        self.ingest = Ingest(config, log, store, earlier)
        self.windows = Windows(store, config)
        self.rollouts = Rollouts(store, config, self.outbox, self._rollout_changed, public_url)
        complete_restore(self.rollouts, log, inbox.topics if inbox else ())
        self._worker = Worker(
            config, log, store, self.rollouts, lambda: self._guarding.wake(), duties.workers
        )
        self.alerts = Alerts(
            store,
            config,
            self.rollouts,
            self.outbox,
            self.wake_hooks,
            public_url,
            self._worker.give_way,
        )
        self.review = Review(store, config, self.rollouts, self.alerts.look_at_labels)
        self.examples = Examples(
            store,
            config,
            self.rollouts,
            partial(self.alerts.get, with_values=True),
            self.review.candidates,
        )
        self.erasures = Erasures(store, config, self.rollouts)
        self.starts = Starts(
            store, config, self.rollouts, self.outbox, partial(read_sample, store, config)
        )
        self.deploys, self.flags = (
            Deploys(store, self.rollouts, self.starts, self.audit),
            Flags(store, self.rollouts),
        )
        self.rollbacks = Rollbacks(store, config, self.rollouts)
        self._reporting, self.reports_counts = Lease(store, "reporting"), False
        guard = Guard(store, self.rollouts, self.wake_hooks, self._worker.give_way)
        self._guarding = Loop("the guard", guard.run_once, min(config.guard.interval / 2, 0.2))
        self._patient = True
        """Whether the loops that read may wait for records."""
        self.judge = None
        if config.criteria.judges:
            self.judge = LiveJudge(config, log, store, self.rollouts.running)
        self._loops = self._loops_for(duties)
        self.health = ReplicaHealth(log, inbox, self._loops)
        self.watchdog = Watchdog(
            store,
            config,
            self.rollouts,
            self.outbox,
            self.alerts.message,
            self.health.troubles,
            self.wake_hooks,
            self._setup(),
        )
        self._watching = Loop("the watchdog", self.watchdog.run_once, 1.0)
        self._loops.append(self._watching)
        self._dispatchers = self._dispatcher, self.watchdog.outage.dispatcher
        self.loops = [*self._loops, *[loop for each in self._dispatchers for loop in each.loops]]
        self.rest = Rest(self.loops, self._has_work, self.watchdog.resume)
        record_configuration(store, config)

    def _loops_for(self, duties: Duties) -> list[Loop]:
        """The loops of these roles, in the order in which an event passes through them."""
        config, store, loops = self.config, self.store, []
        if "jobs" in duties.roles and (inbox := self.inbox):
            traces = Leased(
                Lease(store, "traces"),
                lambda: Assembler(config, inbox, store, self.ingest, 0.25 * self._patient),
                inbox.rest,
            )
            loops.append(Loop("assembling traces", traces.run_once, 0.5))
        if "worker" in duties.roles:
            loops.append(Loop("the worker", self._work, 0.5, self._worker.interrupt))
        if "jobs" in duties.roles:
            join = partial(LateScoreJoin, store, config, self.rollouts.running)
            loops += [
                Loop("late scores", Leased(Lease(store, "late scores"), join).run_once, 0.2),
                self._guarding,
                Loop("alerting", self.alerts.run_once, min(config.drift.step / 4, 1.0)),
                Loop("pruning examples", self.examples.run_once, PRUNE_SECONDS),
                Loop("comparing labels", self.review.run_once, 2.0),
                Loop("erasing", self.erasures.run_once, 1.0),
                *([self.judge.loop] if self.judge else []),
            ]
        return [
            *loops,
            Loop("counting", self._save, 1.0),
            Loop("reporting", self._claim_reporting, 1.0),
        ]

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
        service = Service(config, *backends, self.duties, self.ingest, self.audit)
        for backend in (self.log, self.inbox):
            if isinstance(backend, SqliteLog):
                backend.max_bytes = config.limits.backlog_mb << 20
        service.alerts.started, service.reports_counts = self.alerts.started, self.reports_counts
        return service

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
        """Stops the loops, and leaves the backends open for its successor."""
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
        self.review.close()
        if self.judge:
            self.judge.close()
        for dispatcher in self._dispatchers:
            end(dispatcher)
        with suppress(UnavailableError):
            self._save()
            release_leases(self.store)

    def _save(self) -> None:
        self.audit.flush()
        self.ingest.save_counts()

    def _has_work(self) -> bool:
        queues = RUNNING, OPEN, LATE_INBOX.name, questions.table(self.config).name
        try:
            traces = otlp_status(self.store)
            queued = any(map(self.store.keys, queues)) or self.log.backlog({})
        except UnavailableError:
            return True
        return bool(queued or (traces and traces.waiting) or self.health.troubles())

    def _work(self) -> bool:
        return self._worker.run_once(self._patient and not self.rest.is_resting)

    def _claim_reporting(self) -> None:
        """One replica reports the shared counts to Prometheus, or their sum would be a multiple."""
        self.reports_counts = self._reporting.hold()

    def wake_hooks(self) -> None:
        self.rest.wake()
        self._dispatcher.wake()

    def _rollout_changed(self) -> None:
        self.flags.outdate()
        self.wake_hooks()
        self._watching.wake()
