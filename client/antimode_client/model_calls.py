"""The calls to models that one answer took, as an event's tool calls, tokens and cost.

`antimode run` links to this file, so it imports only the standard library and `replies`.
"""

import sys
import time
from collections import Counter
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any, Protocol, Self

from .replies import Reply, items, read_call

Fields = dict[str, Any]
Pause = Callable[[], None]
"""Called between pieces, so that a reader in the background can give way to requests."""
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
_SPENDING = (*_TOKENS, "cost_usd", "model_calls")


def no_pause() -> None:
    pass


class Seen(Protocol):
    """A request that `watch` has seen."""

    unread: str | None
    began: float
    lineage: tuple[object, ...]
    is_awaited: bool
    is_readable: bool
    was_refused: bool

    @property
    def has_a_models_path(self) -> bool: ...
    @property
    def is_metered(self) -> bool: ...
    @property
    def replies(self) -> list[Reply]: ...
    @property
    def is_opaque(self) -> bool: ...
    @property
    def is_opaque_charge(self) -> bool: ...
    @property
    def is_under_way(self) -> bool: ...
    def catch_up(self, pause: Pause) -> None: ...


class QueueUse:
    """What an answer's threads and tasks did with queues, which are known by their ids."""

    def __init__(self) -> None:
        self.given: set[tuple[int, int]] = set()
        """Each queue and item."""
        self.taken_from: set[int] = set()
        self.own_task: object = None
        self.shared_workers: set[Callable[[], bool]] = set()
        """Of each that the answer started, and that called a model for others: whether it runs."""

    @property
    def left_a_shared_worker(self) -> bool:
        """One that ends with the answer was only using a pool, as of connections."""
        return any(is_running() for is_running in self.shared_workers.copy())


class ModelCalls:
    """Those of an answer that is part of another count for both."""

    def __init__(self, outer: "ModelCalls | None" = None) -> None:
        self._outer, self.began = outer, time.perf_counter()
        self.seen: list[Seen] = []
        self._recorded: dict[Reply, int] = {}
        """Each with the number of requests that had been seen before it."""
        self._missed: str | None = None
        self._first_late = sys.maxsize
        """The place of the first request that outlasted the function."""
        self._recorded_before_process: int | None = None
        """The number of replies that had been recorded when work last went to another process."""
        self.queues = QueueUse()
        self.is_over = False
        self.lacks_an_answer = False
        """There are signs of a model's answer that was not read. `fields` finds out."""
        self.lacks_a_process = False
        """Work went to another process, and the function has not said what was called there."""

    @property
    def unread(self) -> str | None:
        """Something that may have been a reply, and could not be read."""
        return self._missed or next((seen.unread for seen in self.seen if seen.unread), None)

    @property
    def is_open(self) -> bool:
        """A call that is made now counts for this answer, or for one that it is part of."""
        return not self.is_over or bool(self._outer and self._outer.is_open)

    @property
    def is_under_way(self) -> bool:
        return self._is_answering or any(seen.is_under_way for seen in self.seen)

    @property
    def _is_answering(self) -> bool:
        """A model is answering, or one that outlasted the function has asked for a tool."""
        if any(seen.is_under_way and not seen.is_metered for seen in self.seen):
            return True
        late = self.seen[self._first_late :]
        return any(reply.calls for seen in late[-1:] for reply in seen.replies)

    @property
    def has_returned(self) -> bool:
        return self._first_late < sys.maxsize

    def note_return(self) -> None:
        awaited = (place for place, seen in enumerate(self.seen) if seen.is_awaited)
        self._first_late = next(awaited, len(self.seen))

    def catch_up(self, pause: Pause = no_pause) -> None:
        for seen in self.seen:
            seen.catch_up(pause)

    def see(self, request: Seen) -> None:
        # A thread or a task may outlive the answer that started it.
        if not self.is_over:
            self.seen.append(request)
        if self._outer:
            self._outer.see(request)

    def has_seen(self, request: Seen) -> bool:
        return request in self.seen

    def note_other_process(self) -> None:
        if not self.is_over:
            self._recorded_before_process = len(self._recorded)
        if self._outer:
            self._outer.note_other_process()

    def _keep(self, reply: Reply) -> None:
        """A stream's reply goes on growing after this."""
        self._recorded.setdefault(reply, len(self.seen))
        if self._outer:
            self._outer._keep(reply)

    def miss(self, what: object) -> None:
        self._missed = type(what).__name__
        if self._outer:
            self._outer.miss(what)

    def record(self, given: Any) -> Any:
        reply = Reply()

        def add(piece: Any) -> bool:
            try:
                if is_known := reply.add(piece):
                    self._keep(reply)
                return is_known
            except Exception as error:
                self.miss(error)
                return False

        def end() -> None:
            if reply.is_empty:
                self.miss(given)

        if add(given):
            return given
        if metered := Reply.metered(given):
            self._keep(metered)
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
        self.is_over = True
        if self.queues.left_a_shared_worker:
            # A worker that starts on first use has made other callers' calls in this one's name.
            self.seen, self._missed = [], "a shared worker's"
        self.catch_up()
        seen = [r for sent in self.seen if not sent.is_opaque_charge for r in sent.replies]
        paid = _once(seen, [r for r in self._recorded if not (r.is_answer and r.is_empty)])
        replies = [reply for reply in paid if reply.is_answer]
        saw_calls = bool(replies or self.unread)
        opaque, is_from_elsewhere = self._count_opaque(replies), False
        if returned and not returned.repeats(replies):
            if opaque or not saw_calls:
                replies.append(returned)
                opaque -= 1
            # A message with none of these is one that the function made up.
            elif returned.usage or returned.model or returned.calls:
                replies.append(returned)
                # It answers no request that was seen, and may be the last of a whole loop.
                is_from_elsewhere = bool(returned.usage) and not self._recorded
        self.lacks_an_answer = opaque > 0 or is_from_elsewhere or self._is_answering
        charges = [reply for reply in paid if not reply.is_answer]
        recorded_charges = sum(reply in self._recorded for reply in charges)
        if sum(sent.is_opaque_charge for sent in self.seen) > recorded_charges:
            charges.append(Reply(is_answer=False))
        if self._recorded_before_process is not None and "tool_calls" not in own:
            recorded_since = [*self._recorded][self._recorded_before_process :]
            self.lacks_a_process = not any(reply in paid for reply in recorded_since)
        is_lacking = self.lacks_an_answer or self.lacks_a_process
        if is_lacking and all(reply.usage for reply in charges):
            charges.append(Reply(is_answer=False))
        found = dict(answer)
        if saw_calls or (replies and charges):
            found = {k: v for k, v in answer.items() if k not in _SPENDING}
            if replies and replies[-1].model:
                found["model"] = replies[-1].model
            if not (self.unread or "input_tokens" in own or "model_calls" in own):
                found |= _spent(replies + charges)
            found |= own
        if not (saw_calls or is_lacking):
            # A last reply without calls does not show that no earlier one had any.
            if not found.get("tool_calls") and "tool_calls" not in own:
                found.pop("tool_calls", None)
            return found
        calls = _united(items(own.get("tool_calls")), replies)
        # A call with no name leaves a rule on tools unscored, unless another call breaks it.
        is_partial = self.unread or (is_lacking and "tool_calls" not in own)
        return found | {"tool_calls": calls + [{"name": ""}] * bool(is_partial)}

    def _count_opaque(self, counted: list[Reply]) -> int:
        """Answers that only an SDK could read. A recorded reply stands for one that came before."""
        recorded_at = Counter(self._recorded.get(reply) for reply in counted)
        opaque = 0
        for place, request in enumerate(self.seen, start=1):
            opaque = max(0, opaque + request.is_opaque - recorded_at[place])
        return opaque


def _once(seen: list[Reply], recorded: list[Reply]) -> list[Reply]:
    """A call that was both seen and recorded counts once."""
    replies, unmatched = [*seen], [*seen]
    for reply in recorded:
        if twin := next((other for other in unmatched if reply.is_same_as(other)), None):
            unmatched.remove(twin)
        else:
            replies.append(reply)
    return replies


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
