"""Request bodies, within limits on their size, their time, and the memory that all hold at once."""

import asyncio
import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import zstandard
from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antimode.errors import InputError

Result = TypeVar("Result")
OTLP_PATHS = ("/v1/traces", "/v1/logs")
INGEST_PATHS = ("/v1/events", "/v1/scores", *OTLP_PATHS)
MAX_BODY_BYTES, MAX_OTLP_BYTES = 16 << 20, 48 << 20
"""A Collector takes 20 MiB at a time, and merges what it takes."""
MAX_BYTES_IN_FLIGHT = 128 << 20
PAUSE_SECONDS, UPLOAD_SECONDS = 10.0, 60.0
_MAX_VALUES = 500_000
_PIECE_BYTES = _LARGE_BYTES = 1 << 20
_CLOSE = {"Connection": "close"}


class Bodies:
    """Refuses a body as soon as it is known to be past a limit, whether declared or streamed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self.held = app, 0
        # Decoded, a body can be thirty times its size, so large ones take turns.
        self.large_lane = CapacityLimiter(1)
        # By application, so that no request queues behind another's flood.
        self.small_lanes: dict[str | None, CapacityLimiter] = defaultdict(
            lambda: CapacityLimiter(8)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_ingest, now = scope["path"].endswith(INGEST_PATHS), asyncio.get_running_loop().time
        limit = MAX_OTLP_BYTES if scope["path"].endswith(OTLP_PATHS) else MAX_BODY_BYTES
        share = scope["antimode.body"] = _Share(self, limit)
        declared = int(Headers(scope=scope).get("content-length", 0))
        deadline, values, complete = now() + UPLOAD_SECONDS, 0, False

        async def limited() -> Message:
            nonlocal values, complete
            if complete:
                return await receive()
            share.check_size(declared)
            try:
                async with asyncio.timeout_at(min(deadline, now() + PAUSE_SECONDS)):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the body was sent too slowly", _CLOSE) from None
            piece, complete = message.get("body", b""), not message.get("more_body")
            share.check_size(share.held + len(piece))
            share.take(len(piece))
            # Other routes decode their JSON whole, and in the thread that serves everyone.
            if not is_ingest and (values := values + json_values(piece)) > _MAX_VALUES:
                raise HTTPException(413, f"the body holds over {_MAX_VALUES:,} values")
            return message

        try:
            with suppress(ClientDisconnect):
                await self._app(scope, limited, send)
        finally:
            self.held -= share.held


@dataclass
class _Share:
    """What one request holds of the memory for bodies."""

    of: Bodies
    limit: int
    held: int = 0

    def check_size(self, size: int) -> None:
        if size > self.limit:
            raise HTTPException(413, f"the body is larger than {self.limit >> 20} MiB")

    def take(self, size: int) -> None:
        """None may hold more than is left over, so large bodies never shut out small ones."""
        self.held, self.of.held = self.held + size, self.of.held + size
        if size and self.held > MAX_BYTES_IN_FLIGHT - self.of.held:
            raise HTTPException(503, "too many uploads are under way", {"Retry-After": "5"})


def json_values(text: bytes) -> int:
    """At most so many are in it."""
    return text.count(b",") + text.count(b"{") + text.count(b"[")


async def plain_body(request: Request) -> bytes:
    """The body, decompressed if it was sent with gzip or zstd."""
    share: _Share = request.scope["antimode.body"]
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "zstd"):
        raise HTTPException(415, "Content-Encoding must be gzip, zstd or absent")
    body = await request.body()
    if encoding == "identity":
        return body
    stream = (
        gzip.GzipFile(fileobj=io.BytesIO(body))
        if encoding == "gzip"
        else zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    )
    plain = io.BytesIO()
    try:
        while piece := stream.read(_PIECE_BYTES):
            share.check_size(plain.tell() + len(piece))
            share.take(plain.write(piece))
            await asyncio.sleep(0)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise InputError(f"the body is not valid {encoding}") from None
    return plain.getvalue()


async def work_on_body(
    request: Request, work: Callable[[bytes], Result], application: str | None
) -> Result:
    """In threads of their own, so that requests that wait for the store hold up no ingest."""
    body, bodies = await plain_body(request), request.scope["antimode.body"].of
    lane = bodies.large_lane if len(body) > _LARGE_BYTES else bodies.small_lanes[application]
    return await to_thread.run_sync(work, body, limiter=lane)
