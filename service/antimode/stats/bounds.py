"""Fixed-sample standard errors and confidence bounds."""

import math

import numpy as np
from scipy.special import betaincinv, stdtrit

from antimode.stats.arrays import Floats


def clustered_error(sums: Floats, sizes: Floats) -> float:
    """The standard error of a mean over all values, from each cluster's sum and size."""
    sums, sizes = sums[sizes > 0], sizes[sizes > 0]
    if len(sums) < 2:
        return math.nan
    residuals = sums - sizes * (sums.sum() / sizes.sum())
    # Not a dot product, after which the threads of BLAS would spin for longer than this takes.
    return math.sqrt(len(sums) / (len(sums) - 1) * (residuals**2).sum()) / float(sizes.sum())


def t_margin(error: Floats, clusters: Floats, alpha: Floats | float) -> Floats:
    """The one-sided margin of Student's t. NaN with fewer than two clusters."""
    with np.errstate(invalid="ignore"):  # With no alpha to spend, t is infinite.
        margin: Floats = -stdtrit(np.where(clusters > 1, clusters - 1, np.nan), alpha) * error
    return margin


def mean_upper_bound(
    mean: Floats, error: Floats, clusters: Floats, alpha: Floats | float, trials: float = 0
) -> Floats:
    """A one-sided bound on the mean of values in [-1, 1] that does not collapse on rare events.

    Student's t alone calls ten equal values certain. This widens it by the share of worst-case
    values that the sample could have missed, in the manner of Wilson's score interval. On counts
    of rare events it follows the exact binomial bound. Where clusters pool several values, `trials`
    counts those in which a worst case would have shown.
    """
    unseen = (1 - mean) * (1 - alpha ** (1 / np.maximum(clusters, max(trials, 1)))) / 2
    bound: Floats = mean + unseen + np.hypot(unseen, t_margin(error, clusters, alpha))
    return bound


def mean_p_value(mean: float, error: float, clusters: int, margin: float, trials: int = 0) -> float:
    """The least alpha at which the lower bound of `mean_upper_bound`'s kind is over `margin`."""
    means, errors, sizes = np.array([[-mean], [error], [clusters]])
    alphas = np.geomspace(1e-15, 0.5, 300)
    return float(
        alphas[-mean_upper_bound(means, errors, sizes, alphas, trials) > margin].min(initial=1.0)
    )


def share_upper_bound(hits: float, trials: float, alpha: float) -> float:
    """The one-sided Clopper-Pearson bound."""
    return 1.0 if hits >= trials else float(betaincinv(hits + 1, trials - hits, 1 - alpha))


def share_lower_bound(hits: float, trials: float, alpha: float) -> float:
    return 1 - share_upper_bound(trials - hits, trials, alpha)


def surprise(excess: Floats, count: Floats, variance: Floats, jump: Floats) -> Floats:
    """Minus the log of Bennett's bound on the chance that a mean is this far over its expectation.

    `jump` is the most that one value adds. Unlike a z-score, it is not fooled by one rare event.
    """
    variance = np.maximum(variance, 1e-12)
    reach = np.maximum(np.nan_to_num(excess), 0) * jump / variance
    found: Floats = count * variance / jump**2 * ((1 + reach) * np.log1p(reach) - reach)
    return found
