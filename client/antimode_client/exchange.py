"""One call of an answering function, from its start to its event."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from antimode_client.answers import Answer, Call, Fields, merged
from antimode_client.connection import warn
from antimode_client.model_calls import Pause
from antimode_client.reader import Reader

_LEAVING = (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt)
"""The caller has stopped waiting, and the function has not failed."""
_LONGEST_WAIT = 10.0
"""Seconds for which an event waits for a model call that has outlasted its function."""


class _Ending(NamedTuple):
    latency_ms: float
    error: str | None
    caller_left: bool
    closed_early: bool


class Exchange:
    """`request` may be added to by the answer. `identity` is the client's alone to say."""

    def __init__(
        self,
        call: Call,
        request: Fields,
        identity: Fields,
        report: Callable[[Fields], None],
        reader: Reader,
    ) -> None:
        self.call, self.identity = call, identity
        self._request, self._report, self._reader = request, report, reader
        self.answer, self._started = Answer(None), time.perf_counter()
        self._open = threading.Lock()
        self._ending: _Ending
        self.shadow: Exchange | None = None
        self.outrun_since = math.inf
        """For a shadow call: when the user's own answer ended."""
        self.is_excused = False
        """For a shadow call: that answer ended early, so it sets no time to keep up with."""
        self.cancel: Callable[[], object] = lambda: None
        self.was_frozen: Callable[[], bool] = lambda: False
        self.on_outcome: Callable[[BaseException | None], None] = lambda _: None

    @property
    def finished(self) -> bool:
        return self._open.locked()

    def begin(self) -> None:
        self._reader.follow(self)
        self._started = time.perf_counter()

    def read(self, returned: object) -> Answer:
        try:
            self.answer = Answer(returned)
        except Exception as error:
            warn("An answer cannot be read, and is reported without its text: %r", error)
        return self.answer

    def finish(self, error: BaseException | None = None, abandoned: bool = False) -> bool:
        """Has the event reported, if nothing has yet."""
        if not self._open.acquire(blocking=False):
            return False
        self.on_outcome(error)
        if self.shadow:
            self.shadow.is_excused = abandoned or error is not None
            self.shadow.outrun_since = time.monotonic()
        left = isinstance(error, _LEAVING) or self.was_frozen()
        latency_ms = (time.perf_counter() - self._started) * 1000
        self._ending = _Ending(
            latency_ms, None if error is None else type(error).__name__, left, abandoned
        )
        self.answer.detach()
        self.call.model_calls.note_return()
        self._reader.later(self)
        return True

    def catch_up(self, pause: Pause) -> None:
        self.call.model_calls.catch_up(pause)

    @property
    def awaits_a_model(self) -> bool:
        waited = time.perf_counter() - self._started - self._ending.latency_ms / 1000
        calls = self.call.model_calls
        is_own = not calls.queues.left_a_shared_worker
        return waited < _LONGEST_WAIT and is_own and calls.is_under_way

    def conclude(self) -> None:
        ending = self._ending
        outcome = {"latency_ms": ending.latency_ms} | self._outcome()
        if ending.caller_left or (ending.closed_early and not self.answer.is_whole):
            outcome["abandoned"] = True
        elif ending.error:
            outcome["error"] = ending.error
        elif outcome.get("output") is None and not {"error", "scores"} & outcome.keys():
            warn("An answer has no text to score. In a dict, put it under `output`")
        self._report(merged(self._request, outcome) | self.identity)

    def _outcome(self) -> Fields:
        calls = self.call.model_calls
        try:
            fields = self.answer.with_calls(calls)
        except Exception as error:
            warn("An answer cannot be read, and is reported without its text: %r", error)
            return {}
        for trouble in self.answer.troubles(calls):
            warn(*trouble)
        return fields
