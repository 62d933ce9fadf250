"""Streamed answers, which pass through unchanged and are reported when they end."""

from contextlib import suppress
from typing import Any, Self

from antimode_client.exchange import Exchange
from antimode_client.model_calls import current


class _Watched:
    """A class, since a generator that is never started would never report."""

    def __init__(self, source: Any, exchange: Exchange) -> None:
        self._source, self._exchange = source, exchange

    def __del__(self) -> None:
        self._exchange.finish(abandoned=True)


class Stream(_Watched):
    def __iter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Any:
        token = current.set(self._exchange.call.model_calls)
        try:
            piece = next(self._source)
        except BaseException as error:
            self._exchange.finish(None if isinstance(error, StopIteration) else error)
            raise
        finally:
            current.reset(token)
        self._exchange.add(piece)
        return piece

    def drain(self) -> None:
        """Reads it to its end, or until it has timed out."""
        for _ in self:
            if self._exchange.finished:
                break
        self.close()

    def close(self) -> None:
        self._exchange.finish(abandoned=True)
        if close := getattr(self._source, "close", None):
            close()


class AsyncStream(_Watched):
    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def __anext__(self) -> Any:
        token = current.set(self._exchange.call.model_calls)
        try:
            piece = await anext(self._source)
        except BaseException as error:
            self._exchange.finish(None if isinstance(error, StopAsyncIteration) else error)
            raise
        finally:
            with suppress(ValueError):  # The collector may close a task in another context.
                current.reset(token)
        self._exchange.add(piece)
        return piece

    async def aclose(self) -> None:
        self._exchange.finish(abandoned=True)
        if close := getattr(self._source, "aclose", None) or getattr(self._source, "close", None):
            await close()
