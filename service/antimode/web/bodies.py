"""Request bodies, within limits on their size, their time, and the memory that all hold at once."""

import asyncio
import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import zstandard
from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antimode.errors import InputError

Result = TypeVar("Result")
JSON, PROTOBUF = "application/json", "application/x-protobuf"
OTLP_PATHS = ("/v1/traces", "/v1/logs")
INGEST_PATHS = ("/v1/events", "/v1/scores", *OTLP_PATHS)
MAX_BODY_BYTES, MAX_OTLP_BYTES = 16 << 20, 48 << 20
"""A Collector takes 20 MiB at a time, and merges what it takes."""
MAX_BYTES_IN_FLIGHT = 128 << 20
PAUSE_SECONDS, UPLOAD_SECONDS = 10.0, 60.0
_MAX_VALUES, _MAX_OTLP_VALUES, _MAX_OTHER_VALUES = 2_000_000, 2_500_000, 500_000
"""Events are decoded one by one, and exports whole. The rest hold up the thread that serves all."""
_PIECE_BYTES = _LARGE_BYTES = 1 << 20
_ZSTD_BYTES = 128
"""Decompressed at a time, since four bytes can stand for 128 KiB."""
_MANY_VALUES = 30_000
_CLOSE = {"Connection": "close"}


class Bodies:
    """Refuses a body as soon as it is known to be past a limit, whether declared or streamed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self.held = app, 0
        # Decoded, a body can be thirty times its size, so large ones take turns.
        self.large_threads = CapacityLimiter(1)
        # By application, so that no request queues behind another's flood.
        self.small_threads: dict[str | None, CapacityLimiter] = defaultdict(
            lambda: CapacityLimiter(8)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, now = Headers(scope=scope), asyncio.get_running_loop().time
        share = scope["antimode.body"] = _Share(self, *_limits(scope["path"], headers))
        declared = int(headers.get("content-length", 0))
        deadline, complete = now() + UPLOAD_SECONDS, False

        async def limited() -> Message:
            nonlocal complete
            if complete:
                return await receive()
            share.check_size(declared)
            try:
                async with asyncio.timeout_at(min(deadline, now() + PAUSE_SECONDS)):
                    message = await receive()
            except TimeoutError:
                # An exporter would drop its batch after a 408.
                status = 503 if scope["path"].endswith(OTLP_PATHS) else 408
                raise HTTPException(status, "the body was sent too slowly", _CLOSE) from None
            piece, complete = message.get("body", b""), not message.get("more_body")
            share.take(piece)
            return message

        try:
            with suppress(ClientDisconnect):
                await self._app(scope, limited, send)
        finally:
            self.held -= share.held


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _limits(path: str, headers: Headers) -> tuple[int, int, Callable[[bytes], int]]:
    if path.endswith(OTLP_PATHS):
        count = _short_fields if media_type(headers) == PROTOBUF else _json_values
        return MAX_OTLP_BYTES, _MAX_OTLP_VALUES, count
    if path.endswith(INGEST_PATHS):
        # Answers may be full of commas, and no event is large enough for those to matter.
        return MAX_BODY_BYTES, _MAX_VALUES, partial(_json_values, marks=b"[{")
    return MAX_BODY_BYTES, _MAX_OTHER_VALUES, _json_values


def _json_values(piece: bytes, marks: bytes = b",[{") -> int:
    """At most one for each comma and opening bracket."""
    return len(piece) - len(piece.translate(None, marks))


def _short_fields(piece: bytes) -> int:
    """Of protobuf: a tag that announces a length, and then a length that is no character."""
    octets = np.frombuffer(piece, np.uint8)
    return int(np.count_nonzero((octets[:-1] & 7 == 2) & (octets[1:] < ord("\t"))))


@dataclass
class _Share:
    """What one request holds of the memory for bodies, compressed and plain."""

    of: Bodies
    max_size: int
    max_values: int
    count_values: Callable[[bytes], int]
    held: int = 0
    size: int = 0
    values: int = 0

    def check_size(self, size: int) -> None:
        if size > self.max_size:
            raise HTTPException(413, f"the body is larger than {self.max_size >> 20} MiB")

    def take(self, piece: bytes) -> None:
        """None may hold more than is left over, so large bodies never shut out small ones."""
        self.size, self.values = self.size + len(piece), self.values + self.count_values(piece)
        self.check_size(self.size)
        if self.values > self.max_values:
            what = f"the body holds over {self.max_values:,} values; send smaller batches"
            raise HTTPException(413, what)
        self.held, self.of.held = self.held + len(piece), self.of.held + len(piece)
        if piece and self.held > MAX_BYTES_IN_FLIGHT - self.of.held:
            raise HTTPException(503, "too many uploads are under way", {"Retry-After": "5"})


async def plain_body(request: Request) -> bytes:
    """The body, decompressed if it was sent with gzip or zstd."""
    share: _Share = request.scope["antimode.body"]
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "zstd"):
        raise HTTPException(415, "Content-Encoding must be gzip, zstd or absent")
    body = await request.body()
    if encoding == "identity":
        return body
    plain, share.size, share.values = io.BytesIO(), 0, 0
    try:
        for piece in (_from_gzip if encoding == "gzip" else _from_zstd)(body):
            share.take(piece)
            plain.write(piece)
            await asyncio.sleep(0)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise InputError(f"the body is not valid {encoding}") from None
    return plain.getvalue()


def _from_gzip(body: bytes) -> Iterator[bytes]:
    return iter(partial(gzip.GzipFile(fileobj=io.BytesIO(body)).read, _PIECE_BYTES), b"")


def _from_zstd(body: bytes) -> Iterator[bytes]:
    """The library's own reader would take a body that is cut short for a whole one."""
    decompressor = zstandard.ZstdDecompressor()
    frame, piece, at = None, bytearray(), 0
    while at < len(body):
        frame = frame or decompressor.decompressobj()
        piece += frame.decompress(given := body[at : at + _ZSTD_BYTES])
        at += len(given)
        if frame.eof:
            at, frame = at - len(frame.unused_data), None
        if len(piece) >= _PIECE_BYTES or at % _PIECE_BYTES < len(given):
            yield bytes(piece)
            piece.clear()
    if frame:
        raise EOFError
    yield bytes(piece)


async def work_on_body(
    request: Request, work: Callable[[bytes], Result], application: str | None
) -> Result:
    """In threads of their own, so that requests that wait for the store hold up no ingest."""
    body, share = await plain_body(request), request.scope["antimode.body"]
    is_large = share.size > _LARGE_BYTES or share.values > _MANY_VALUES
    threads = share.of.large_threads if is_large else share.of.small_threads[application]
    return await to_thread.run_sync(work, body, limiter=threads)
