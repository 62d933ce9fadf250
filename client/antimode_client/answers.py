"""What an answering function is given, and how what it returns becomes an event's fields.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import contextvars
import dataclasses
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from .model_calls import ModelCalls
from .replies import Reply, get, is_opaque
from .structured import Partials, plain

Fields = dict[str, Any]
_Reply = TypeVar("_Reply")
_RECORD_OR_WAIT = "`call.record`. Queue work that the answer does not wait for after `run`"
_SCALARS = (str, int, float, type(None))
_EVENT_FIELDS = (
    *("output", "error", "abandoned", "scores", "escalated", "tool_calls", "context", "reference"),
    *("attributes", "latency_ms", "model", "model_calls", "cost_usd"),
    *("input_tokens", "output_tokens", "cached_tokens"),
)
"""A dict in a stream that has one of these does not begin a structured answer."""


@dataclasses.dataclass(frozen=True)
class Call:
    variant: str
    input: Any = None
    shadow: bool = False
    """Nobody will see this answer, so it must have no side effects."""
    unit: str | None = None
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What else is known of the request, such as `context` and `attributes`."""
    config: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The payload of this variant, such as its prompt and model."""
    model_calls: ModelCalls = dataclasses.field(
        default_factory=ModelCalls, repr=False, compare=False
    )
    is_lent: bool = dataclasses.field(default=False, repr=False, compare=False)
    """It has been carried into a thread or a worker, which may go on to serve other requests."""

    @property
    def casts_shadow(self) -> bool:
        """Whether what is run within it now is unseen too."""
        return self.shadow and not (self.is_lent and self.model_calls.is_over)

    def record(self, reply: _Reply) -> _Reply:
        """Counts a model's reply, or its stream, that the client cannot see for itself."""
        passed_on: _Reply = self.model_calls.record(reply)
        return passed_on


current: contextvars.ContextVar[Call | None] = vars(contextvars).setdefault(
    "_antimode_call", contextvars.ContextVar("antimode_call", default=None)
)
"""One for the process, which under `antimode run` may hold two copies of this module."""


@contextmanager
def answering(call: Call | None) -> Iterator[None]:
    """The model calls that are made within it are this call's."""
    token = current.set(call)
    try:
        yield
    finally:
        with suppress(ValueError):  # The collector may close a task in another context.
            current.reset(token)


class Answer:
    """Built up from text, a dict of event fields, a model's reply, or a stream of these."""

    def __init__(self, returned: Any) -> None:
        self._given: Fields = {}
        self._read: Fields = {}
        self._reply: Reply | None = None
        self._from_model = False
        self._unread: str | None = None
        self._fault: str | None = None
        self._partials = Partials()
        self._beside: Fields = {}
        """From dicts in the stream, which are event fields unless they grow into the answer."""
        self.stream: Any = None
        """If the answer is streamed. Give each of its pieces to `add`."""
        if isinstance(returned, str) or returned is None:
            self._read["output"] = returned
            return
        if isinstance(returned, Mapping) and not self._add_reply(returned):
            self._given = dict(returned)
            returned = self._given.pop("output", None)
        if self._from_model:
            return
        if isinstance(returned, Iterator | AsyncIterator):
            self.stream = returned
        elif isinstance(returned, str) or not self._add_reply(returned):
            if is_opaque(returned) and get(returned, "type") == "tool":
                # LangGraph ends on the message of a tool that returns directly.
                self._read["output"] = get(returned, "content")
            elif is_opaque(returned):
                self._unread = type(returned).__name__
            else:
                self._read["output"] = returned

    def add(self, piece: Any) -> None:
        """Reads it at once, since its function or its caller may change it afterwards."""
        try:
            if reply := self._reply:
                text = piece if type(piece) is str else reply.only_text(piece)
                if type(text) is str:
                    reply.texts.append(text)
                    return
            self._add_piece(piece)
        except Exception as error:
            self._fault = type(error).__name__

    def detach(self) -> None:
        """From the function's own values, which it may change once it has answered."""
        self._given, self._read = snapshot(self._given), snapshot(self._read)
        self._beside = snapshot(self._beside)
        if self._reply and self.stream is None:
            self._reply.calls = [*map(snapshot, self._reply.calls)]

    def _add_piece(self, piece: Any) -> None:
        if isinstance(piece, str):
            self._reply = self._reply or Reply()
            self._reply.texts.append(piece)
        elif isinstance(piece, bytes):
            self._add_piece(piece.decode(errors="replace"))
        elif piece is None or self._add_reply(piece):
            return
        elif isinstance(piece, Mapping) and self._holds_fields(piece):
            self._given |= _without_output(piece)
            self._add_piece(piece.get("output"))
        else:
            if isinstance(piece, Mapping):
                self._beside |= _without_output(piece)
            else:
                self._unread = self._unread or type(piece).__name__
            if self._reply is None:
                self._partials.add(piece)

    def _holds_fields(self, piece: Mapping[str, Any]) -> bool:
        if not isinstance(piece.get("output", ""), str):
            return True
        has_a_field = not piece.keys().isdisjoint(_EVENT_FIELDS)
        return has_a_field and not (self._is_structured and self._partials.is_continued_by(piece))

    @property
    def _is_structured(self) -> bool:
        return self._reply is None and self._partials.answer is not None

    @property
    def fields(self) -> Fields:
        if self._is_structured:
            return {"output": self._partials.answer} | self._given
        given = self._beside | self._given
        if self._reply is None:
            return self._read | given
        if not self._from_model:
            return {"output": "".join(self._reply.texts)} | given
        fields = self._reply.fields
        if "input_tokens" in self._given or "model_calls" in self._given:
            # The function's own counts may cover more calls than this reply's bill does.
            fields.pop("cost_usd", None)
            fields.pop("model_calls", None)
        return fields | given

    def with_calls(self, calls: ModelCalls) -> Fields:
        """Its fields, and what all of the model calls behind it did and cost."""
        return calls.fields(self.fields, self._reply if self._from_model else None, self._given)

    def troubles(self, calls: ModelCalls) -> Iterator[tuple[str, str]]:
        """Each warning to give, as a message and the type that could not be read."""
        # The SDKs' stream helpers repeat each chunk in events of their own.
        if self._unread and not (self._reply or self._is_structured):
            yield (
                "The answer is a %s, which cannot be read or scored: return its text",
                self._unread,
            )
        if self._fault:
            yield "A piece of an answer cannot be read (%s), and is left out", self._fault
        if calls.lacks_an_answer:
            yield "A model's reply was not seen, so pass it through %s", _RECORD_OR_WAIT
        elif calls.lacks_a_process:
            yield (
                "Another process did part of an answer, so tools and cost are unknown: pass its "
                "models' replies through `call.record`, or if it has none return %s",
                '`{"output": ..., "tool_calls": []}`',
            )
        if calls.unread:
            yield "A model's reply cannot be read (%s), so tools and cost are unknown", calls.unread

    @property
    def is_whole(self) -> bool:
        """Its model has ended it, even if its stream has not been read to the end."""
        return bool(self._reply and self._reply.ended and any(self._reply.texts))

    def _add_reply(self, piece: Any) -> bool:
        reply = self._reply or Reply()
        if not reply.add(piece):
            return False
        self._reply, self._from_model = reply, True
        return True


def _without_output(piece: Mapping[str, Any]) -> Fields:
    return {name: value for name, value in piece.items() if name != "output"}


def merged(request: Fields, outcome: Fields) -> Fields:
    event = request | outcome
    for group in ("attributes", "scores"):
        if isinstance(request.get(group), dict) and isinstance(outcome.get(group), dict):
            event[group] = request[group] | outcome[group]
    return event


def snapshot(fields: Fields) -> Fields:
    """As they are now. A value that cannot be written as JSON becomes None."""
    copied = dict.fromkeys(fields)
    for name, value in fields.items():
        with suppress(Exception):
            copied[name] = value if isinstance(value, _SCALARS) else json.loads(to_json(value))
    return copied


to_json = json.JSONEncoder(separators=(",", ":"), default=plain, skipkeys=True).encode
