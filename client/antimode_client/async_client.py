"""The client for asyncio."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from typing import Any, Self

from antimode_client.answers import Call, answering
from antimode_client.base import BaseClient, Result
from antimode_client.connection import warn
from antimode_client.exchange import Exchange
from antimode_client.streams import AsyncStream, Stream


class AsyncClient(BaseClient):
    """`report` and `feedback` never wait, so they are not awaited."""

    async def run(
        self,
        rollout: str,
        function: Callable[[Call], Any],
        input: Any = None,
        *,
        unit: object = None,
        default: str,
        mirror: bool = False,
        variants: Collection[str] | None = None,
        **fields: Any,
    ) -> Result:
        """Has the unit's arm answer, and reports it. `fields` are added to the event.

        `mirror` allows a second, unseen call of the function during a shadow step. `variants` are
        those that this build can serve.
        """
        if self._is_opening():
            await asyncio.to_thread(self._wait_for_flags)
        exchange = self._plan(rollout, input, unit, default, mirror, variants, fields)
        if exchange.shadow:
            self._in_task(function, exchange.shadow)
        return await _ask(function, exchange)

    async def flush(self, timeout: float = 5.0) -> bool:
        """Waits for shadow calls, and then up to `timeout` for the service to have everything."""
        return await asyncio.to_thread(self._here.flush, timeout)

    async def close(self, timeout: float = 5.0) -> None:
        await asyncio.to_thread(self._close, timeout)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._wait_for_flags)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _in_task(self, function: Callable[[Call], Any], shadow: Exchange) -> None:
        # The request's context would lend it the user's stream and database session.
        task = asyncio.create_task(_ask_unseen(function, shadow), context=contextvars.Context())

        def cancel() -> None:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)

        def release(_: object) -> None:
            shadow.finish(asyncio.CancelledError())  # If it was cancelled before it began.
            self._here.shadows.release(shadow)

        shadow.cancel = cancel
        task.add_done_callback(release)


async def _ask(function: Callable[[Call], Any], exchange: Exchange) -> Result:
    exchange.call.model_calls.queues.own_task = asyncio.current_task()
    exchange.begin()
    try:
        with answering(exchange.call):
            returned = function(exchange.call)
            if inspect.isawaitable(returned):
                returned = await returned
    except BaseException as error:
        exchange.finish(error)
        raise
    answer = exchange.read(returned)
    if answer.stream is None:
        output = answer.fields.get("output")
        exchange.finish()
    else:
        kind = AsyncStream if isinstance(answer.stream, AsyncIterator) else Stream
        output = kind(answer.stream, exchange)
    return Result(output, exchange.call.variant, exchange.identity["id"], returned)


async def _ask_unseen(function: Callable[[Call], Any], shadow: Exchange) -> None:
    try:
        stream = (await _ask(function, shadow)).output
        if isinstance(stream, AsyncStream):
            async for _ in stream:
                await asyncio.sleep(0)  # Or a stream that never waits would starve the loop.
        elif isinstance(stream, Stream):
            await asyncio.to_thread(stream.drain)
    except (Exception, SystemExit) as error:
        warn("A shadow call failed, and is reported as an error: %s", type(error).__name__)
