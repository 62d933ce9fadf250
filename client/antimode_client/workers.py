"""Finds the answer for which a long-lived thread or task calls a model, outside any `run`.

The job shows it on its way in, if it goes through a queue. Otherwise the result shows it on its
way back. Timing shows nothing, since a busy process always has some answer that waits.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import time
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary, ref

from .answers import current
from .model_calls import ModelCalls
from .sent import Sent

_MAKER = "_antimode_maker"
_served: ContextVar[list[ModelCalls] | None] = ContextVar("antimode_served", default=None)
"""Holds the answer that gave a queue the job which this thread or task last took from one."""
_unclaimed: ContextVar[tuple[Sent, float] | None] = ContextVar("antimode_unclaimed", default=None)
"""This thread's latest call to a model and its start, if it is not known whom that was for."""


def note(sent: Sent) -> None:
    """A request that is made outside any answer."""
    if giver := next(iter(_served.get() or ()), None):
        giver.see(sent)
    if sent.has_a_models_path:
        _unclaimed.set(None if giver else (sent, time.perf_counter()))


def watch_results(condition: Any) -> None:
    """A future, an event and a queue each wake their waiter through a condition of their own.

    A thread that calls a model, and then wakes one that an answer had made, called it for that
    answer.
    """
    make, notify = condition.__init__, condition.notify

    @wraps(make)
    def made(self: Any, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        if call := current.get():
            setattr(self, _MAKER, (ref(call.model_calls), time.perf_counter()))

    @wraps(notify)
    def notified(self: Any, *arguments: Any, **options: Any) -> None:
        if (unclaimed := _unclaimed.get()) and (maker := getattr(self, _MAKER, None)):
            (sent, sent_at), (answer, made_at) = unclaimed, maker
            if made_at < sent_at and (calls := answer()) and not calls.has_seen(sent):
                calls.see(sent)
        notify(self, *arguments, **options)

    condition.__init__, condition.notify = made, notified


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
