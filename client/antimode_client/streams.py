"""Streamed answers, which pass through unchanged and are reported when they end."""

from collections.abc import Iterator
from itertools import chain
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

    def __del__(self) -> None:
        self._exchange.finish(abandoned=True)
        # The event must not keep the source alive, or its request to the model would stay open.
        self._answer.stream = None


def _passing(source: Iterator[Any], exchange: Exchange, rest: list[Any]) -> Iterator[Any]:
    """Takes each piece within the answer's call. After an error the source goes into `rest`."""
    call, add = exchange.call, exchange.answer.add
    if type(source) in _BUFFERED:
        for piece in source:
            add(piece)
            yield piece
    while True:
        token = _enter(call)
        try:
            piece = next(source)
        except StopIteration:
            exchange.finish()
            return
        except BaseException as error:
            exchange.finish(error)
            rest.append(source)
            raise
        finally:
            _leave(token)
        add(piece)
        yield piece


class Stream(_Watched, chain[Any]):
    """A chain around a generator, which passes a piece on more quickly than a `__next__` would."""

    def __new__(cls, source: Iterator[Any], exchange: Exchange) -> Self:
        rest: list[Any] = []  # A caller may read on after an error, such as a time-out.
        return super().__new__(cls, _passing(source, exchange, rest), chain.from_iterable(rest))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
