"""Sees one thread or task hand a result to an answer that waits for it.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import wraps
from typing import Any
from weakref import ref

from .answers import current
from .sent import lineage
from .workers import branch, keep_unclaimed, note_result, unclaimed

_MAKER = "_antimode_maker"
_woken = ContextVar("antimode_woken", default=0.0)
"""When this task last went on. Its present wait began no earlier."""


def watch_conditions(condition: Any, is_exempt: Callable[[], bool]) -> None:
    """A future, an event and a queue each wake a thread through a condition of their own."""
    make = condition.__init__

    @wraps(make)
    def made(self: Any, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        if (call := current.get()) and not is_exempt():
            setattr(self, _MAKER, (ref(call.model_calls), time.perf_counter()))

    def noting(notify: Any, within_answers: bool) -> Any:
        @wraps(notify)
        def noted(self: Any, *arguments: Any, **options: Any) -> None:
            if (maker := getattr(self, _MAKER, None)) and (waiter := maker[0]()):
                note_result(waiter, maker[1], within_answers)
            notify(self, *arguments, **options)

        return noted

    condition.__init__ = made
    # A queue wakes only one. One that another answer fills is a pool's, made on first use.
    condition.notify = noting(condition.notify, within_answers=False)
    condition.notify_all = noting(condition.notify_all, within_answers=True)


def watch_loops(kind: Any) -> None:
    """An asyncio future that is filled schedules each of its waiters, in the waiter's context."""
    call_soon = kind.call_soon

    @wraps(call_soon)
    def scheduled(loop: Any, callback: Any, *given: Any, context: Context | None = None) -> Any:
        if context is not None:
            try:  # noqa: SIM105 (`suppress` would slow every callback)
                _note_wake(loop, given[0], context) if given else _note_start(context)
            except RuntimeError:  # That context is the one that is running.
                pass
        return call_soon(loop, callback, *given, context=context)

    kind.call_soon = scheduled


def _note_start(context: Context) -> None:
    """A new task schedules its first step with no argument."""
    if context.get(current):
        context.run(lineage.set, branch())


def _note_wake(loop: Any, future: Any, context: Context) -> None:
    if call := context.get(current):
        if _holds_a_result(future):
            since = max(context.get(_woken, 0.0), call.model_calls.began)
            # A callback has the context of whoever opened its socket or started its thread.
            note_result(call.model_calls, since, asyncio.current_task(loop) is not None)
        context.run(_woken.set, time.perf_counter())
    if (sent := unclaimed()) and _holds_a_result(future):
        # A worker may gather its batch from tasks of their own.
        context.run(keep_unclaimed, sent)


def _holds_a_result(future: Any) -> bool:
    """A lock or a semaphore wakes its waiter with None or True."""
    # `result()` would raise an error, and mark it as handled.
    result = getattr(future, "_result", None) if asyncio.isfuture(future) else None
    return not isinstance(result, bool | None)
