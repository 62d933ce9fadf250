"""The threads and buffers of one client in one process."""

import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from time import monotonic

from antimode_client.connection import Connection, warn
from antimode_client.flags import Flags
from antimode_client.outbox import Outbox
from antimode_client.reader import Reader
from antimode_client.shadows import Shadows
from antimode_client.threads import in_the_background

_POLL_EVERY, _SEND_EVERY, _EXPIRE_EVERY, _READ_EVERY = 0.5, 0.25, 0.1, 0.1
_FIRST_READ_SECONDS = 2.0
_LAST_SECONDS = 2.0
"""What a pool's worker may take to send its events, once it is told to end."""


class Background:
    """A forked child makes its own, and shares no lock, socket or record with its parent."""

    def __init__(
        self, flags: Flags, buffer_bytes: int, max_shadows: int, shadow_timeout: float
    ) -> None:
        self._flags = flags
        self.events = Outbox("/v1/events", buffer_bytes)
        self.scores = Outbox("/v1/scores", buffer_bytes)
        self.shadows = Shadows(max_shadows, shadow_timeout)
        self.reader = Reader()
        self.flags_tried, self._closed = threading.Event(), threading.Event()
        self._is_child = False

    def start(self, connect: Callable[[], Connection]) -> None:
        def repeat(pause: float, work: Callable[[Connection], None]) -> None:
            with in_the_background(), closing(connect()) as connection:
                work(connection)
                while not self._closed.wait(pause):
                    work(connection)

        def refresh(connection: Connection) -> None:
            self._flags.refresh(connection)
            self.flags_tried.set()

        self._flags.recall()
        for name, *job in (
            ("flags", _POLL_EVERY, refresh),
            ("events", _SEND_EVERY, self.events.send),
            ("scores", _SEND_EVERY, self.scores.send),
            ("replies", _READ_EVERY, lambda _: self.reader.work()),
            ("deadlines", _EXPIRE_EVERY, lambda _: self.shadows.expire()),
        ):
            threading.Thread(target=repeat, args=job, name=f"antimode-{name}", daemon=True).start()

    def wait_for_flags(self) -> None:
        self.flags_tried.wait(_FIRST_READ_SECONDS)
        self.flags_tried.set()

    def prepare_for_exit(self) -> None:
        """A spawned child of `multiprocessing` knows that it is one only after its imports."""
        if self._is_child or not multiprocessing.parent_process():
            return
        self._is_child = True
        # It may end without running `atexit`.
        multiprocessing.util.Finalize(None, self.close, exitpriority=0)
        if multiprocessing.current_process().daemon:
            self._send_when_terminated()

    def _send_when_terminated(self) -> None:
        """A pool ends its workers by this signal, as soon as their results are in."""

        told = threading.Event()

        def on_signal(*_: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            told.set()

        # Not in the handler, since the code that it interrupts may be holding an event.
        def send_and_end() -> None:
            told.wait()
            self._send(_LAST_SECONDS)
            os.kill(os.getpid(), signal.SIGTERM)

        with suppress(ValueError):  # Only the main thread may.
            if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                signal.signal(signal.SIGTERM, on_signal)
                threading.Thread(target=send_and_end, name="antimode-exit", daemon=True).start()

    def flush(self, timeout: float) -> bool:
        self.shadows.wait()
        end, sent = monotonic() + timeout, self._send(timeout)
        # A rollout that is started next is checked against the `default` that is in use.
        while self._flags.has_news and monotonic() < end and not self._closed.wait(0.02):
            pass
        return sent

    def _send(self, timeout: float) -> bool:
        end = monotonic() + timeout
        # The other half is left for sending.
        self.reader.drain_within(timeout / 2)
        return all(box.wait(end - monotonic()) for box in (self.events, self.scores))

    def close(self, timeout: float = 5.0) -> None:
        self.shadows.close()
        self.reader.close()
        if not self._send(timeout):
            unsent = len(self.events) + len(self.scores)
            warn("Closed with %d records that Antimode never got", unsent)
        self._closed.set()
        self.flags_tried.set()
        self.events.close()
        self.scores.close()
