"""Request bodies, within the limit on their size."""

import gzip
import io
import zlib

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antimode.errors import InputError

MAX_BODY_BYTES = 16 << 20
_TOO_LARGE = f"the body is larger than {MAX_BODY_BYTES >> 20} MiB"


class BodyLimit:
    """Refuses a body as soon as it is known to be too large, whether it is declared or streamed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        declared = int(Headers(scope=scope).get("content-length", 0)) if "headers" in scope else 0
        received = 0

        async def limited() -> Message:
            nonlocal received
            if declared <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            raise HTTPException(413, _TOO_LARGE)

        await self._app(scope, limited, send)


async def plain_body(request: Request) -> bytes:
    """The body, unzipped if it was sent with gzip."""
    body = await request.body()
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding != "gzip":
        raise HTTPException(415, "Content-Encoding must be gzip, or absent")
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError("the body is not valid gzip") from None
    if len(plain) > MAX_BODY_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    return plain
