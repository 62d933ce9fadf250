"""A child process that ends with its parent, and takes along whatever it has started.

A user's function imports this module in its process, so it must import little.
"""

import fcntl
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any


class Child:
    """It runs `serve(requests, replies, *arguments)`, which writes only when it is asked."""

    def __init__(self, serve: Callable[..., None], *arguments: object) -> None:
        # Unlike multiprocessing's own ways, loky's neither copies threads' locks nor runs the
        # calling script a second time.
        from loky.backend import get_context

        (requests, self.requests), (self.replies, replies) = Pipe(False), Pipe(False)
        lifeline, self._lifeline = Pipe(False)
        given = lifeline, serve, requests, replies, *arguments
        process = get_context("loky").Process(target=_run, args=given)
        with lifeline, requests, replies:
            process.start()
        self.kill = Finalize(self, _kill, (process,), exitpriority=0)
        """For any thread. It is also called when this is collected, and at exit."""

    @property
    def alive(self) -> bool:
        """Ask only between requests, when there is nothing to read but the end of the pipe."""
        return self.kill.still_active() and not self.replies.poll()


def _run(lifeline: Connection, serve: Callable[..., None], *arguments: object) -> None:
    # A signal to the whole service is the parent's to handle, and must not look like a crash.
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # What it prints must not land among a command's results.
    os.dup2(2, 1)
    # The pipe closes when the parent dies. Linux then ends this group with SIGIO, even in a call
    # that holds the interpreter. Other systems ignore that signal, and `serve` sees its pipes end.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(EOFError, BrokenPipeError):
        serve(*arguments)
    os._exit(0)


def _kill(process: Any) -> None:
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            kill(process.pid, signal.SIGKILL)
    process.join(1)
