"""Sees models' replies in the HTTP clients on which their SDKs are built.

It reads only the replies to an answering function, and of a request the method, host and path.
`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import dataclasses
import importlib
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from . import caches, waits, workers
from .answers import answering, current
from .sent import Sent, is_a_models

_MARK = "_antimode_sent"
_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")
"""Every other way to give a job to a pool of `multiprocessing` goes through one of these."""
_installing = threading.Lock()
_is_in_httpx = ContextVar("antimode_in_httpx", default=False)


@contextmanager
def _sending(method: str, host: str, path: str) -> Iterator[Sent | None]:
    """Gives the request to the answer that it is part of, if any, until its reply begins."""
    call = current.get()
    own = call.model_calls if call and call.model_calls.is_open else None
    if method != "POST" or not (own or is_a_models(path)):
        yield None
        return
    sent = Sent(host, path, is_readable=own is not None)
    if own:
        own.see(sent)
    if sent.has_a_models_path:
        workers.note(sent, own)
    try:
        yield sent
    finally:
        sent.is_awaited = False


def _kept(source: Any, chunks: deque[bytes | None]) -> Iterator[bytes]:
    for chunk in source:
        chunks.append(chunk)
        yield chunk
    chunks.append(None)


async def _kept_async(source: Any, chunks: deque[bytes | None]) -> AsyncIterator[bytes]:
    async with aclosing(source):
        async for chunk in source:
            chunks.append(chunk)
            yield chunk
    chunks.append(None)


def _watch_httpx(library: Any) -> None:
    send, send_async = library.Client.send, library.AsyncClient.send
    never_sent = library.ConnectError, library.ConnectTimeout, library.PoolTimeout

    @contextmanager
    def sending(request: Any, streamed: bool) -> Iterator[Callable[[Any], Any]]:
        def follow(response: Any) -> Any:
            if sent and sent.follow(response, streamed):
                setattr(response, _MARK, sent)
            return response

        with _sending(request.method, request.url.host, request.url.path) as sent:
            _is_in_httpx.set(True)
            try:
                yield follow
            except never_sent:
                if sent:
                    sent.was_refused = True
                raise
            finally:
                _is_in_httpx.set(False)

    @wraps(send)
    def watched(self: Any, request: Any, **options: Any) -> Any:
        with sending(request, options.get("stream", False)) as follow:
            return follow(send(self, request, **options))

    @wraps(send_async)
    async def watched_async(self: Any, request: Any, **options: Any) -> Any:
        with sending(request, options.get("stream", False)) as follow:
            return follow(await send_async(self, request, **options))

    def keeping(read: Any, kept: Any) -> Any:
        @wraps(read)
        def chunks(self: Any, *arguments: Any, **options: Any) -> Any:
            source, sent = read(self, *arguments, **options), vars(self).pop(_MARK, None)
            return kept(source, sent.chunks.waiting) if sent else source

        return chunks

    library.Client.send, library.AsyncClient.send = watched, watched_async
    for name, kept in (("iter_bytes", _kept), ("aiter_bytes", _kept_async)):
        setattr(library.Response, name, keeping(getattr(library.Response, name), kept))


def _watch_http_client(library: Any) -> None:
    """boto3, requests and urllib send through this. Only the status of their replies is read."""
    connection = library.HTTPConnection
    put, get = connection.putrequest, connection.getresponse

    @wraps(put)
    def putrequest(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        setattr(self, _MARK, (method, self.host, url.partition("?")[0]))
        return put(self, method, url, *arguments, **options)

    @wraps(get)
    def getresponse(self: Any) -> Any:
        with _sending(*vars(self).pop(_MARK, ("", "", ""))) as sent:
            response = get(self)
            if sent:
                sent.pass_over(response.status)
        return response

    connection.putrequest, connection.getresponse = putrequest, getresponse


def _watch_aiohttp(library: Any) -> None:
    """Only the status of its replies is read."""
    start = library.ClientResponse.start

    @wraps(start)
    async def watched(self: Any, *arguments: Any, **options: Any) -> Any:
        # LiteLLM makes it the transport of httpx, where the request has been seen already.
        if _is_in_httpx.get():
            return await start(self, *arguments, **options)
        with _sending(self.method, self.url.host, self.url.path) as sent:
            started = await start(self, *arguments, **options)
            if sent:
                sent.pass_over(self.status)
        return started

    library.ClientResponse.start = watched


def _watch_grpc(library: Any) -> None:
    """A call that raises nothing at once counts as answered."""

    def watching(invoke: Any) -> Any:
        @wraps(invoke)
        def watched(self: Any, *arguments: Any, **options: Any) -> Any:
            # An interceptor has the name as text, and passes the call on to one that has bytes.
            if not isinstance(name := getattr(self, "_method", None), bytes):
                return invoke(self, *arguments, **options)
            with _sending("POST", "", name.decode()) as sent:
                result = invoke(self, *arguments, **options)
                if sent:
                    sent.pass_over(200)
            return result

        return watched

    importlib.import_module("grpc._channel")  # It is otherwise loaded with the first channel.
    for api in (library, library.aio):
        for base in (api.UnaryUnaryMultiCallable, api.UnaryStreamMultiCallable):
            for kind in base.__subclasses__():
                for name in vars(kind).keys() & {"__call__", "with_call", "future"}:
                    setattr(kind, name, watching(getattr(kind, name)))


def _watch_threads(library: Any) -> None:
    """A new thread gets no context. It may outlive its request, and is then no shadow call."""
    start = library.Thread.start

    @wraps(start)
    def carried(self: Any) -> Any:
        if call := current.get():
            run = workers.started_by(call.model_calls, self)
            self.run = answering(dataclasses.replace(call, is_lent=True))(run)
        return start(self)

    library.Thread.start = carried
    # A request that waits for a connection is woken by the one that had it.
    waits.watch_conditions(library.Condition, _is_in_httpx.get)


def _watch_pools(pool: Any) -> None:
    """A pool's threads get no context, so calls that fan out would go unseen."""

    def carrying(submit: Any, is_job: bool) -> Any:
        @wraps(submit)
        def carried(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if not arguments:
                return submit(self, **options)
            job = workers.with_jobs_in_hand(arguments[0])
            if (call := current.get()) is None:
                return submit(self, job, *arguments[1:], **options)
            job = workers.branching(job)

            def within(*given: Any, **named: Any) -> Any:
                if is_job:  # Its result owes nothing to the thread's earlier calls.
                    workers.keep_unclaimed(None)
                with answering(call):
                    return job(*given, **named)

            # The pool may start a thread here, which will serve other requests too.
            with answering(None):
                return submit(self, within, *arguments[1:], **options)

        return carried

    for name in ("submit", "add_done_callback", *_POOL_METHODS):
        if hasattr(pool, name):
            setattr(pool, name, carrying(getattr(pool, name), name != "add_done_callback"))


def _watch_processes(kind: Any, *names: str) -> None:
    """What another process does cannot be seen, only that it was given work."""

    def noting(give: Any) -> Any:
        @wraps(give)
        def noted(*arguments: Any, **options: Any) -> Any:
            if call := current.get():
                call.model_calls.note_other_process()
            return give(*arguments, **options)

        return noted

    for name in names:
        setattr(kind, name, noting(getattr(kind, name)))


def _watch_multiprocessing_pools(library: Any) -> None:
    # The pool of threads comes first, since it would inherit the other's watch.
    _watch_pools(library.ThreadPool)
    _watch_processes(library.Pool, *_POOL_METHODS)


_unwatched: dict[str, Callable[[Any], None]] = {
    "httpx": _watch_httpx,
    "httpx2": _watch_httpx,
    "http.client": _watch_http_client,
    "aiohttp": _watch_aiohttp,
    "grpc": _watch_grpc,
    "threading": _watch_threads,
    "concurrent.futures.thread": lambda library: _watch_pools(library.ThreadPoolExecutor),
    "multiprocessing.pool": _watch_multiprocessing_pools,
    "multiprocessing.process": lambda library: _watch_processes(library.BaseProcess, "start"),
    "concurrent.futures.process": lambda library: _watch_processes(
        library.ProcessPoolExecutor, "submit"
    ),
    "concurrent.futures": lambda library: _watch_pools(library.Future),
    "queue": workers.watch_queues,
    "asyncio": workers.watch_async_queues,
    "asyncio.base_events": lambda library: waits.watch_loops(library.BaseEventLoop),
    "uvloop": lambda library: waits.watch_loops(library.Loop),
    "langchain_core.caches": lambda library: caches.watch_caches(
        library.BaseCache, "lookup", "alookup"
    ),
    "litellm": lambda library: caches.watch_caches(library.Cache, "get_cache", "async_get_cache"),
}
_SLOW_TO_IMPORT = ("aiohttp", "grpc", "uvloop", "langchain_core.caches", "litellm")
"""These are watched once the application has imported them."""


def install() -> None:
    """Watches each library once for the process. It is quick to call again."""
    for name, watch in _unwatched.copy().items():
        if name in _SLOW_TO_IMPORT and name not in sys.modules:
            continue
        with suppress(ImportError):
            library = importlib.import_module(name)
            with _installing:
                if not hasattr(library, "_antimode_watched"):
                    vars(library)["_antimode_watched"] = True
                    watch(library)
        _unwatched.pop(name, None)
