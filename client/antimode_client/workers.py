"""Finds the answers for which a shared thread or task calls a model.

The job shows it on its way in, if it goes through a queue. Otherwise the result shows it on its
way back. Timing shows nothing, since a busy process always has some answer that waits.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from .answers import Call, current
from .model_calls import ModelCalls, Seen
from .sent import Sent, lineage


@dataclass
class _Job:
    giver: ModelCalls
    taker: ModelCalls | None
    """The answer within which it was taken, if any."""
    sent: Sent | None = None
    """The call that is taken to be for it. In a batch, nothing says which one really is."""


@dataclass
class _Worker:
    """What a thread or task has in hand."""

    jobs: list[_Job] = field(default_factory=list)
    """The answers' jobs that it has lately taken from a queue."""
    unclaimed: Sent | None = None
    """Its latest call to a model, if it is not known whom that was for."""
    starter: ModelCalls | None = None
    """The answer within which it was started, and whose calls its own are taken to be."""
    is_running: Callable[[], bool] = lambda: False
    serves_others: bool = False
    """It has taken an item that its starter did not give."""


_MOST_ANCESTORS = 8
_here: ContextVar[_Worker | None] = ContextVar("antimode_worker", default=None)


def _worker() -> _Worker:
    if (worker := _here.get()) is None:
        _here.set(worker := _Worker())
    return worker


def note(sent: Sent, own: ModelCalls | None) -> None:
    """A model call, and the answer within which it is made. Each job in hand owes one reply."""
    worker = _here.get() or _Worker()
    jobs = [job for job in worker.jobs if own in (None, job.taker)]
    for job in jobs:
        sent.is_readable = False
        is_answered = job.sent and (job.sent.is_opaque or job.sent.is_awaited)
        if not (is_answered or job.giver.has_returned or job.giver.has_seen(sent)):
            job.sent = sent
            job.giver.see(sent)
    if own is None:
        keep_unclaimed(None if jobs else sent)
    elif worker.starter and worker.serves_others:
        worker.starter.queues.shared_workers.add(worker.is_running)


def unclaimed() -> Sent | None:
    return worker.unclaimed if (worker := _here.get()) else None


def keep_unclaimed(sent: Sent | None) -> None:
    if sent is not unclaimed():
        _here.set(replace(_here.get() or _Worker(), unclaimed=sent))


def caller() -> Call | None:
    """The answer that this code is part of. A worker with another's job in hand is none's."""
    call, worker = current.get(), _here.get()
    jobs = worker.jobs if worker and call and call.is_lent else ()
    return None if call and any(job.taker is call.model_calls for job in jobs) else call


def note_result(waiter: ModelCalls, since: float, within_answers: bool) -> None:
    """This thread or task ends an answer's wait, so the calls that it made meanwhile were for it.

    With `within_answers` it may be another answer's, as a batch that one of its callers starts is.
    Those calls were then not for that answer alone.
    """
    if (call := current.get()) and call.model_calls.is_open:
        seen = call.model_calls.seen if within_answers and call.model_calls is not waiter else []
        # A lookup that answers share has nothing to do with the calls beside it.
        made = [sent for sent in seen if {*lineage.get()[-1:]} <= {*sent.lineage}]
    else:
        made = [*filter(None, [unclaimed()])]
    made = [sent for sent in made if _may_be_for(waiter, sent, since)]
    for sent in made:
        sent.is_readable = False
    if made and not (waiter.has_returned or any(map(waiter.has_seen, made))):
        waiter.see(min(made, key=lambda sent: sent.is_metered))


def _may_be_for(waiter: ModelCalls, sent: Seen, since: float) -> bool:
    is_nested = sent.is_readable and waiter.has_seen(sent)
    is_answered = sent.has_a_models_path and not (sent.is_awaited or sent.was_refused)
    return waiter.is_open and sent.began > since and is_answered and not is_nested


def branch() -> tuple[object, ...]:
    """The lineage of a thread or task that starts here."""
    return *lineage.get()[-_MOST_ANCESTORS:], object()


def _with(variable: ContextVar[Any], value: Any, function: Callable[..., Any]) -> Any:
    def within(*arguments: Any, **options: Any) -> Any:
        before = variable.set(value)
        try:
            return function(*arguments, **options)
        finally:
            variable.reset(before)

    return within


def branching(function: Callable[..., Any]) -> Any:
    return _with(lineage, branch(), function)


def started_by(starter: ModelCalls, thread: threading.Thread) -> Any:
    """The `run` of a thread that an answer starts."""
    return _with(_here, _Worker(starter=starter, is_running=thread.is_alive), branching(thread.run))


def with_jobs_in_hand(function: Callable[..., Any]) -> Any:
    """For a worker that passes its batch on to a pool."""
    worker = _here.get()
    jobs = [job for job in worker.jobs if job.giver.is_open] if worker else []
    if not (worker and (jobs or worker.serves_others)):
        return function
    return _with(_here, replace(worker, jobs=jobs, unclaimed=None), function)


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
            own = call.model_calls if (call := current.get()) else None
            if own and own.is_open:
                own.queues.taken_from.add(id(queue))
            item = get(queue, *arguments, **options)
            key, worker = (id(queue), id(item)), _worker()
            gave_alike = bool(own and key in own.queues.given)
            if own and own.is_open and worker.starter is own and not gave_alike:
                worker.serves_others = True
            giver, jobs = self._givers.pop(key, None), worker.jobs
            jobs[:] = [job for job in jobs if not job.sent and job.giver.is_open]
            # Where a queue is a semaphore, every answer puts in the same token and takes one out.
            if giver and giver is not own and not (gave_alike and isinstance(item, int | None)):
                jobs.append(_Job(giver, own))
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
                current.set(call if call.is_lent else replace(call, is_lent=True))
        return get(self)

    kind.put_nowait = queues.noting(kind.put_nowait)
    kind.get_nowait, kind.get = queues.taking(kind.get_nowait), getting
