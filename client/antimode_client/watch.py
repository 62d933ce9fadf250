"""Sees models' replies in the HTTP clients on which their SDKs are built.

It reads only while a function is answering. Of a request it reads the method, host and path.
`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import importlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from typing import Any

from .model_calls import ModelCalls, Tee, current
from .replies import Reply, is_reply

_LIBRARIES = ("httpx", "httpx2")
_MARK = "_antimode_body"
_MOST_BYTES = 32 << 20
"""Of a whole reply, or of one line of a stream."""
_MOST_ENDPOINTS = 1000
_endpoints: set[tuple[str, str]] = set()
"""The hosts and paths at which a model has replied."""
_installing = threading.Lock()


class _Body:
    """JSON that comes whole, or a line at a time. No fault in reading it reaches the caller."""

    def __init__(self, calls: ModelCalls, url: Any, by_line: bool, bill: float | None) -> None:
        self._calls, self._url, self._by_line, self._bill = calls, url, by_line, bill
        self._held: bytearray | None = bytearray()
        self._reply: Reply | None = None

    def add(self, chunk: bytes) -> None:
        if self._held is None:
            return
        self._held += chunk
        if self._by_line and b"\n" in chunk:
            *lines, self._held = self._held.split(b"\n")
            for line in filter(None, lines):
                self._read(line.removeprefix(b"data:"))
        elif len(self._held) > _MOST_BYTES:
            self._held = None
            if self._reply:
                self._calls.miss(self._reply)

    def end(self) -> None:
        if self._held:
            self._read(self._held.removeprefix(b"data:"))
        self._held = None

    def _read(self, text: bytearray) -> None:
        if not text.lstrip().startswith((b"{", b"[")) or text.strip() == b"[DONE]":
            return
        try:
            value = json.loads(text.decode(errors="replace"))
            for piece in value if isinstance(value, list) else (value,):
                if not self._reply and is_reply(piece):
                    self._reply = self._billed(Reply())
                    self._calls.see(self._reply)
                if self._reply:
                    self._reply.add(piece)
                elif not self._by_line and (metered := Reply.metered(piece)):
                    self._calls.charge(self._billed(metered))
        except Exception as error:
            if self._reply:
                self._calls.miss(error)

    def _billed(self, reply: Reply) -> Reply:
        if len(_endpoints) < _MOST_ENDPOINTS:
            _endpoints.add((self._url.host, self._url.path))
        reply.usage.add({"cost": self._bill})
        return reply


def _bill(headers: Any) -> float | None:
    """A LiteLLM proxy's. It gives zero for a model that it has no price for."""
    try:
        return float(headers.get("x-litellm-response-cost", 0)) or None
    except ValueError:
        return None


def _follow(request: Any, response: Any, streamed: bool) -> Any:
    calls = current.get()
    if calls is None or request.method != "POST" or not response.is_success:
        return response
    kind = response.headers.get("content-type", "json").lower()
    by_line = "event-stream" in kind or "ndjson" in kind
    if by_line or "json" in kind or "text/plain" in kind:
        body = _Body(calls, request.url, by_line, None if by_line else _bill(response.headers))
        if streamed and not response.is_stream_consumed:
            setattr(response, _MARK, body)
        else:
            body.add(response.content)
            body.end()
    return response


def _watch(library: Any) -> None:
    send, send_async = library.Client.send, library.AsyncClient.send
    never_sent = library.ConnectError, library.ConnectTimeout, library.PoolTimeout

    def lose(request: Any, error: BaseException) -> None:
        """A provider may bill a call whose reply never came, so the cost is then unknown."""
        calls, endpoint = current.get(), (request.url.host, request.url.path)
        if calls and endpoint in _endpoints and not isinstance(error, never_sent):
            calls.charge(Reply())

    @wraps(send)
    def watched(self: Any, request: Any, **options: Any) -> Any:
        try:
            response = send(self, request, **options)
        except BaseException as error:
            lose(request, error)
            raise
        return _follow(request, response, options.get("stream", False))

    @wraps(send_async)
    async def watched_async(self: Any, request: Any, **options: Any) -> Any:
        try:
            response = await send_async(self, request, **options)
        except BaseException as error:
            lose(request, error)
            raise
        return _follow(request, response, options.get("stream", False))

    def teed(read: Any) -> Any:
        @wraps(read)
        def chunks(self: Any, *arguments: Any, **options: Any) -> Any:
            source, body = read(self, *arguments, **options), vars(self).pop(_MARK, None)
            return Tee.of(source, body.add, body.end) if body else source

        return chunks

    library.Client.send, library.AsyncClient.send = watched, watched_async
    for name in ("iter_bytes", "aiter_bytes"):
        setattr(library.Response, name, teed(getattr(library.Response, name)))


def _watch_pools(pool: Any) -> None:
    """A pool's threads get no context, so calls that fan out would go unseen."""
    submit = pool.submit

    @wraps(submit)
    def carried(self: Any, job: Any, /, *arguments: Any, **options: Any) -> Any:
        if (calls := current.get()) is None:
            return submit(self, job, *arguments, **options)

        def within() -> Any:
            with calls.watching():
                return job(*arguments, **options)

        return submit(self, within)

    pool.submit = carried


def install() -> None:
    """Once for the process, however often it is called."""
    watched: list[tuple[Any, Any]] = [(ThreadPoolExecutor, _watch_pools)]
    for name in _LIBRARIES:
        with suppress(ImportError):
            watched.append((importlib.import_module(name), _watch))
    with _installing:
        for target, watch in watched:
            if not hasattr(target, "_antimode_watched"):
                target._antimode_watched = True
                watch(target)
