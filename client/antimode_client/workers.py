"""Finds the answer for which a long-lived thread or task calls a model, outside any `run`.

The job shows it on its way in, if it goes through a queue. Otherwise the result shows it on its
way back. Timing shows nothing, since a busy process always has some answer that waits.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary, ref

from .answers import current
from .model_calls import ModelCalls, QueueUse
from .sent import Sent


@dataclass
class _Job:
    giver: ModelCalls
    sent: Sent | None = None
    """The call that is taken to be for it. In a batch, nothing says which one really is."""


_MAKER = "_antimode_maker"
_in_hand: ContextVar[list[_Job] | None] = ContextVar("antimode_in_hand", default=None)
"""The answers' jobs that this thread or task has lately taken from a queue."""
_for_others: ContextVar[QueueUse | None] = ContextVar("antimode_for_others", default=None)
"""Set where a thread or task of an answer's has taken someone else's item from a queue."""
_unclaimed: ContextVar[tuple[Sent, float] | None] = ContextVar("antimode_unclaimed", default=None)
"""This thread's latest call to a model and its start, if it is not known whom that was for."""


def note(sent: Sent) -> None:
    """A request that is made outside any answer. Each job in hand then owes one recorded reply."""
    if not sent.has_a_models_path:
        return
    jobs = [*(_in_hand.get() or ())]
    for job in jobs:
        is_answered = job.sent and (job.sent.is_opaque or job.sent.is_awaited)
        if not (is_answered or job.giver.has_seen(sent)):
            job.sent = sent
            job.giver.see(sent)
    _unclaimed.set(None if jobs else (sent, time.perf_counter()))


def note_own(sent: Sent) -> None:
    """A request that is made within an answer."""
    if (use := _for_others.get()) and sent.has_a_models_path:
        use.has_called_for_others = True


def with_jobs_in_hand(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a worker that passes its batch on to a pool."""
    jobs, use = [job for job in _in_hand.get() or () if job.giver.is_open], _for_others.get()
    if not (jobs or use):
        return function

    def within(*arguments: Any, **options: Any) -> Any:
        had_in_hand, was_for_others = _in_hand.set(jobs), _for_others.set(use)
        try:
            return function(*arguments, **options)
        finally:
            _in_hand.reset(had_in_hand)
            _for_others.reset(was_for_others)

    return within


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


class _Queues:
    """Notes which answer put each item into a queue, for the worker that takes it out."""

    def __init__(self) -> None:
        self._givers: WeakValueDictionary[tuple[int, int], ModelCalls] = WeakValueDictionary()

    def noting(self, put: Any) -> Any:
        @wraps(put)
        def noted(queue: Any, item: Any, *arguments: Any, **options: Any) -> Any:
            if (call := current.get()) and call.model_calls.is_open:
                use, key = call.model_calls.queues, (id(queue), id(item))
                use.given.add(key)
                # An answer that also takes from a queue is using it as a pool, as of connections.
                if id(queue) not in use.taken_from:
                    self._givers[key] = call.model_calls
            return put(queue, item, *arguments, **options)

        return noted

    def taking(self, get: Any) -> Any:
        @wraps(get)
        def taken(queue: Any, *arguments: Any, **options: Any) -> Any:
            item = get(queue, *arguments, **options)
            key = id(queue), id(item)
            if (call := current.get()) and call.model_calls.is_open:
                use = call.model_calls.queues
                use.taken_from[key[0]] = use.taken_from.get(key[0], False) or key not in use.given
                if key not in use.given:
                    _for_others.set(use)
                if (thread := threading.current_thread()) in use.threads:
                    use.takers[key[0], thread] = thread.is_alive
            giver, jobs = self._givers.pop(key, None), _jobs_in_hand()
            jobs[:] = [job for job in jobs if not job.sent and job.giver.is_open]
            if giver and not (call and call.model_calls is giver):
                jobs.append(_Job(giver))
            return item

        return taken


def _jobs_in_hand() -> list[_Job]:
    if (jobs := _in_hand.get()) is None:
        _in_hand.set(jobs := [])
    return jobs


def watch_queues(library: Any) -> None:
    kind, queues = library.Queue, _Queues()
    with suppress(TypeError):  # gevent's own queue cannot be changed.
        kind.put, kind.get = queues.noting(kind.put), queues.taking(kind.get)


def watch_async_queues(library: Any) -> None:
    kind, queues, get = library.Queue, _Queues(), library.Queue.get

    @wraps(get)
    def getting(self: Any) -> Any:
        # `wait_for` may await it in another task, which then fills this task's list.
        _in_hand.set([*(_in_hand.get() or ())])
        if (call := current.get()) and call.model_calls.is_open:
            use, task = call.model_calls.queues, library.current_task()
            if task and task is not use.own_task:
                use.takers[id(self), task] = lambda: not task.done()
        return get(self)

    kind.put_nowait = queues.noting(kind.put_nowait)
    kind.get_nowait, kind.get = queues.taking(kind.get_nowait), getting
