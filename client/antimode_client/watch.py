"""Sees models' replies in the HTTP clients on which their SDKs are built.

It reads only while a function is answering. Of a request it reads the method, host and path.
`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import dataclasses
import http.client
import importlib
import json
import re
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from functools import wraps
from multiprocessing.pool import ThreadPool
from typing import Any

from .answers import answering, current
from .model_calls import Pause, Pieces
from .replies import Reply, is_reply

_LIBRARIES = ("httpx", "httpx2")
_MARK = "_antimode_sent"
_MOST_BYTES = 32 << 20
"""Of a whole reply, or of one line of a stream."""
_ANSWERING_PATH = re.compile(
    r"(/completions|/(v1|openai)/responses|/v1/messages|/(v[12]|api)/chat|/api/generate"
    r"|:(stream)?(generateContent|rawPredict)|/model/.+/(converse|invoke)[a-z-]*)/?$",
    re.IGNORECASE,
)
_METERED_PATH = re.compile(
    r"(/embed|/embeddings|/rerank|:(batch)?embedContents?|/models/.+:predict"
    r"|/images/(generations|edits)|/audio/(speech|transcriptions|translations))/?$",
    re.IGNORECASE,
)
_GATEWAY_TIMEOUTS = (504, 524)
_MOST_ENDPOINTS = 1000
_endpoints: set[tuple[str, str]] = set()
"""The hosts and paths at which a model has replied."""
_installing = threading.Lock()


class _Sent:
    """A POST that may be a model call. No fault in reading its reply reaches the caller.

    It is one if its reply has a model's shape, if its path is a model API's, or if it gets no
    reply where a model has replied before. Unless it is refused, it may be billed.
    """

    def __init__(self, host: str, path: str) -> None:
        self._host, self._path = host, path
        self.chunks = Pieces()
        """Of the reply's body, with None after the last."""
        self.was_refused, self._has_ended = False, False
        self._by_line, self._bill = False, None
        self._held: bytearray | None = bytearray()
        self._replies: list[Reply] = []
        self._answer: Reply | None = None
        self.unread: str | None = None

    def pass_over(self, status: int) -> None:
        """A reply whose body is not read."""
        self._has_ended = 200 <= status < 300
        self.was_refused = not (self._has_ended or status in _GATEWAY_TIMEOUTS)

    def follow(self, response: Any, streamed: bool) -> None:
        kind = response.headers.get("content-type", "json").lower()
        self._by_line = "event-stream" in kind or "ndjson" in kind
        if not (response.is_success and (self._by_line or "json" in kind or "text/plain" in kind)):
            self.pass_over(response.status_code)
            return
        self._bill = None if self._by_line else response.headers.get("x-litellm-response-cost")
        if streamed and not response.is_stream_consumed:
            setattr(response, _MARK, self)
        else:
            self.chunks.extend((response.content, None))

    @property
    def replies(self) -> list[Reply]:
        """A model call that gave nothing to read has one reply, of unknown cost."""
        if self._replies or self.was_refused or self.is_opaque:
            return self._replies
        is_lost = not self._has_ended and (self._host, self._path) in _endpoints
        if is_lost or _ANSWERING_PATH.search(self._path) or _METERED_PATH.search(self._path):
            return [Reply(is_answer=False)]
        return []

    @property
    def is_opaque(self) -> bool:
        """A model has answered, in a form that only its SDK can read."""
        unreadable = self._has_ended and not self._replies
        return unreadable and bool(_ANSWERING_PATH.search(self._path))

    def catch_up(self, pause: Pause) -> None:
        self.chunks.read(lambda chunk: self._add(chunk, pause))

    def _add(self, chunk: bytes | None, pause: Pause) -> None:
        if self._held is None:
            return
        lines = []
        if chunk is None:
            lines, self._held, self._has_ended = [self._held], None, True
        else:
            self._held += chunk
            if self._by_line and b"\n" in chunk:
                *lines, self._held = self._held.split(b"\n")
            elif len(self._held) > _MOST_BYTES:
                self._held, self.unread = None, "too long" if self._answer else None
        for line in filter(None, lines):
            self._read(line.removeprefix(b"data:"))
            pause()

    def _read(self, text: bytearray) -> None:
        if not text.lstrip().startswith((b"{", b"[")) or text.strip() == b"[DONE]":
            return
        try:
            value = json.loads(text.decode(errors="replace"))
            for piece in value if isinstance(value, list) else (value,):
                if not self._answer and is_reply(piece):
                    self._answer = self._found(Reply())
                if self._answer:
                    self._answer.add(piece)
                # A vector store also sends embeddings, but names no model.
                elif not self._by_line and (metered := Reply.metered(piece)) and metered.model:
                    self._found(metered)
        except Exception as error:
            if self._answer:
                self.unread = type(error).__name__

    def _found(self, reply: Reply) -> Reply:
        if len(_endpoints) < _MOST_ENDPOINTS:
            _endpoints.add((self._host, self._path))
        with suppress(ValueError):
            # A LiteLLM proxy bills zero for a model that it has no price for.
            reply.usage.add({"cost": float(self._bill or 0) or None})
        self._replies.append(reply)
        return reply


def _kept(source: Any, chunks: Pieces) -> Iterator[bytes]:
    for chunk in source:
        chunks.append(chunk)
        yield chunk
    chunks.append(None)


async def _kept_async(source: Any, chunks: Pieces) -> AsyncIterator[bytes]:
    async with aclosing(source):
        async for chunk in source:
            chunks.append(chunk)
            yield chunk
    chunks.append(None)


def _watch(library: Any) -> None:
    send, send_async = library.Client.send, library.AsyncClient.send
    never_sent = library.ConnectError, library.ConnectTimeout, library.PoolTimeout

    @contextmanager
    def sending(request: Any) -> Iterator[_Sent | None]:
        if (call := current.get()) is None or request.method != "POST":
            yield None
            return
        call.model_calls.see(sent := _Sent(request.url.host, request.url.path))
        try:
            yield sent
        except never_sent:
            sent.was_refused = True
            raise

    @wraps(send)
    def watched(self: Any, request: Any, **options: Any) -> Any:
        with sending(request) as sent:
            response = send(self, request, **options)
        if sent:
            sent.follow(response, options.get("stream", False))
        return response

    @wraps(send_async)
    async def watched_async(self: Any, request: Any, **options: Any) -> Any:
        with sending(request) as sent:
            response = await send_async(self, request, **options)
        if sent:
            sent.follow(response, options.get("stream", False))
        return response

    def keeping(read: Any, kept: Any) -> Any:
        @wraps(read)
        def chunks(self: Any, *arguments: Any, **options: Any) -> Any:
            source, sent = read(self, *arguments, **options), vars(self).pop(_MARK, None)
            return kept(source, sent.chunks) if sent else source

        return chunks

    library.Client.send, library.AsyncClient.send = watched, watched_async
    for name, kept in (("iter_bytes", _kept), ("aiter_bytes", _kept_async)):
        setattr(library.Response, name, keeping(getattr(library.Response, name), kept))


def _watch_others(connection: Any) -> None:
    """boto3, requests and urllib send through this. Only the status of their replies is read."""
    put, get = connection.putrequest, connection.getresponse

    @wraps(put)
    def putrequest(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        sent = None
        if (call := current.get()) and method == "POST":
            call.model_calls.see(sent := _Sent(self.host, url.partition("?")[0]))
            sent.was_refused = True  # Until it is out, and waits for its reply.
        setattr(self, _MARK, sent)
        return put(self, method, url, *arguments, **options)

    @wraps(get)
    def getresponse(self: Any) -> Any:
        if (sent := vars(self).pop(_MARK, None)) is None:
            return get(self)
        sent.was_refused = False
        response = get(self)
        sent.pass_over(response.status)
        return response

    connection.putrequest, connection.getresponse = putrequest, getresponse


def _watch_threads(thread: Any) -> None:
    """A new thread gets no context. It may outlive its request, and is then no shadow call."""
    start = thread.start

    @wraps(start)
    def carried(self: Any) -> Any:
        if call := current.get():
            self.run = answering(dataclasses.replace(call, is_lent=True))(self.run)
        return start(self)

    thread.start = carried


def _watch_pools(pool: Any) -> None:
    """A pool's threads get no context, so calls that fan out would go unseen."""

    def carrying(submit: Any) -> Any:
        @wraps(submit)
        def carried(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if (call := current.get()) is None or not arguments:
                return submit(self, *arguments, **options)

            def within(*given: Any, **named: Any) -> Any:
                with answering(call):
                    return arguments[0](*given, **named)

            # The pool may start a thread here, which will serve other requests too.
            with answering(None):
                return submit(self, within, *arguments[1:], **options)

        return carried

    # Every other way to give either kind of pool a job goes through one of these.
    for name in ("submit", "apply_async", "_map_async", "imap", "imap_unordered"):
        if hasattr(pool, name):
            setattr(pool, name, carrying(getattr(pool, name)))


def install() -> None:
    """Once for the process, however often it is called."""
    watched: list[tuple[Any, Any]] = [
        (ThreadPoolExecutor, _watch_pools),
        (ThreadPool, _watch_pools),
        (threading.Thread, _watch_threads),
        (http.client.HTTPConnection, _watch_others),
    ]
    for name in _LIBRARIES:
        with suppress(ImportError):
            watched.append((importlib.import_module(name), _watch))
    with _installing:
        for target, watch in watched:
            if not hasattr(target, "_antimode_watched"):
                target._antimode_watched = True
                watch(target)
