"""Streamed answers, which pass through unchanged and are reported when they end."""

from typing import Any, Self

from antimode_client.answers import current
from antimode_client.exchange import Exchange

# Not `answering`, which would take most of the time that a piece costs.
_enter, _leave = current.set, current.reset
_BUFFERED: tuple[type, ...] = type(iter([])), type(iter(()))
"""Taking a piece from one of these runs no code that could call a model."""


class _Watched:
    """A class, since a generator that is never started would never report."""

    def __init__(self, source: Any, exchange: Exchange) -> None:
        self._source, self._exchange = source, exchange
        self._call, self._answer = exchange.call, exchange.answer
        self._is_buffered = type(source) in _BUFFERED

    def __del__(self) -> None:
        self._exchange.finish(abandoned=True)
        # The event must not keep the source alive, or its request to the model would stay open.
        self._answer.stream = None


class Stream(_Watched):
    def __iter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Any:
        token = None if self._is_buffered else _enter(self._call)
        try:
            piece = next(self._source)
        except BaseException as error:
            self._exchange.finish(None if isinstance(error, StopIteration) else error)
            raise
        finally:
            if token is not None:
                _leave(token)
        self._answer.add(piece)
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
        token = _enter(self._call)
        try:
            piece = await anext(self._source)
        except BaseException as error:
            self._exchange.finish(None if isinstance(error, StopAsyncIteration) else error)
            # The collector closes a task from another context, where the token is void.
            if not isinstance(error, GeneratorExit):
                _leave(token)
            raise
        _leave(token)
        self._answer.add(piece)
        return piece

    async def aclose(self) -> None:
        self._exchange.finish(abandoned=True)
        if close := getattr(self._source, "aclose", None) or getattr(self._source, "close", None):
            await close()
