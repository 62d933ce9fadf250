"""How well one rater follows another, and what that allows us to say of a rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from antimode.stats.arrays import Floats
from antimode.stats.bounds import share_lower_bound, share_upper_bound

_TAIL = 0.025
_DRAWS = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """With `low`, a 95% interval."""


def share_estimate(hits: float, trials: float, design: float = 1.0) -> Estimate:
    """With the Clopper-Pearson interval. `design` rows are worth one independent row."""
    counts = hits / design, trials / design, _TAIL
    return Estimate(hits / trials, share_lower_bound(*counts), share_upper_bound(*counts))


def _kappa(tables: Floats) -> Floats:
    shares = tables / tables.sum(axis=(-2, -1), keepdims=True)
    chance = (shares.sum(axis=-1) * shares.sum(axis=-2)).sum(axis=-1)
    kappa: Floats = (np.trace(shares, axis1=-2, axis2=-1) - chance) / (1 - chance)
    return kappa


def kappa_estimate(confusion: Floats, design: float = 1.0) -> Estimate | None:
    """Cohen's kappa. None where both raters only ever say the same one thing.

    Each end is a Dirichlet posterior's, with two unseen rows that disagree for the low end and
    that agree for the high. Unlike the usual standard error it does not collapse on an empty cell.
    """
    if confusion.diagonal().max() == confusion.sum():
        return None
    rng, same = np.random.default_rng(0), np.eye(len(confusion))

    def end(unseen: Floats, share: float) -> float:
        weights = confusion / design + 2 * unseen / unseen.sum()
        draws = rng.standard_gamma(weights, (_DRAWS, *weights.shape))
        return float(np.quantile(_kappa(draws), share))

    low, high = end(1 - same, _TAIL), end(same, 1 - _TAIL)
    value = float(_kappa(confusion))
    return Estimate(value, min(low, value), max(high, value))


def corrected_rate(
    passed: Floats, labelled: Floats, rows: Floats, design: float = 1.0, rows_design: float = 1.0
) -> Estimate:
    """The reference's pass rate, from labels on some rows and a judge's verdict on all.

    Each argument has one count for each thing that the judge can say. This is stratified
    prediction-powered inference: the judge gives the strata's sizes and the labels give the rate
    within each, so a poor judge costs precision but adds no bias.
    """
    rates = np.where(labelled > 0, passed / np.maximum(labelled, 1), passed.sum() / labelled.sum())
    value = float(rows @ rates / rows.sum())
    passed, labelled, rows = passed / design, labelled / design, rows / rows_design
    low = _lower_bound(passed, labelled, rows)
    high = 1 - _lower_bound(labelled - passed, labelled, rows)
    return Estimate(value, min(low, value), max(high, value))


def _lower_bound(passed: Floats, labelled: Floats, rows: Floats) -> float:
    """From the Beta with the mean and variance of a Dirichlet mixture of each stratum's Beta.

    As in Clopper-Pearson, each stratum is given a failure that the labels may have missed.
    """
    if not passed.any():
        return 0.0
    rates, weights = passed / (labelled + 1), rows / rows.sum()
    within = rates * (1 - rates) / (labelled + 2)
    mean = weights @ rates
    between = weights @ ((rates - mean) ** 2 + (1 - weights) * within) / (rows.sum() + 1)
    size = mean * (1 - mean) / (weights**2 @ within + between) - 1
    return float(betaincinv(mean * size, (1 - mean) * size, _TAIL))
