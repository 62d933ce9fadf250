"""Comparing two shares by their likelihood ratio, which holds far into the tails."""

import numpy as np
from scipy.special import xlogy

from antimode.stats.arrays import Floats, Ints

Counts = float | Floats | Ints


def share(hits: Counts, total: Counts) -> Floats:
    """`hits / total`, and zero where there is nothing."""
    return np.asarray(np.divide(hits, np.maximum(total, 1e-12)))


def _log_likelihood(hits: Counts, total: Counts) -> Floats:
    """The binomial log likelihood of the counts, at their own share."""
    misses = np.maximum(np.subtract(total, hits), 0)
    return np.asarray(xlogy(hits, hits) + xlogy(misses, misses) - xlogy(total, total))


def excess_z(hits: Counts, total: Counts, other_hits: Counts, other: Counts) -> Floats:
    """How surely the first share exceeds the other, in standard deviations; zero if it does not.

    The root of the G statistic, with half an event taken off for continuity. Counts may be
    fractions, as they are after division by a design effect.
    """
    reduced = np.maximum(np.subtract(hits, 0.5), 0)
    gain = (
        _log_likelihood(reduced, total)
        + _log_likelihood(other_hits, other)
        - _log_likelihood(reduced + other_hits, np.add(total, other))
    )
    exceeds = reduced * other > np.multiply(other_hits, total)
    return np.where(exceeds, np.sqrt(2 * np.maximum(gain, 0)), 0.0)
