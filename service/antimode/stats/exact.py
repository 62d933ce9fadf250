"""Exact tests on paired differences, and sharing alpha among tests that may be too small to win."""

import numpy as np
from scipy.special import bdtrc, ndtr

from antimode.stats.arrays import Floats

MOST_FLIPPED = 300
"""Past this many differences that are not zero, the normal approximation will do."""
_LEVELS = 32


def sign_flip_p(differences: Floats) -> float:
    """The chance of a sum this high if each difference were as likely to have the other sign.

    On pass/fail pairs it is McNemar's exact test.
    """
    differences = differences[differences != 0]
    sizes = np.abs(differences)
    if not len(sizes):
        return 1.0
    if np.allclose(sizes, sizes[0], rtol=1e-9, atol=0):
        return float(bdtrc((differences > 0).sum() - 1, len(sizes), 0.5))
    # Whole weights let the sums be counted. They do not depend on the signs, so it stays exact.
    weights = np.ceil(sizes / sizes.max() * _LEVELS - 1e-9).astype(int).clip(1)
    chances = np.zeros(weights.sum() + 1)
    chances[0] = 1
    for weight in weights.tolist():
        chances[weight:] += chances[:-weight].copy()
        chances /= 2
    return float(chances[weights[differences > 0].sum() :].sum())


def many_flips_p(total: Floats, squares: Floats, count: Floats) -> Floats:
    """`sign_flip_p` from the sum and the sum of squares, with a correction for continuity."""
    spread = np.sqrt(np.maximum(squares, 1e-300))
    return ndtr(1 / np.sqrt(np.maximum(count, 1)) - total / spread)


def shares_of_alpha(alpha: float, weights: Floats, least_p: Floats) -> Floats:
    """Alpha by weight, with none spent on a test whose least p-value is over its share.

    This is Tarone's method ("A modified Bonferroni method for discrete data", 1990).
    """
    order = np.argsort(least_p / np.maximum(weights, 1e-300), kind="stable")
    order = order[weights[order] > 0]
    totals = np.cumsum(weights[order])
    able = int((least_p[order] <= alpha * weights[order] / totals).sum())
    shares = np.zeros(len(weights))
    if able:
        shares[order[:able]] = alpha * weights[order[:able]] / totals[able - 1]
    return shares
