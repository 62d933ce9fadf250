"""Shadow calls under way, bounded in number and in time."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from antimode_client.connection import warn
from antimode_client.exchange import Exchange
from antimode_client.threads import in_the_background

_Job = tuple[Exchange, Callable[[], object]]
_FROZEN_AFTER = 2.0
"""Seconds without a call of `expire`, which show that the whole process was not running."""


class Shadows:
    def __init__(self, limit: int, timeout: float) -> None:
        self._limit, self._timeout = limit, timeout
        self._running: set[Exchange] = set()
        self._overdue: set[Exchange] = set()
        self._changed = threading.Condition()
        # Not a SimpleQueue, whose wait would block all of gevent's loop.
        self._jobs: deque[_Job | None] = deque()
        self._queued = threading.Semaphore(0)
        self._ticked, self._thawed = time.monotonic(), 0.0
        self._threads = 0
        self.skipped = 0

    def admit(self, shadow: Exchange | None) -> bool:
        """Whether there is room. A request that was not drawn asks too, with None."""
        with self._changed:
            if len(self._running) >= self._limit:
                self.skipped += shadow is not None
                return False
            if shadow:
                self._running.add(shadow)
                shadow.was_frozen = partial(self._was_frozen, time.monotonic())
            return True

    def _was_frozen(self, since: float) -> bool:
        """Such as between a serverless function's requests. That is not the canary's time."""
        return (
            time.monotonic() - max(self._ticked, since) > _FROZEN_AFTER
            or self._thawed > since + _FROZEN_AFTER
        )

    def _queue(self, job: _Job | None) -> None:
        self._jobs.append(job)
        self._queued.release()

    def in_thread(self, shadow: Exchange, job: Callable[[], object]) -> None:
        """On daemon threads, since an executor's would keep a process with a hung call alive."""
        with self._changed:
            short = self._threads < len(self._running)
            self._threads += short
        self._queue((shadow, job))
        if short:
            try:
                threading.Thread(target=self._work, name="antimode-shadow", daemon=True).start()
            except RuntimeError as error:
                with self._changed:
                    self._threads -= 1
                warn("No thread can be started for a shadow call: %r", error)

    def release(self, shadow: Exchange) -> None:
        with self._changed:
            self._running.discard(shadow)
            self._overdue.discard(shadow)
            self._changed.notify_all()

    def expire(self, everything: bool = False) -> None:
        """A thread cannot be stopped, so an overdue call keeps its place until it returns."""
        if (now := time.monotonic()) - self._ticked > _FROZEN_AFTER:
            self._thawed = now
        self._ticked = now
        with self._changed:
            running = self._running - self._overdue
        for shadow in running:
            if everything or time.monotonic() - shadow.outrun_since > self._timeout:
                if shadow.finish(None if shadow.is_excused else TimeoutError(), shadow.is_excused):
                    shadow.cancel()
                with self._changed:
                    self._overdue |= {shadow} & self._running
                    self._changed.notify_all()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._running <= self._overdue, self._timeout)

    def close(self) -> None:
        self._limit = 0
        self.wait()
        self.expire(everything=True)
        for _ in range(self._threads):
            self._queue(None)

    def _next_job(self) -> _Job | None:
        with in_the_background():
            self._queued.acquire()
        return self._jobs.popleft()

    def _work(self) -> None:
        while work := self._next_job():
            shadow, job = work
            try:
                job()
            except BaseException as error:
                warn("A shadow call failed, and is reported as an error: %s", type(error).__name__)
            self.release(shadow)
