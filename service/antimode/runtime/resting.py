"""Quiet applications take turns at their routine work, and so cost little more than one does."""

import math
import threading
import time
from collections.abc import Callable, Sequence

from antimode.loop import Loop
from antimode.state.watermark import Watermark

_QUIET_SECONDS = 5.0
"""An application may rest once nothing has come in for this long."""
_TURN_SECONDS = 0.5
"""In a turn, each loop is waited for this long at most."""


class Rest:
    """While an application rests, its loops run only when it is given a turn."""

    def __init__(
        self, loops: Sequence[Loop], has_work: Callable[[], bool], on_waking: Callable[[], None]
    ) -> None:
        self._loops, self._has_work, self._on_waking = loops, has_work, on_waking
        self.is_resting = False
        self._last_active, self._lock = -math.inf, threading.Lock()

    def wake(self) -> None:
        """Something has come in. Call it once that is stored."""
        with self._lock:
            self._last_active = time.monotonic()
            if self.is_resting:
                self._on_waking()
                self._set(False)

    def begin_if_quiet(self) -> None:
        last_active = self._last_active
        if self.is_resting or time.monotonic() - last_active < _QUIET_SECONDS:
            return
        has_work = self._has_work()
        with self._lock:
            if has_work:
                self._last_active = time.monotonic()
            elif self._last_active == last_active:
                self._set(True)

    def take_turn(self) -> None:
        """The worker's loop comes early, so that the others find the log read."""
        for loop in self._loops:
            self._on_waking()
            loop.step(_TURN_SECONDS)
        if self._has_work():
            self.wake()

    def lag(self, watermark: Watermark) -> float:
        """The watermark stands still between turns, but a resting application has no backlog."""
        return 0.0 if self.is_resting else watermark.lag

    def _set(self, resting: bool) -> None:
        self.is_resting = resting
        for loop in self._loops:
            loop.resting = resting
            if not resting:
                loop.wake()
