"""Reads models' replies and makes events in the background, so that no request has to."""

import threading
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakMethod

from antimode_client.model_calls import Pause, no_pause

_CatchUp = Callable[[Pause], None]
_MOST_WAITING = 256
"""Of answers that have ended. Beyond it a request reads the oldest, so that memory is bounded."""
_TURN_SECONDS = 2e-4
"""Python would let this thread keep the interpreter from a request for five milliseconds."""


class Reader:
    def __init__(self) -> None:
        self._under_way: dict[int, WeakMethod[_CatchUp]] = {}
        self._ended: deque[tuple[_CatchUp, Callable[[], None]]] = deque()
        self._concluding = threading.RLock()
        self._turn_began, self._closed = 0.0, False

    def follow(self, catch_up: _CatchUp) -> None:
        """Weakly, since a stream that is dropped is reported when it is collected."""
        under_way = self._under_way
        method = WeakMethod(catch_up, lambda dead: under_way.pop(id(dead), None))
        under_way[id(method)] = method

    def later(self, catch_up: _CatchUp, conclude: Callable[[], None]) -> None:
        self._ended.append((catch_up, conclude))
        if len(self._ended) > _MOST_WAITING or self._closed:
            # Without the lock, since the collector may call this while the outbox's is held.
            self._conclude_oldest(no_pause)

    def work(self) -> None:
        """A long stream is read as it comes, so that its pieces do not pile up."""
        self.drain(self._give_way)
        for method in self._under_way.copy().values():
            if catch_up := method():
                catch_up(self._give_way)

    def drain(self, pause: Pause = no_pause) -> None:
        """Reports every answer that has ended."""
        # One more, to wait for an answer that another thread has taken.
        for _ in range(len(self._ended) + 1):
            with self._concluding:
                self._conclude_oldest(pause)

    def _conclude_oldest(self, pause: Pause) -> None:
        try:
            catch_up, conclude = self._ended.popleft()
        except IndexError:
            return
        catch_up(pause)
        conclude()

    def close(self) -> None:
        self._closed = True

    def _give_way(self) -> None:
        if time.perf_counter() - self._turn_began > _TURN_SECONDS:
            time.sleep(1e-6)
            self._turn_began = time.perf_counter()
