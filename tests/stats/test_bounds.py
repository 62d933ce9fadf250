import numpy as np
import pytest
from scipy import stats

from antimode.stats.bounds import clustered_error, mean_upper_bound, share_upper_bound


def test_clusters_of_one_give_the_usual_standard_error():
    values = np.random.default_rng(1).random(50)
    assert clustered_error(values, np.ones(50)) == pytest.approx(stats.sem(values))


@pytest.mark.parametrize("hits", [0, 1, 3, 10, 40])
def test_bounds_on_rare_events_follow_the_exact_binomial(hits):
    exact = stats.binomtest(hits, 1000, alternative="less").proportion_ci(0.95).high
    assert share_upper_bound(hits, 1000, 0.05) == pytest.approx(exact)
    values = np.arange(1000) < hits
    mean, error, clusters = map(np.array, (values.mean(), stats.sem(values), 1000.0))
    assert mean_upper_bound(mean, error, clusters, 0.05) == pytest.approx(exact, rel=0.01)
