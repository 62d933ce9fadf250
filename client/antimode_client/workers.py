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
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary, ref

from .answers import current
from .model_calls import ModelCalls
from .sent import Sent


@dataclass
class _Job:
    giver: ModelCalls
    sent: Sent | None = None
    """The call that is taken to be for it. In a batch, nothing says which one really is."""


@dataclass
class _Worker:
    """What a thread or task has in hand."""

    jobs: list[_Job] = field(default_factory=list)
    """The answers' jobs that it has lately taken from a queue."""
    unclaimed: tuple[Sent, float] | None = None
    """Its latest call to a model and when that began, if it is not known whom that was for."""
    starter: ModelCalls | None = None
    """The answer within which it was started, and whose calls its own are taken to be."""
    is_running: Callable[[], bool] = lambda: False
    serves_others: bool = False
    """It has taken an item that its starter did not give."""


_MAKER = "_antimode_maker"
_here: ContextVar[_Worker | None] = ContextVar("antimode_worker", default=None)


def _worker() -> _Worker:
    if (worker := _here.get()) is None:
        _here.set(worker := _Worker())
    return worker


def note(sent: Sent) -> None:
    """A model call outside any answer. Each job in hand then owes one recorded reply."""
    worker = _here.get() or _Worker()
    for job in [*worker.jobs]:
        is_answered = job.sent and (job.sent.is_opaque or job.sent.is_awaited)
        if not (is_answered or job.giver.has_seen(sent)):
            job.sent = sent
            job.giver.see(sent)
    _here.set(replace(worker, unclaimed=None if worker.jobs else (sent, time.perf_counter())))


def note_own(sent: Sent) -> None:
    """A request that is made within an answer."""
    worker = _here.get()
    if worker and worker.starter and worker.serves_others and sent.has_a_models_path:
        worker.starter.queues.shared_workers.add(worker.is_running)


def _as(worker: _Worker, function: Callable[..., Any]) -> Callable[..., Any]:
    def within(*arguments: Any, **options: Any) -> Any:
        before = _here.set(worker)
        try:
            return function(*arguments, **options)
        finally:
            _here.reset(before)

    return within


def started_by(starter: ModelCalls, thread: threading.Thread) -> Callable[..., Any]:
    """The `run` of a thread that an answer starts."""
    return _as(_Worker(starter=starter, is_running=thread.is_alive), thread.run)


def with_jobs_in_hand(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a worker that passes its batch on to a pool."""
    worker = _here.get()
    jobs = [job for job in worker.jobs if job.giver.is_open] if worker else []
    if not (worker and (jobs or worker.serves_others)):
        return function
    return _as(replace(worker, jobs=jobs, unclaimed=None), function)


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
        if (worker := _here.get()) and worker.unclaimed and (maker := getattr(self, _MAKER, None)):
            (sent, sent_at), (answer, made_at) = worker.unclaimed, maker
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
            key, worker = (id(queue), id(item)), _worker()
            if (call := current.get()) and call.model_calls.is_open:
                use = call.model_calls.queues
                use.taken_from.add(id(queue))
                if worker.starter is call.model_calls and key not in use.given:
                    worker.serves_others = True
            giver, jobs = self._givers.pop(key, None), worker.jobs
            jobs[:] = [job for job in jobs if not job.sent and job.giver.is_open]
            if giver and not (call and call.model_calls is giver):
                jobs.append(_Job(giver))
            return item

        return taken


def watch_queues(library: Any) -> None:
    kind, queues = library.Queue, _Queues()
    with suppress(TypeError):  # gevent's own queue cannot be changed.
        kind.put, kind.get = queues.noting(kind.put), queues.taking(kind.get)


def watch_async_queues(library: Any) -> None:
    kind, queues, get = library.Queue, _Queues(), library.Queue.get

    @wraps(get)
    def getting(self: Any) -> Any:
        # Its own, since tasks inherit one. `wait_for` may await this in a task that shares it.
        worker = _here.get() or _Worker()
        _here.set(worker := replace(worker, jobs=[*worker.jobs]))
        if (call := current.get()) and call.model_calls.is_open:
            task = library.current_task()
            if task and task is not call.model_calls.queues.own_task:
                worker.starter, worker.is_running = call.model_calls, lambda: not task.done()
        return get(self)

    kind.put_nowait = queues.noting(kind.put_nowait)
    kind.get_nowait, kind.get = queues.taking(kind.get_nowait), getting
