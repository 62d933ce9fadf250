"""One call of an answering function, from its start to its event."""

import asyncio
import math
import threading
import time
from collections.abc import Callable

from antimode_client.answers import Answer, Call, Fields, merged
from antimode_client.connection import warn

_LEAVING = (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt)
"""The caller has stopped waiting, and the function has not failed."""


class Exchange:
    """`request` may be added to by the answer. `identity` is the client's alone to say."""

    def __init__(
        self, call: Call, request: Fields, identity: Fields, report: Callable[[Fields], None]
    ) -> None:
        self.call, self.identity = call, identity
        self._request, self._report = request, report
        self._answer, self._started = Answer(None), time.perf_counter()
        self._open = threading.Lock()
        self.shadow: Exchange | None = None
        self.outrun_since = math.inf
        """For a shadow call: when the user's own answer ended."""
        self.cancel: Callable[[], object] = lambda: None
        self.was_frozen: Callable[[], bool] = lambda: False
        self.on_outcome: Callable[[BaseException | None], None] = lambda _: None

    @property
    def finished(self) -> bool:
        return self._open.locked()

    def begin(self) -> None:
        self._started = time.perf_counter()

    def read(self, returned: object) -> Answer:
        try:
            self._answer = Answer(returned)
        except Exception as error:
            warn("An answer cannot be read, and is reported without its text: %r", error)
        return self._answer

    def add(self, piece: object) -> None:
        try:
            self._answer.add(piece)
        except Exception as error:
            warn("A piece of an answer cannot be read, and is left out: %r", error)

    def finish(self, error: BaseException | None = None, abandoned: bool = False) -> bool:
        """Reports the event, if nothing has yet."""
        if not self._open.acquire(blocking=False):
            return False
        self.on_outcome(error)
        if self.shadow:
            self.shadow.outrun_since = time.monotonic()
        outcome = {"latency_ms": (time.perf_counter() - self._started) * 1000} | self._outcome()
        left = (abandoned and not self._answer.is_whole) or isinstance(error, _LEAVING)
        if left or self.was_frozen():
            outcome["abandoned"] = True
        elif error is not None:
            outcome["error"] = type(error).__name__
        elif outcome.get("output") is None and not {"error", "scores"} & outcome.keys():
            warn("An answer has no text to score. In a dict, put it under `output`")
        self._report(merged(self._request, outcome) | self.identity)
        return True

    def _outcome(self) -> Fields:
        calls = self.call.model_calls
        for trouble in self._answer.troubles(calls):
            warn(*trouble)
        try:
            return self._answer.with_calls(calls)
        except Exception as error:
            warn("An answer cannot be read, and is reported without its text: %r", error)
            return {}
