"""The rolling counts as the monitor reads them."""

from collections.abc import Callable, Mapping

from antimode.events.slices import ALL
from antimode.monitor.distribution import UNSCORED_SHARE
from antimode.monitor.drift.detector import Distributions, with_unscored_shares
from antimode.monitor.drift.history import HOUR
from antimode.rubric.batch import SHADOW
from antimode.state.counts.windows import Windows


class RecordedCounts:
    """Without the answers that nobody saw."""

    def __init__(
        self, windows: Windows, waits: Mapping[str, float], pause: Callable[[], None]
    ) -> None:
        """A metric in `waits` is read that much earlier, or its newest events would lack scores."""
        self._windows, self._waits, self._pause = windows, waits, pause
        self.retention, self.clock, self._settled = windows.retention, 0.0, 0.0
        self._requests: dict[tuple[float, float], dict[str, int]] = {}

    def advance(self, clock: float, settled: float) -> None:
        """Few events are expected from before `settled`, so those are read again once an hour."""
        if settled // HOUR != self._settled // HOUR:
            self._requests = {}
        self.clock, self._settled = clock, settled

    def read(
        self, start: float, end: float, metric: str | None, lines: Mapping[str, str]
    ) -> Distributions:
        self._pause()
        # An unscored share is made from its criterion and the errors together.
        stored = None if metric is None or metric.endswith(UNSCORED_SHARE) else metric
        found = {}
        for wait in {self._waits.get(metric, 0.0)} if metric else {0.0, *self._waits.values()}:
            seen = self._windows.read(
                start - wait, end - wait, self.clock, None, None, stored, lines
            )
            for series, counts in (seen if stored else with_unscored_shares(seen)).items():
                is_due = (
                    metric in (None, series.metric) and self._waits.get(series.metric, 0) == wait
                )
                if is_due and not series.variant.endswith(SHADOW):
                    found[series] = counts
        return found

    def requests(self, start: float, end: float) -> Mapping[str, int]:
        if (found := self._requests.get((start, end))) is None:
            self._pause()
            seen = self._windows.read(start, end, self.clock, slice=ALL, metric="errors")
            found = {s.variant: d.n for s, d in seen.items() if not s.variant.endswith(SHADOW)}
            if end <= self._settled:
                self._requests[start, end] = found
        return found
