"""How well one rater follows another, and what that allows us to say of a rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, expit

from antimode.stats.arrays import Floats, Ints, summed
from antimode.stats.bounds import share_lower_bound, share_upper_bound

_TAIL = 0.025
_DRAWS = 2000
_FEWEST_TO_FIT = 10
"""A curve is fitted only with this many labels that pass, and as many that fail."""
_RIDGE, _NEWTON_STEPS = np.diag([0.01, 0.1]), 15
_PRIOR_SQUARES = 0.25
"""Added to a stratum's sums of squares, so that a few lucky residuals claim no great gain."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """With `low`, a 95% interval."""


class Answers(NamedTuple):
    """What a judge has said of some answers."""

    stratum: Ints
    score: Floats
    """NaN where it gave none."""
    weight: Floats
    """How many answers each stands for."""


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


def effective_size(weights: Floats) -> float:
    """Kish's: the equal weights that are worth as much as these."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0.0


def midranks(scores: Floats, among: Answers) -> Floats:
    """The share of those answers that score lower, with half of the ties."""
    known = ~np.isnan(among.score)
    values, place = np.unique(among.score[known], return_inverse=True)
    counts = summed(place, among.weight[known], len(values))
    ranks: Floats = np.interp(scores, values, (np.cumsum(counts) - counts / 2) / counts.sum())
    return ranks


def effective_counts(
    labelled: Answers, passed: Floats, everyone: Answers, strata: int
) -> tuple[Floats, Floats, Floats]:
    """The arguments of `corrected_rate`, with what the score says beyond its stratum.

    A logistic curve predicts each answer's label from its score, and the labels correct the mean
    prediction by their mean residual (Angelopoulos et al. 2023, "Prediction-powered inference").
    The labels then count as many times over as that has shrunk their variance.
    """
    predicted, of_everyone = _predictions(labelled, passed, everyone)
    passes, checked = np.zeros((2, strata))
    rows = summed(everyone.stratum, everyone.weight, strata)
    for stratum in np.unique(labelled.stratum).tolist():
        ours, theirs = labelled.stratum == stratum, everyone.stratum == stratum
        weights = labelled.weight[ours]
        size, (rate, plain) = effective_size(weights), _moments(passed[ours], weights)
        if size >= _FEWEST_TO_FIT and rows[stratum]:
            bias, left = _moments(passed[ours] - predicted[ours], weights)
            mean, explained = _moments(of_everyone[theirs], everyone.weight[theirs])
            squares = size**2 * (left / (size - 1) + explained / rows[stratum])
            rate = min(max(mean + bias, 0), 1)
            size *= max((size * plain + _PRIOR_SQUARES) / (squares + _PRIOR_SQUARES), 1)
        passes[stratum], checked[stratum] = rate * size, size
    return passes, checked, rows


def _moments(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, float(np.average((values - mean) ** 2, weights=weights))


def _predictions(labelled: Answers, passed: Floats, everyone: Answers) -> tuple[Floats, Floats]:
    """Each one's chance of a pass. All are zero where there is too little to fit a curve."""
    scored, both = ~np.isnan(labelled.score), np.append(labelled.score, everyone.score)
    scores, labels = labelled.score[scored], passed[scored]
    is_graded = len(np.unique(scores)) > 2 and not np.isnan(everyone.score).all()
    if not is_graded or min(labels.sum(), (1 - labels).sum()) < _FEWEST_TO_FIT:
        return np.zeros(len(labelled.score)), np.zeros(len(everyone.score))
    # The rank guards against a scale that crowds most scores into a corner.
    spreads = scores.std(), max(float(midranks(scores, everyone).std()), 1e-9)
    place = (both - scores.mean()) / spreads[0] + (midranks(both, everyone) - 0.5) / spreads[1]
    design = np.column_stack([np.ones(len(both)), place / 2])
    fitted, slope = design[: len(scored)][scored], np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        chance = expit(fitted @ slope)
        curvature = (fitted.T * (chance * (1 - chance))) @ fitted + _RIDGE
        slope += np.linalg.solve(curvature, fitted.T @ (labels - chance) - _RIDGE @ slope)
    chances = np.nan_to_num(expit(design @ slope))
    return chances[: len(scored)], chances[len(scored) :]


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

    As in Clopper-Pearson, it allows for one failure that the labels have missed. That is put where
    it would weigh most (Fay and Feuer 1997), and a stratum without labels counts as failing.
    """
    if not passed @ rows:
        return 0.0
    weights, missed = rows / rows.sum(), labelled == 0
    missed[np.argmax(weights * passed / np.maximum(labelled * (labelled + 1), 1e-12))] = True
    rates = passed / (labelled + missed)
    within = rates * (1 - rates) / (labelled + missed + 1)
    mean = weights @ rates
    between = weights @ ((rates - mean) ** 2 + (1 - weights) * within) / (rows.sum() + 1)
    size = mean * (1 - mean) / (weights**2 @ within + between) - 1
    return float(betaincinv(mean * size, (1 - mean) * size, _TAIL))
