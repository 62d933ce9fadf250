"""Reads models' replies and makes events in the background, so that no request has to."""

import threading
import time
from collections import deque
from typing import Protocol
from weakref import ref

from antimode_client.model_calls import Pause, no_pause

_MOST_WAITING = 256
"""Of answers that have ended. Beyond it a request reads the oldest, so that memory is bounded."""
_TURN_SECONDS = 2e-4
"""Python would let this thread keep the interpreter from a request for five milliseconds."""


class Followed(Protocol):
    @property
    def awaits_a_model(self) -> bool: ...
    def catch_up(self, pause: Pause) -> None: ...
    def finish(self, *, abandoned: bool) -> bool: ...
    def conclude(self) -> None: ...


class Reader:
    def __init__(self) -> None:
        self._under_way: dict[int, ref[Followed]] = {}
        self._ended: deque[Followed] = deque()
        self._concluding = threading.RLock()
        self._turn_began, self._closed = 0.0, False

    def follow(self, answer: Followed) -> None:
        """Weakly, since a stream that is dropped is reported when it is collected."""
        under_way = self._under_way
        weak = ref(answer, lambda dead: under_way.pop(id(dead), None))
        under_way[id(weak)] = weak

    def later(self, answer: Followed) -> None:
        self._ended.append(answer)
        if len(self._ended) > _MOST_WAITING or self._closed:
            # Without the lock, since the collector may call this while the outbox's is held.
            self._conclude_oldest(no_pause)

    def work(self) -> None:
        """A long stream is read as it comes, so that its pieces do not pile up."""
        self.drain(self._give_way)
        for answer in self._followed():
            answer.catch_up(self._give_way)

    def drain(self, pause: Pause = no_pause, may_wait: bool = True) -> None:
        """Reports every answer that has ended, but with `may_wait` none that awaits a model."""
        # One more, to wait for an answer that another thread has taken.
        for _ in range(len(self._ended) + 1):
            with self._concluding:
                self._conclude_oldest(pause, may_wait)

    def drain_within(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.drain()
        while self._ended and time.monotonic() < end:
            time.sleep(0.01)
            self.drain()
        self.drain(may_wait=False)

    def close(self) -> None:
        """What has been read of an open stream may break a gate."""
        self._closed = True
        for answer in self._followed():
            answer.finish(abandoned=True)

    def _followed(self) -> list[Followed]:
        return [answer for weak in self._under_way.copy().values() if (answer := weak())]

    def _conclude_oldest(self, pause: Pause, may_wait: bool = False) -> None:
        try:
            answer = self._ended.popleft()
        except IndexError:
            return
        answer.catch_up(pause)
        if may_wait and answer.awaits_a_model:
            self._ended.append(answer)
        else:
            answer.conclude()

    def _give_way(self) -> None:
        if time.perf_counter() - self._turn_began > _TURN_SECONDS:
            time.sleep(1e-6)
            self._turn_began = time.perf_counter()
