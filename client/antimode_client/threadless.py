"""A client's work in a process that must have no threads, because uWSGI will fork it.

uWSGI forks without telling Python. A thread that held the interpreter at that moment would hold
it for ever in the new worker.
"""

import mmap
import os
import sys
import threading
from collections.abc import Callable
from time import monotonic

from antimode_client.background import Background
from antimode_client.connection import Connection

_REST_SECONDS = 30.0
"""After the service has not answered, so that a warm-up waits for it only once."""


def will_be_forked_by_uwsgi() -> bool:
    """With no master, the process that loads the application forks, and then becomes worker 1."""
    uwsgi = sys.modules.get("uwsgi")
    return bool(uwsgi and uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid()))


class Threadless(Background):
    """Each caller does the background's work itself, and nothing is mirrored."""

    _connection: Connection | None = None

    def start(self, connect: Callable[[], Connection]) -> None:
        self._connection, self._working, self._rests_until = connect(), threading.Lock(), 0.0
        self._was_handed_on = mmap.mmap(-1, 1)  # This byte is shared with every worker.
        self._flags.recall()
        self.shadows.close()
        self.reader.close()  # It then makes each event as soon as its answer ends.
        self.events.on_put = self.scores.on_put = self._work

    def hand_on(self, worker: Background) -> None:
        """The first worker to ask gets what is unsent, since nothing here would try it again."""
        if self._connection and not self._was_handed_on[0]:
            self._was_handed_on[0] = 1
            worker.events.take_over(self.events)
            worker.scores.take_over(self.scores)

    def wait_for_flags(self) -> None:
        self._work()

    def _send(self, timeout: float) -> bool:
        self._rests_until = 0.0
        self._work()
        return not (len(self.events) or len(self.scores))

    def _work(self) -> None:
        if not self._connection or monotonic() < self._rests_until:
            return
        if not self._working.acquire(blocking=False):
            return
        try:
            if self._flags.refresh(self._connection):
                self.events.send(self._connection)
                self.scores.send(self._connection)
            else:
                self._rests_until = monotonic() + _REST_SECONDS
        finally:
            self._working.release()
