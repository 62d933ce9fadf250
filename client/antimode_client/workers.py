"""Finds the answers that a long-lived thread or task calls a model for, outside any `run`.

A queue that can be watched says whose job its worker has taken. For any other way to hand over a
job, the sign is that answers do nothing but wait while the worker's calls last.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from .answers import current
from .model_calls import ModelCalls

_served: ContextVar[list[ModelCalls] | None] = ContextVar("antimode_served", default=None)
"""Holds the answer that gave a queue the job which this thread or task last took from one."""
_thread = threading.local()


def giver_of_the_job() -> ModelCalls | None:
    return next(iter(_served.get() or ()), None)


@contextmanager
def calling_for_nobody() -> Iterator[None]:
    """Around a call to a model that is part of no known answer.

    One answer may have been idle for the whole of it by chance. But if another was idle for this
    thread's call before, then the thread is taken to be working for them.
    """
    idle = {calls: calls.requests for calls in ModelCalls.of_running_functions() if calls.is_idle}
    yield
    waited = {c for c, requests in idle.items() if c.is_idle and c.requests == requests}
    if getattr(_thread, "waited", set()) - waited:
        for calls in waited:
            calls.note_work_elsewhere()
    _thread.waited = waited


class _Jobs:
    """Notes which answer put each item into a queue, for the worker that takes it out."""

    def __init__(self) -> None:
        self._givers: WeakValueDictionary[tuple[int, int], ModelCalls] = WeakValueDictionary()

    def noting(self, put: Any) -> Any:
        @wraps(put)
        def noted(queue: Any, item: Any, *arguments: Any, **options: Any) -> Any:
            # An answer that also takes from a queue is using it as a pool, as of connections.
            if (call := current.get()) and id(queue) not in call.model_calls.queues_taken_from:
                self._givers[id(queue), id(item)] = call.model_calls
            return put(queue, item, *arguments, **options)

        return noted

    def taking(self, get: Any) -> Any:
        @wraps(get)
        def taken(queue: Any, *arguments: Any, **options: Any) -> Any:
            item = get(queue, *arguments, **options)
            if call := current.get():
                call.model_calls.queues_taken_from.add(id(queue))
            if (served := _served.get()) is None:
                _served.set(served := [])
            served[:] = filter(None, [self._givers.pop((id(queue), id(item)), None)])
            return item

        return taken


def watch_queues(library: Any) -> None:
    kind, jobs = library.Queue, _Jobs()
    with suppress(TypeError):  # gevent's own queue cannot be changed.
        kind.put, kind.get = jobs.noting(kind.put), jobs.taking(kind.get)


def watch_async_queues(library: Any) -> None:
    kind, jobs, get = library.Queue, _Jobs(), library.Queue.get

    @wraps(get)
    def getting(self: Any) -> Any:
        # `wait_for` may await it in another task, which then fills this task's list.
        _served.set([])
        return get(self)

    kind.put_nowait, kind.get_nowait = jobs.noting(kind.put_nowait), jobs.taking(kind.get_nowait)
    kind.get = getting
