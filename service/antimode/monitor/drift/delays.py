"""How long a criterion's late scores usually take, so that those on their way are not missed."""

import math

import msgspec
import numpy as np

from antimode.monitor.drift.config import DriftConfig
from antimode.stats.arrays import Floats

_EDGES = 15 * 2 ** (np.arange(28) / 2)  # seconds, up to two days


class Delays(msgspec.Struct):
    since: float
    updated: float
    counts: list[float] = []
    """Scores by the first edge that their delay is within. They fade over a `reference`."""

    def add(self, seconds: Floats, now: float, config: DriftConfig) -> None:
        new = np.bincount(_EDGES[:-1].searchsorted(seconds), minlength=len(_EDGES))
        self.counts, self.updated = (self._faded(now, config) + new).tolist(), now

    def usual(self, window_events: int, now: float, config: DriftConfig) -> float:
        """The seconds after which too few scores are still to come to matter."""
        later = self._faded(now, config)[::-1].cumsum()[::-1]
        events = window_events * min(now - self.since, config.reference) / config.window
        matter = np.flatnonzero(later > config.min_share / 2 * max(later[0], events))
        return math.ceil(_EDGES[matter[-1]] / config.tick) * config.tick if len(matter) else 0.0

    def _faded(self, now: float, config: DriftConfig) -> Floats:
        counts: Floats = np.array(self.counts or [0.0] * len(_EDGES))
        return counts * math.exp(min(self.updated - now, 0) / config.reference)
