import numpy as np
import pytest
from scipy import stats

from antimode.stats.bounds import surprise
from antimode.stats.exact import shares_of_alpha, sign_flip_p


def test_on_pass_fail_pairs_it_is_mcnemars_exact_test():
    differences = np.repeat([1.0, -1, 0], [11, 2, 37])
    assert sign_flip_p(differences) == pytest.approx(
        stats.binomtest(11, 13, alternative="greater").pvalue
    )


def test_on_unequal_differences_it_agrees_with_every_flip_counted():
    differences = np.array([32, 8, -4, 16, 3, -9, 20, 1, 12, 7], float)
    counted = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", alternative="greater"
    )
    assert sign_flip_p(differences) == pytest.approx(counted.pvalue)


def test_no_alpha_goes_to_a_test_that_cannot_reach_it():
    shares = shares_of_alpha(0.05, np.array([3.0, 1, 1, 1]), np.array([1e-4, 1e-4, 0.5, 0.02]))
    assert shares == pytest.approx([0.0375, 0.0125, 0, 0])


@pytest.mark.parametrize(("count", "hits"), [(50, 3), (500, 10), (5, 1)])
def test_surprise_never_overstates_a_binomial_tail(count, hits):
    found = surprise(*np.array([[hits / count - 0.004], [count], [0.004], [1]]))[0]
    assert 0 < found <= -stats.binom.logsf(hits - 1, count, 0.004)
