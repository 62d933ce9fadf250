"""Counting the requests with events that were refused whole, whoever refused them and why."""

from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antimode.web.bodies import INGEST_PATHS


class Refusals:
    def __init__(self, app: ASGIApp, count: Callable[[str, int], None]) -> None:
        self._app, self._count = app, count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in INGEST_PATHS:
            return await self._app(scope, receive, send)

        async def counting(message: Message) -> None:
            if message.get("status", 0) >= 400:
                self._count(scope["path"], message["status"])
            await send(message)

        return await self._app(scope, receive, counting)
