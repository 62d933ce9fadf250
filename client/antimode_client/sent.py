"""One request that may be a model call, and what its reply shows.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import json
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from .model_calls import Pause
from .replies import Reply, is_reply

_MOST_BYTES = 32 << 20
"""Of a whole reply, or of one line of a stream."""
_ANSWERING_PATH = re.compile(
    r"(/completions|/(v1|openai)/responses|/v1/messages|/(v[12]|api)/chat|/api/generate"
    r"|[:/](stream)?(generateContent|rawPredict)|/model/.+/(converse|invoke)[a-z-]*"
    r"|/GetCompletion(Chunk)?)/?$",
    re.IGNORECASE,
)
_METERED_PATH = re.compile(
    r"(/embed|/embeddings|/rerank|[:/](batch)?embedContents?|/models/.+:predict"
    r"|/images/(generations|edits)|/audio/(speech|transcriptions|translations))/?$",
    re.IGNORECASE,
)
_GATEWAY_TIMEOUTS = (504, 524)
lineage: ContextVar[tuple[object, ...]] = ContextVar("antimode_lineage", default=())
"""Within an answer: a mark for each thread or task that led to this one, and last its own."""
_MOST_ENDPOINTS = 1000
_endpoints: set[tuple[str, str]] = set()
"""The hosts and paths at which a model has replied."""


def is_a_models(path: str) -> bool:
    return bool(_ANSWERING_PATH.search(path) or _METERED_PATH.search(path))


class _Chunks:
    """What a stream has brought. A request only appends, and another thread may read."""

    def __init__(self) -> None:
        # Python appends to a plain deque more quickly than to a subclass of one.
        self.waiting: deque[Any] = deque()
        self._reading = threading.RLock()

    def read(self, add: Callable[[Any], None]) -> None:
        with self._reading:
            while self.waiting:
                add(self.waiting.popleft())


class Sent:
    """A POST that may be a model call. No fault in reading its reply reaches the caller.

    It is one if its reply has a model's shape, if its path is a model API's, or if it gets no
    reply where a model has replied before. Unless it is refused, it may be billed.
    """

    def __init__(self, host: str, path: str, is_readable: bool) -> None:
        self._host, self._path, self.began = host, path, time.perf_counter()
        self.lineage = lineage.get()
        self.is_readable = is_readable
        """False once it may be for several answers, since nothing says which part is whose."""
        self.chunks = _Chunks()
        """Of the reply's body, with None after the last."""
        self.was_refused, self._has_ended = False, False
        self.is_awaited = True
        """Its reply has not begun, and its sender has not given up."""
        self._stream: Callable[[], Any] = lambda: None
        self._by_line, self._bill = False, None
        self._held: bytearray | None = bytearray()
        self._replies: list[Reply] = []
        self._answer: Reply | None = None
        self.unread: str | None = None

    @classmethod
    def answered_with(cls, reply: Reply) -> "Sent":
        """A call that a cache has answered."""
        sent = cls("", "", is_readable=True)
        sent.is_awaited, sent._has_ended, sent._replies = False, True, [reply]
        return sent

    def pass_over(self, status: int) -> None:
        """A reply whose body is not read."""
        self._has_ended = 200 <= status < 300
        self.was_refused = not (self._has_ended or status in _GATEWAY_TIMEOUTS)

    def follow(self, response: Any, streamed: bool) -> bool:
        """True if the body is still to come, and must be added to `chunks`."""
        kind = response.headers.get("content-type", "json").lower()
        self._by_line = "event-stream" in kind or "ndjson" in kind
        is_text = self._by_line or "json" in kind or "text/plain" in kind
        if not (self.is_readable and response.is_success and is_text):
            self.pass_over(response.status_code)
            return False
        self._bill = None if self._by_line else response.headers.get("x-litellm-response-cost")
        if streamed and not response.is_stream_consumed:
            self._stream = weakref.ref(response)
            return True
        self.chunks.waiting.extend((response.content, None))
        return False

    @property
    def is_under_way(self) -> bool:
        """A model may still be answering it."""
        if self._has_ended or (self._answer and self._answer.ended):
            return False
        stream = self._stream()
        is_open = self.is_awaited or self.chunks.waiting or (stream and not stream.is_closed)
        return bool(is_open and (self._answer or self.has_a_models_path))

    @property
    def replies(self) -> list[Reply]:
        """A model call that gave nothing to read has one reply, of unknown cost."""
        if (read := self._read_replies) or self.was_refused or self.is_opaque:
            return read
        is_lost = not self._has_ended and (self._host, self._path) in _endpoints
        return [Reply(is_answer=False)] if is_lost or self.has_a_models_path else []

    @property
    def has_a_models_path(self) -> bool:
        return is_a_models(self._path)

    @property
    def is_opaque(self) -> bool:
        """A model has answered, in a form that only its SDK can read."""
        return self._has_answered_unread and bool(_ANSWERING_PATH.search(self._path))

    @property
    def is_opaque_charge(self) -> bool:
        return self._has_answered_unread and self.is_metered

    @property
    def is_metered(self) -> bool:
        """Its reply is paid for, and is no answer, as embeddings are."""
        return bool(_METERED_PATH.search(self._path))

    @property
    def _has_answered_unread(self) -> bool:
        return bool(self._has_ended or self._answer) and not self._read_replies

    @property
    def _read_replies(self) -> list[Reply]:
        return self._replies if self.is_readable else []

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
