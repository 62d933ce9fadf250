"""The spending cap. A request is paid for before it is sent, so a crash cannot overspend."""

import threading
import time
from collections.abc import Callable

import msgspec

from antimode.backends.store import Change, Store, transact

_PLACE = "service", "judge spending"


class Spending(msgspec.Struct):
    day: int
    usd: float = 0.0
    reached: float = -1.0
    """The cap that was reached. It then refuses all requests, or short answers would get ahead."""


class Budget:
    def __init__(
        self, store: Store, daily_usd: float, now: Callable[[], float] = time.time
    ) -> None:
        self._store, self._cap, self._now = store, daily_usd, now
        self._lock = threading.Lock()

    def today(self) -> Spending:
        return self._current(self._store.get(_PLACE[0], [_PLACE[1]])[0])

    @property
    def exhausted(self) -> bool:
        return self.today().reached >= self._cap

    def reserve(self, usd: float) -> int | None:
        """The day that was charged, or None if the cap does not allow it."""

        def charge(spending: Spending) -> int | None:
            if spending.reached >= self._cap or spending.usd + usd > self._cap:
                spending.reached = max(spending.reached, self._cap)
                return None
            spending.usd += usd
            return spending.day

        return self._update(charge)

    def refund(self, day: int, usd: float) -> None:
        def credit(spending: Spending) -> None:
            if spending.day == day:
                spending.usd = max(spending.usd - usd, 0)

        self._update(credit)

    def _current(self, stored: bytes | None) -> Spending:
        """A replica whose clock is behind charges the later day, and never starts one afresh."""
        today = Spending(int(self._now() // 86400))
        spending = msgspec.json.decode(stored, type=Spending) if stored else today
        return spending if spending.day >= today.day else today

    def _update(self, edit: Callable[[Spending], int | None]) -> int | None:
        def attempt(change: Change) -> int | None:
            (stored,) = self._store.get(_PLACE[0], [_PLACE[1]])
            result = edit(spending := self._current(stored))
            if (updated := msgspec.json.encode(spending)) != stored:
                change.expect(*_PLACE, stored)
                change.put(*_PLACE, updated)
            return result

        with self._lock:
            return transact(self._store, attempt)
