"""The calls to models that one answer took, as an event's tool calls, tokens and cost.

`antimode run` links to this file, so it imports only the standard library and `replies`.
"""

import contextvars
from collections import Counter
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

from .replies import Reply, items, read_call

Fields = dict[str, Any]
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
_SPENDING = (*_TOKENS, "cost_usd", "model_calls")

current: "contextvars.ContextVar[ModelCalls | None]" = vars(contextvars).setdefault(
    "_antimode_calls", contextvars.ContextVar("antimode_calls", default=None)
)
"""One for the process, which under `antimode run` may hold two copies of this module."""


class ModelCalls:
    """Those of an answer that is part of another count for both."""

    def __init__(self, shadow: bool = False, outer: "ModelCalls | None" = None) -> None:
        self.shadow, self._outer = shadow, outer
        self._seen: list[Reply] = []
        self._recorded: list[Reply] = []
        self._charges: list[Reply] = []
        self._recorded_charges: list[Reply] = []
        self.unread: str | None = None
        """Something that may have been a reply, and could not be read."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The replies that come within it are these."""
        token = current.set(self)
        try:
            yield
        finally:
            with suppress(ValueError):  # The collector may close a task in another context.
                current.reset(token)

    def see(self, reply: Reply, recorded: bool = False) -> None:
        """A stream's reply goes on growing after this."""
        (self._recorded if recorded else self._seen).append(reply)
        if self._outer:
            self._outer.see(reply, recorded)

    def charge(self, reply: Reply, recorded: bool = False) -> None:
        """A call that adds to the cost, and shows nothing of the answer or its tools."""
        (self._recorded_charges if recorded else self._charges).append(reply)
        if self._outer:
            self._outer.charge(reply, recorded)

    def miss(self, what: object) -> None:
        self.unread = type(what).__name__
        if self._outer:
            self._outer.miss(what)

    def record(self, given: Any) -> Any:
        reply = Reply()

        def add(piece: Any) -> bool:
            try:
                return reply.add(piece)
            except Exception as error:
                self.miss(error)
                return False

        def end() -> None:
            if reply.is_empty:
                self.miss(given)

        is_reply = add(given)
        if not is_reply and (metered := Reply.metered(given)):
            self.charge(metered, recorded=True)
            return given
        self.see(reply, recorded=True)
        if is_reply:
            return given
        # An SDK's models are iterable too, over their fields.
        is_whole = isinstance(given, str | Mapping) or hasattr(given, "model_dump")
        if not is_whole and isinstance(given, Iterable | AsyncIterable):
            if not isinstance(given, list | tuple):
                return Tee.of(given, add, end)
            for piece in given:
                add(piece)
        end()
        return given

    def fields(self, answer: Fields, returned: Reply | None, own: Fields) -> Fields:
        """The `answer`'s fields, completed. `own` are those that its function spelt out."""
        recorded = [reply for reply in self._recorded if not reply.is_empty]
        replies = _once(self._seen, recorded, Reply.is_same_as)
        saw_calls = bool(replies or self.unread)
        if returned and not any(map(returned.is_same_as, replies)):
            replies.append(returned)
        charges = _once(self._charges, self._recorded_charges, _cost_the_same)
        found = dict(answer)
        if saw_calls or (replies and charges):
            found = {k: v for k, v in answer.items() if k not in _SPENDING}
            if replies and replies[-1].model:
                found["model"] = replies[-1].model
            if not (self.unread or "input_tokens" in own or "model_calls" in own):
                found |= _spent(replies + charges)
            found |= own
        if not saw_calls:
            # A last reply without calls does not show that no earlier one had any.
            if not found.get("tool_calls") and "tool_calls" not in own:
                found.pop("tool_calls", None)
            return found
        calls = _united(items(own.get("tool_calls")), replies)
        # A call with no name leaves a rule on tools unscored, unless another call breaks it.
        return found | {"tool_calls": calls + [{"name": ""}] * bool(self.unread)}


def _once(
    seen: list[Reply], recorded: list[Reply], is_same: Callable[[Reply, Reply], bool]
) -> list[Reply]:
    """A call that was both seen and recorded counts once."""
    replies, unmatched = [*seen], [*seen]
    for reply in [*recorded]:
        if twin := next((other for other in unmatched if is_same(reply, other)), None):
            unmatched.remove(twin)
        else:
            replies.append(reply)
    return replies


def _cost_the_same(one: Reply, other: Reply) -> bool:
    return (one.model, one.usage.tokens) == (other.model, other.usage.tokens)


def _united(own: list[Any], replies: list[Reply]) -> list[Any]:
    calls, listed = [*own], Counter(read_call(call)["name"] for call in own)
    for reply in replies:
        for call in reply.calls:
            listed[call["name"]] -= 1
            if listed[call["name"]] < 0:
                calls.append(call)
    return calls


def _spent(replies: list[Reply]) -> Fields:
    """A total is given only where every call has its part of it."""
    if len(replies) == 1:
        return replies[0].usage.fields(replies[0].model)
    calls: list[Fields] = [
        {"model": reply.model, **reply.usage.tokens, "cost_usd": reply.usage.bill}
        for reply in replies
    ]
    totals = {name: [call.get(name) for call in calls] for name in (*_TOKENS, "cost_usd")}
    known = {name: sum(filter(None, parts)) for name, parts in totals.items() if None not in parts}
    return known | {"model_calls": calls}


class Tee:
    """Stands in for a stream, and shows `add` each piece that is read from it."""

    def __init__(self, source: Any, add: Callable[[Any], object], end: Callable[[], None]) -> None:
        self._source, self._add, self._end = source, add, end
        self._pieces: Any = None

    @staticmethod
    def of(source: Any, add: Callable[[Any], object], end: Callable[[], None]) -> "Tee":
        return (_AsyncTee if isinstance(source, AsyncIterable) else _SyncTee)(source, add, end)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


class _SyncTee(Tee):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._pieces is None:
            self._pieces = iter(self._source)
        try:
            piece = next(self._pieces)
        except StopIteration:
            self._end()
            raise
        self._add(piece)
        return piece

    def __enter__(self) -> Self:
        self._source.__enter__()
        return self

    def __exit__(self, *error: object) -> Any:
        return self._source.__exit__(*error)


class _AsyncTee(Tee):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._pieces is None:
            self._pieces = aiter(self._source)
        try:
            piece = await anext(self._pieces)
        except StopAsyncIteration:
            self._end()
            raise
        self._add(piece)
        return piece

    async def __aenter__(self) -> Self:
        await self._source.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> Any:
        return await self._source.__aexit__(*error)
