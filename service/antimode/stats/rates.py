"""Whether one stream of events was split off from another, or came on top of it."""

from itertools import product

import numpy as np
from scipy.special import logsumexp

from antimode.stats.arrays import Floats

_BURSTS = 1, 2, 6, 20, 100, 1000
"""How much more than Poisson counts may vary from one period to the next."""
_WANDER = 0, 0.01, 0.03, 0.1, 0.3
"""How far a rate may drift in an hour, as a share of its mean."""
_CYCLE = 0, 0.2, 2
"""The sharpness of a daily cycle: none, one smooth wave, or a shape that turns within hours."""
_MODELS = np.array([*product(_BURSTS, _WANDER, _CYCLE)]).T[:, :, None, None]


def split_evidence(old: Floats, new: Floats, hours: Floats) -> float:
    """The log likelihood ratio of "`new` was taken from `old`" against "it was not".

    Both are counts between the edges in `hours`. Demand is taken to be a Gaussian process, of which
    `old` is either the whole or what `new` has left. Each likelihood is averaged over how rough
    demand may be, so rough traffic gives little evidence either way.
    """
    widths, (bursts, wander, cycle) = np.diff(hours), _MODELS
    middles, usual = hours[:-1] + widths / 2, widths * max(old.sum(), 1) / widths.sum()
    apart = np.abs(middles[:, None] - middles)
    covariance = (
        bursts * np.diag((old + new + 1) / usual**2)
        + wander**2 * (apart.max() - apart / 2)
        + np.exp(cycle * (np.cos(2 * np.pi * apart / 24) - 1))
    )
    roots = np.linalg.cholesky(covariance)
    # A fall that is three times what `new` has is no more its doing than none at all.
    stories = np.array([old + new, old, old + 3 * new]) / usual
    residuals = np.linalg.solve(roots, stories.T[None])
    spreads = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    taken, *others = logsumexp(-(residuals**2).sum(axis=1) / 2 - spreads, axis=0)
    return float(taken - max(others))
