"""How many populations a histogram holds.

Rubric scores are full of ties, and every gap between two allowed scores looks like a valley. So
counts are first spread over the step of their scale. A valley then separates two modes only if it
is both deep and more than sampling noise.
"""

import math
from typing import Literal, NamedTuple

import diptest
import numpy as np

from antimode.stats.arrays import Floats, Ints

MIN_EVENTS = 30
MIN_MODE_SHARE = 0.01
_MAX_VALLEY_HEIGHT = 0.5  # of the lower of the two peaks
_MIN_VALLEY_Z = 3.5
_MAX_DIP_SAMPLE = 5000

# Widths are in cells. Eighteen are a tenth of a score's range, or a factor of 1.4 in an amount.
_FINEST_WINDOW = 18
_TIED_WINDOW = 36
_TIED_STEP = 4
_WIDEST_STEP = 45
_FINEST_DIP_STEP = 9  # a whole period of the pattern that hundredths leave on the grid


class Peak(NamedTuple):
    center: float
    """The mean of the population."""
    share: float


class Shape(NamedTuple):
    kind: Literal["unimodal", "bimodal", "binary", "too_few"]
    modes: list[Peak]
    """Ascending."""
    dip_p: float | None = None
    """Hartigan's dip test with ties spread, as for a sample of at most 5,000."""
    middle_mass: float | None = None
    """The share in the middle third of the range."""
    antimode: float | None = None
    """The valley above the lowest mode."""


def describe_shape(
    values: Floats, counts: Floats, design_effect: float = 1.0, *, bounded: bool = True
) -> Shape:
    """The shape of `counts` over evenly spaced `values`.

    `bounded` says that the first and last values are the ends of a scale. It is false for a span
    cut out of a longer grid, where nothing is pass or fail and there is no middle third.
    """
    total = float(counts.sum())
    if total < MIN_EVENTS:
        return Shape("too_few", [])
    if bounded and len(counts) > 1 and not counts[1:-1].any():
        ends = [Peak(float(values[i]), float(counts[i]) / total) for i in (0, -1) if counts[i]]
        return Shape("binary", ends, None, 0.0, float(values[0] + values[-1]) / 2)
    if total / design_effect < MIN_EVENTS:
        return Shape("too_few", [])

    independent = counts / design_effect
    step = _step(counts, bounded)
    valleys = _valleys(independent, step)
    starts = np.append(0, valleys + 1)
    masses, moments = np.add.reduceat(counts, starts), np.add.reduceat(counts * values, starts)
    third = (len(counts) - 1) / 3
    middle = counts[math.ceil(third) : math.floor(2 * third) + 1]
    return Shape(
        "bimodal" if len(valleys) else "unimodal",
        [Peak(float(s / m), float(m / total)) for s, m in zip(moments, masses, strict=True)],
        _dip_p(independent, step),
        float(middle.sum()) / total if bounded else None,
        float(values[valleys[0]]) if len(valleys) else None,
    )


def find_valleys(counts: Floats, design_effect: float = 1.0) -> Ints:
    """The last cell of each mode but the highest, for counts over a score's whole range."""
    return _valleys(counts / design_effect, _step(counts, bounded=True))


def _step(counts: Floats, bounded: bool) -> int:
    """The distance, in cells, between the values that the scale allows."""
    occupied = np.flatnonzero(counts)
    step = _usual_gap(counts, occupied)
    if not bounded or len(occupied) < 2 or len(counts) <= _WIDEST_STEP:
        return step
    for points in (3, 4):
        coarse = (len(counts) - 1) // (points - 1)
        if not (occupied % coarse).any():
            return coarse
    # Clipping piles scores on an end, and ratios of small counts leave their widest gap beside it.
    for end, gap in ((0, occupied[1]), (-1, len(counts) - 1 - occupied[-2])):
        if counts[end] >= 0.03 * counts.sum() and gap <= _WIDEST_STEP:
            step = max(step, int(gap), _TIED_STEP)
    return step


def _usual_gap(counts: Floats, occupied: Ints) -> int:
    """The median distance from a common value to the next that is about as common."""
    common = occupied[np.argsort(-counts[occupied], kind="stable")[:24]]
    distance = np.abs(common[:, None] - occupied)
    peers = (distance > 0) & (counts[occupied] >= counts[common, None] / 2)
    has_peer = peers.any(axis=1)
    if not has_peer.any():
        return 1
    gaps = np.where(peers, distance, _WIDEST_STEP).min(axis=1)[has_peer]
    order = np.argsort(gaps, kind="stable")
    weight = np.cumsum(counts[common][has_peer][order])
    return min(int(gaps[order][np.searchsorted(weight, weight[-1] / 2)]), _WIDEST_STEP)


def _spread(counts: Floats, width: int) -> Floats:
    return np.convolve(counts, np.full(width, 1 / width))


def _valleys(counts: Floats, step: int) -> Ints:
    finest = _FINEST_WINDOW if step < _TIED_STEP else max(step, _TIED_WINDOW)
    spread = _spread(counts, step)
    below = np.append(0.0, np.cumsum(counts)) / counts.sum()
    # A wider window finds a mode that is too thinly scattered to show in a narrow one.
    for window in (finest, 2 * finest):
        heights = (_spread(spread, window) * window).round(9)
        overhang = (step + window) // 2 - 1
        share_below = below[(np.arange(len(heights)) - overhang + 1).clip(0, len(counts))]
        if found := _split(heights, share_below):
            return np.array([at - overhang for at in found])
    return np.empty(0, dtype=np.int64)


def _split(heights: Floats, share_below: Floats, offset: int = 0) -> list[int]:
    """Cut at the clearest valley, then look again on both sides of it."""
    peak = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    # The root of a count has a variance of a quarter, whatever its size.
    z = math.sqrt(2) * (np.sqrt(peak) - np.sqrt(heights))
    smaller_side = np.minimum(share_below - share_below[0], share_below[-1] - share_below)
    z[(heights > _MAX_VALLEY_HEIGHT * peak) | (smaller_side < MIN_MODE_SHARE)] = 0
    if z.max() < _MIN_VALLEY_Z:
        return []
    floor = np.flatnonzero(z == z.max())
    at = int(floor[len(floor) // 2])
    return [
        *_split(heights[: at + 1], share_below[: at + 1], offset),
        offset + at,
        *_split(heights[at:], share_below[at:], offset + at),
    ]


def _dip_p(counts: Floats, step: int) -> float:
    cumulative = np.append(0.0, np.cumsum(_spread(counts, max(step, _FINEST_DIP_STEP))))
    size = min(round(cumulative[-1]), _MAX_DIP_SAMPLE)
    ranks = (np.arange(size) + 0.5) * (cumulative[-1] / size)
    sample = np.interp(ranks, cumulative, np.arange(len(cumulative)))
    return float(diptest.diptest(sample, sort_x=False)[1])
