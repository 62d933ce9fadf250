"""The spending cap. A request is paid for before it is sent, so a crash cannot overspend."""

import threading
from collections.abc import Callable

from antimode.backends.store import Store
from antimode.judging.tables import SPENDING, Spending


class Budget:
    def __init__(self, store: Store, daily_usd: float) -> None:
        self._store, self._cap = store, daily_usd
        self._lock = threading.Lock()

    def today(self) -> Spending:
        return self._current(SPENDING.read(self._store))

    @property
    def exhausted(self) -> bool:
        return self.today().reached >= self._cap

    def reserve(self, usd: float, final: bool = True) -> int | None:
        """The day that was charged, or None. A refusal that is `final` holds for all that day."""

        def charge(spending: Spending) -> int | None:
            if spending.reached >= self._cap or spending.usd + usd > self._cap:
                spending.reached = max(spending.reached, self._cap if final else -1.0)
                return None
            spending.usd += usd
            return spending.day

        return self._update(charge)

    def refund(self, day: int, usd: float) -> None:
        def credit(spending: Spending) -> None:
            if spending.day == day:
                spending.usd = max(spending.usd - usd, 0)

        self._update(credit)

    def _current(self, spending: Spending) -> Spending:
        """A replica whose clock is behind charges the later day, and never starts one afresh."""
        if (today := int(self._store.now() // 86400)) > spending.day:
            spending.day, spending.usd, spending.reached = today, 0.0, -1.0
        return spending

    def _update(self, edit: Callable[[Spending], int | None]) -> int | None:
        with self._lock:
            return SPENDING.update(self._store, lambda spending, _: edit(self._current(spending)))
