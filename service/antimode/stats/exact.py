"""Exact tests on paired differences, and sharing alpha among tests that may be too small to win."""

import numpy as np
from scipy.special import bdtrc, ndtr

from antimode.stats.arrays import Floats

_LEVELS, _MOST_CONVOLVED = 32, 300


def sign_flip_p(differences: Floats) -> float:
    """The chance of a sum this high if each difference were as likely to have the other sign.

    On pass/fail pairs it is McNemar's exact test. Past a few hundred unequal differences it is the
    normal approximation.
    """
    differences = differences[differences != 0]
    sizes = np.abs(differences)
    if not len(sizes):
        return 1.0
    if np.allclose(sizes, sizes[0], rtol=1e-9, atol=0):
        return float(bdtrc((differences > 0).sum() - 1, len(sizes), 0.5))
    if len(sizes) > _MOST_CONVOLVED:
        return float(ndtr(-differences.sum() / np.sqrt(sizes @ sizes)))
    # Whole weights let the sums be counted. They do not depend on the signs, so it stays exact.
    weights = np.ceil(sizes / sizes.max() * _LEVELS - 1e-9).astype(int).clip(1)
    chances = np.zeros(weights.sum() + 1)
    chances[0] = 1
    for weight in weights.tolist():
        chances[weight:] += chances[:-weight].copy()
        chances /= 2
    return float(chances[weights[differences > 0].sum() :].sum())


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
