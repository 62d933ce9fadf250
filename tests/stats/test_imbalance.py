import numpy as np
import pytest
from scipy.stats import binom

from antimode.stats.imbalance import Imbalance, Rates, log_e_values


@pytest.mark.parametrize("chance", [0.05, 0.5, 0.95])
def test_the_e_value_has_a_mean_of_one_under_the_null(chance):
    hits = np.arange(61)
    e_values = np.exp(log_e_values(hits, np.full(61, 60), np.full(61, 60 * chance)))
    assert binom.pmf(hits, 60, chance) @ e_values == pytest.approx(1)


def test_a_late_imbalance_is_shown_however_long_the_balanced_past():
    row = Imbalance()
    row.add(np.array([[50_000, 100_000, 50_000, 51_000]]))
    row.add(np.array([[60, 60, 30, 30.6]]))
    assert row.evidence()[0] > np.log(1000)


@pytest.mark.parametrize(("factor", "least", "most"), [(1, 0, 6), (8, 190, 200)])
def test_a_rate_is_shown_higher_only_if_it_is_though_the_weight_ramps(factor, least, most):
    rng, shown = np.random.default_rng(0), 0
    for _ in range(200):
        rates, peak = Rates(), 0
        for step, weight in enumerate(np.repeat([0.05, 0.5], 15)):
            units = 1000 * np.array([1 - weight, weight])
            hits = rng.poisson(units * [1, factor] * weight / 250)
            rates.compare_units([range(100 * step, 100 * step + count) for count in hits], units)
            peak = max(peak, rates.evidence()[0][0])
        shown += peak >= np.log(100)
    assert least <= shown <= most
