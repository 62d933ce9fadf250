"""Keeps the client's own threads out of the application's way."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_SERVER_SIGNALS = "SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2"


@contextmanager
def in_the_background() -> Iterator[None]:
    """For code that is the client's alone. A user's function could pass these on to a child.

    A server such as uWSGI hangs if its signal to stop is handled on one of these threads. And on a
    busy machine, Linux would give a woken thread the core of the request that woke it.
    """
    with ExitStack() as stack:
        # Under gevent this is the thread that serves the requests too.
        if sys.platform == "linux" and threading.get_native_id() != os.getpid():
            blocked = [getattr(signal, name) for name in _SERVER_SIGNALS]
            before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            with suppress(OSError):
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                    stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
