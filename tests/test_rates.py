import numpy as np
import pytest

from tests.rates import is_at_most


@pytest.mark.parametrize(("true_rate", "least", "most"), [(0.05, 0.94, 1), (0.15, 0, 0.06)])
def test_three_times_the_rate_seldom_passes_for_it(true_rate, least, most):
    draw = np.random.default_rng(0).random
    passed = [is_at_most(0.05, lambda _: draw() < true_rate) for _ in range(2000)]
    assert least <= np.mean(passed) <= most
