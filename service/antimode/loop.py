"""A thread that repeats one piece of work and outlives its failures."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from antimode.errors import UnavailableError

logger = logging.getLogger(__name__)


class Loop:
    """Runs `work` again at once while it returns True, else when woken or after the pause."""

    def __init__(
        self,
        name: str,
        work: Callable[[], bool | None],
        pause: float,
        interrupt: Callable[[], None] = lambda: None,
    ) -> None:
        """`interrupt` cuts short a run that a stop would otherwise wait for."""
        self._interrupt = interrupt
        self.name = name
        self.trouble: str | None = None
        """Why the last run failed. None once one succeeds."""
        self.work, self._pause = work, pause
        self.resting = False
        """While set, it runs once each time that it is woken, and not otherwise."""
        self._began: float | None = None
        self._finished = threading.Event()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def died(self) -> bool:
        return self._thread.ident is not None and not self.alive and not self._stopping.is_set()

    @property
    def busy_seconds(self) -> float:
        """How long the present run has taken."""
        began = self._began
        return 0.0 if began is None else time.monotonic() - began

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def step(self, seconds: float) -> None:
        """Wake it, and wait up to so long for a run to end."""
        self._finished.clear()
        self.wake()
        self._finished.wait(seconds)

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self.wake()

    def stop(self) -> None:
        self.ask_to_stop()
        while self.alive:
            # Again and again, since the run may only now be starting what hangs.
            self._interrupt()
            self._thread.join(0.2)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._began = time.monotonic()
            try:
                more, self.trouble = self.work(), None
            except BaseException as error:
                expected = isinstance(error, UnavailableError)
                trouble = str(error) if expected else type(error).__name__
                if trouble != self.trouble:
                    logger.warning("%s is held up: %s", self.name, trouble, exc_info=not expected)
                more, self.trouble = False, trouble
            self._began = None
            self._finished.set()
            if self.resting or not more:
                self._woken.wait(None if self.resting else self._pause)
                self._woken.clear()


def stop_all(loops: Sequence[Loop]) -> None:
    """All are asked first, so that none starts new work while another is waited for."""
    for loop in loops:
        loop.ask_to_stop()
    for loop in loops:
        loop.stop()
