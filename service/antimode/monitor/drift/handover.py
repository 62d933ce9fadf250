"""Whether one variant took over another's traffic, judged from their request rates alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import pdtr

from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.history import HOUR, Counts
from antimode.stats.arrays import Floats
from antimode.stats.rates import split_evidence

_ALPHA = 1e-3
"""The chance of taking a lull in the older traffic for a loss."""
_MOST_CHANGE = 4
"""The factor by which traffic may grow or shrink as all of it is handed over."""
ALL_OF_IT, _NEARLY_ALL = 0.75, 0.9
"""The share of the older traffic that a whole handover takes: at once, and after an overlap."""
_LONGEST_LULL = 4 * HOUR
"""A variant that is absent for longer from the start of the timeline counts as new."""
MOST_COMPARED = 10
"""Of newer lines and of older ones, so that a flood of variants cannot hold up a look."""
_TICKS = 15
"""The latest periods of a timeline are this many ticks."""
_FEWEST_NEW, _FEWEST_FOR_A_RATE = 5, 10
_PROBABLY_TAKEN = 3.0
"""A log likelihood ratio. It only confirms a loss that is beyond chance, so it is modest."""


class Handover(NamedTuple):
    mismatch: float
    """The log of the factor between what one lost and what the other gained."""
    is_sure: bool
    gap: float
    """The seconds for which the older one had been silent, if that is too long for chance."""


@dataclass(frozen=True)
class Timeline:
    """Requests over the last day, in periods that shorten toward the present."""

    edges: Floats
    requests: dict[str, Floats]
    """By variant, and then by period."""
    config: DriftConfig

    @classmethod
    def read(cls, counts: Counts, now: float, config: DriftConfig) -> Self:
        edges = [now]
        for width, number in ((config.tick, _TICKS), (HOUR / 4, 8), (HOUR, 24)):
            first = math.ceil(edges[-1] / width) - 1
            edges += [(first - n) * width for n in range(number) if width >= config.tick]
        periods = [counts.requests(*span) for span in pairwise(edges[::-1])]
        variants = sorted({variant for period in periods for variant in period})
        requests = {v: np.array([period.get(v, 0.0) for period in periods]) for v in variants}
        return cls(np.array(edges[::-1]), requests, config)

    def elders(self, new: Floats, rows: Mapping[str, Floats]) -> list[str]:
        """Those whose traffic `new` could have taken over, the busiest before it came first."""
        period = int(np.argmax(new > 0))
        since = self.edges.searchsorted(self.edges[period] - self.config.window, "right") - 1
        before = {name: row[max(since, 0) : period].sum() for name, row in rows.items()}
        last = sum(row[period - 1] for row in rows.values())

        def is_elder(row: Floats) -> bool:
            # Among several that began together, one may seem newer only for a lull at its start.
            born = self.edges[np.argmax(row > 0)]
            lead = self.config.window if row[period - 1] < ALL_OF_IT * last else self.config.tick
            lead = lead if born > self.edges[0] else _LONGEST_LULL
            return bool(self.edges[period] >= born + lead)

        busiest = nlargest(MOST_COMPARED, rows, key=before.__getitem__)
        return [name for name in busiest if is_elder(rows[name])]

    def is_established(self, row: Floats) -> bool:
        return bool(row[self.edges[:-1] <= self.edges[-1] - self.config.step].any())

    def handover(self, old: Floats, new: Floats, expected: float, least: float) -> Handover | None:
        """Whether `old` lost at least that share of its rate, and `new` gained about as much.

        `expected` is the older one's rate a second, in case it was silent when the newer came.
        """
        widths, first = np.diff(self.edges), int(np.argmax(new > 0))
        usual, dispersion, gap = self._rate_before(old, first, expected)
        if not (usual := usual or expected):
            return None
        # Each span that ends now is tried, as the handover may be minutes or hours old.
        seconds, left, taken = (row[first:][::-1].cumsum() for row in (widths, old, new))
        lost = (usual - left / seconds).clip(1e-12)
        overlaps = old[self.edges[:-1] >= self.edges[first + 1] + self.config.step].any()
        # What the newcomer had before the older one had lost half as much, it did not take from it.
        beside = widths >= min(self.config.step, HOUR / 4)
        beside[first] &= overlaps  # Otherwise the older one's requests in it came first.
        own = (new / widths * beside * (old / widths >= usual - lost[:, None] / 2)).max(axis=1)
        gained = (taken / seconds - own).clip(1e-12)
        share, mismatch = lost / usual, np.abs(np.log(gained / lost))
        if expected and not gap:
            # A deploy at night may become plain only when the day's traffic goes to the newcomer.
            by_day = np.minimum(mismatch, abs(np.log(gained / expected)))
            mismatch = np.where(left, mismatch, by_day)
        # While both go on, every look is another chance to take a lull for the older one's end.
        is_whole = share >= (_NEARLY_ALL if overlaps else ALL_OF_IT)
        alpha = _ALPHA ** (1 + is_whole * overlaps)
        sure = pdtr(left / dispersion, usual * seconds / dispersion) < alpha
        # Requests that are still under way make the last minutes look like a partial loss.
        partly = (share >= least) & sure & (seconds >= min(5 * self.config.tick, self.config.step))
        fits = (is_whole | partly) & (taken >= _FEWEST_NEW)
        fits &= (gained >= own / 2) & (pdtr(taken, own * seconds) > 1 - _ALPHA)
        # Where the older one is gone altogether, a deploy may also have brought new traffic.
        fits &= mismatch <= share * math.log(_MOST_CHANGE) * (1 + (gained > lost) * (left == 0))
        # Bursts and swings also take a part of a line's traffic, so its whole day must agree.
        if (fits & ~is_whole).any() and self.evidence_of_taking(old, new) < _PROBABLY_TAKEN:
            fits &= is_whole
        return Handover(mismatch[fits].min(), bool(sure[fits].any()), gap) if fits.any() else None

    def evidence_of_taking(self, old: Floats, new: Floats) -> float:
        """The log likelihood ratio that a newcomer's requests are missing from an older line's."""
        # The older line's first period is only partly filled, and single ticks only add noise.
        first, last = int(np.argmax(old > 0)) + 1, len(old)
        starts = [n for n in range(first, last) if n < last - _TICKS or (last - n) % 5 == 0]
        if not starts:
            return 0.0
        old, new = (np.add.reduceat(row, starts) for row in (old, new))
        return split_evidence(old, new, self.edges[[*starts, last]] / HOUR)

    def _rate_before(self, old: Floats, period: int, expected: float) -> tuple[float, float, float]:
        """As `_rate_until`, but from before any gap in traffic, and then that gap's seconds."""
        last = int(np.flatnonzero(old[:period]).max(initial=0))
        rate, dispersion = self._rate_until(old, last)
        gap = float(self.edges[period] - self.edges[last + 1])
        # A line that nobody expects any more, while others went on, has ended and not paused.
        ended = not expected and any(row[last + 1 : period].any() for row in self.requests.values())
        if (ended or rate * gap <= -math.log(_ALPHA)) and old[:period].any():
            return *self._rate_until(old, period), 0.0
        return min(rate, expected or rate), dispersion, gap

    def _rate_until(self, old: Floats, period: int) -> tuple[float, float]:
        """Requests a second just before that period, and how much more than Poisson they vary."""
        # Its first period is only partly filled, and is left out where there is another.
        born = min(int(np.argmax(old > 0)) + 1, max(period - 1, 0))
        # No further back than it needs, since the rate may have been another, as at nightfall.
        for windows in (1, 2, 3, 4):
            reach = self.edges[period] - windows * self.config.window
            start = max(int(self.edges.searchsorted(reach, "right")) - 1, born)
            counts, widths = old[start:period], np.diff(self.edges)[start:period]
            if counts.sum() >= _FEWEST_FOR_A_RATE:
                break
        if not counts.any():
            return 0.0, 1.0
        rate = float(counts.sum() / widths.sum())
        spread, periods = ((counts - rate * widths) ** 2 / (rate * widths)).sum(), len(counts)
        # Of a few periods, only what is clearly beyond chance counts.
        return rate, max(float(spread) / periods - 2 * math.sqrt(2 / periods), 1.0)

    def turn(self, old: Floats, new: Floats) -> tuple[int, float]:
        """The period and the time at which `new` last came to have a quarter of their requests."""
        led = np.flatnonzero((old > 3 * new) | ((old > 0) & (new == 0)))
        after = int(led[-1]) + 1 if len(led) else 0
        after -= bool(after and new[after - 1] and not old[after:].any())
        period = after + int(np.argmax(new[after:] > 0)) if new[after:].any() else len(new) - 1
        start, end = self.edges[period : period + 2]
        # Where the older one ended within the period, its share of the period says when.
        ended = not old[period + 1 :].any() and old[period] / (old[period] + new[period] + 1e-9)
        return period, float(start + (end - start) * ended)
