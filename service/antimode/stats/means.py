"""Testing a mean against a fixed value, with no assumption about the shape of the values."""

import math

import numpy as np

from antimode.stats.arrays import Floats

_STAKES = np.concatenate([np.geomspace(1e-5, 0.5, 60), 1 - np.geomspace(0.4, 1e-4, 15)])
"""Shares of the largest stake that cannot lose everything."""


def mean_z(values: Floats, counts: Floats, limit: float, least: float) -> float:
    """How surely the mean of counted values is over `limit`, in standard deviations.

    `least` is the lowest value that there could be. This is the root of the empirical likelihood
    ratio (Owen 1988), which for values of 0 and 1 is the binomial one.
    """
    values, counts = values[counts > 0], counts[counts > 0]
    gains = (np.maximum(values, least) - limit) / max(limit - least, 1e-12)
    return math.sqrt(2 * max(float((np.log1p(np.outer(_STAKES, gains)) @ counts).max()), 0.0))
