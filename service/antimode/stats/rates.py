"""Whether one arm has a rare event more often than the other, valid however often it is read.

If the rates are equal, each event falls to an arm by its share of the traffic at that time. The
likelihood ratio against that is an e-value, here averaged over several ratios of the rates.
"""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from antimode.stats.arrays import Floats
from antimode.stats.betting import log_total

_RATIOS = np.array([1.5, 2.5, 5, 15, 100])
_HALF_LIFE = 500
"""In units: how soon the shares of traffic follow a change of weight."""
_UNITS_REMEMBERED = 2000


class RateRatio(msgspec.Struct):
    traffic: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    log_ratios: Floats = msgspec.field(default_factory=lambda: np.zeros(len(_RATIOS)))
    counted: list[set[int]] = msgspec.field(default_factory=lambda: [set(), set()])
    """By arm. A unit counts once, since its events tend to go the same way."""

    def add(self, units: Floats, affected: Sequence[Collection[int]]) -> None:
        """By arm: how many more units were served, and those of them that had the event."""
        self.traffic = self.traffic * 0.5 ** (units.sum() / _HALF_LIFE) + units
        if any(affected):
            first, second = (len(set(a) - c) for a, c in zip(affected, self.counted, strict=True))
            share = (self.traffic[1] + 0.5) / (self.traffic.sum() + 1)
            chance = np.log1p(share * (_RATIOS - 1))
            self.log_ratios += second * np.log(_RATIOS) - (first + second) * chance
            for counted, new in zip(self.counted, affected, strict=True):
                if len(counted) > _UNITS_REMEMBERED:
                    counted.clear()
                counted.update(new)

    @property
    def log_e_value(self) -> float:
        """For the claim that the second arm's rate is the higher."""
        return float(log_total(self.log_ratios - np.log(len(_RATIOS))))
