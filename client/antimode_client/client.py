"""The client for plain functions."""

import contextvars
import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Self

from antimode_client.answers import Call, answering
from antimode_client.base import BaseClient, Result
from antimode_client.exchange import Exchange
from antimode_client.streams import Stream


class Client(BaseClient):
    """Make one for the life of the process. Any thread may use it."""

    def run(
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
            self._wait_for_flags()
        exchange = self._plan(rollout, input, unit, default, mirror, variants, fields)
        if shadow := exchange.shadow:
            # The request's context would lend it the user's stream and database session.
            job = partial(contextvars.Context().run, _ask_unseen, function, shadow)
            self._here.shadows.in_thread(shadow, job)
        return _ask(function, exchange)

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits for shadow calls, and then up to `timeout` for the service to have everything."""
        return self._here.flush(timeout)

    def close(self, timeout: float = 5.0) -> None:
        self._close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _on_open(self) -> None:
        self._wait_for_flags()


def _ask(function: Callable[[Call], Any], exchange: Exchange) -> Result:
    exchange.begin()
    try:
        with answering(exchange.call):
            returned = function(exchange.call)
        if inspect.iscoroutine(returned) or inspect.isasyncgen(returned):
            raise TypeError("an async function needs AsyncClient")
    except BaseException as error:
        exchange.finish(error)
        raise
    answer = exchange.read(returned)
    if answer.stream is None:
        output = answer.fields.get("output")
        exchange.finish()
    else:
        output = Stream(answer.stream, exchange)
    return Result(output, exchange.call.variant, exchange.identity["id"], returned)


def _ask_unseen(function: Callable[[Call], Any], shadow: Exchange) -> None:
    if isinstance(stream := _ask(function, shadow).output, Stream):
        stream.drain()
