import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from antimode.stats.agreement import corrected_rate, kappa_estimate, share_estimate
from benchmarks.calibration_coverage import (
    TARGET,
    begin_wow,
    graded_judge,
    kappa_study,
    pass_rate_study,
    worth_study,
)


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_without_a_judges_help_the_interval_is_the_exact_binomial_one(hits):
    exact = [hits / 20, *binomtest(hits, 20).proportion_ci()]
    assert share_estimate(hits, 20) == pytest.approx(exact)
    counts = np.array([[hits, 0], [20, 0], [1000, 0]], float)
    assert corrected_rate(*counts) == pytest.approx(exact)


def test_the_rate_weighs_each_stratum_by_the_judges_verdicts():
    counts = np.array([[2, 45], [20, 50], [800, 200]], float)
    assert corrected_rate(*counts).value == pytest.approx(0.8 * 0.1 + 0.2 * 0.9)


@pytest.mark.parametrize("labelled", [5, 30, 200])
@pytest.mark.parametrize(
    ("rate", "judge", "unscored"),
    [(0.01, (1, 0.3), 0), (0.5, (0.95, 0.95), 0), (0.3, (0.5, 0.5), 0.5), (0.98, (0.9, 1), 0.1)],
)
def test_the_corrected_interval_covers(labelled, rate, judge, unscored):
    rng = np.random.default_rng(0)
    assert pass_rate_study(rng, 500, labelled, 2000, rate, judge, unscored)[0] >= TARGET


def test_a_good_judge_narrows_the_interval():
    width = pass_rate_study(np.random.default_rng(0), 200, 100, 5000, 0.5, (0.95, 0.95))[1]
    assert width < 0.7 * np.ptp(share_estimate(50, 100)[1:])


@given(st.lists(st.tuples(*[st.integers(0, 50)] * 3), min_size=3, max_size=3), st.floats(1, 30))
def test_any_counts_give_an_ordered_interval(strata, design):
    counts = np.cumsum(strata, axis=1).T * 1.0
    counts[1:, 0] += 1
    value, low, high = corrected_rate(*counts, design, design)
    assert 0 <= low <= value <= high <= 1
    assert low < high


def test_kappa():
    assert kappa_estimate(np.array([[20.0, 5], [10, 15]])).value == pytest.approx(0.4)
    assert kappa_estimate(np.array([[0.0, 0], [0, 9]])) is None
    assert kappa_estimate(np.array([[5.0, 0], [0, 5]])).low < 0.7
    assert kappa_study(np.random.default_rng(0), 300, 30, 0.5, (0.9, 0.8)) >= TARGET
    assert kappa_study(np.random.default_rng(0), 300, 20, 0.1, (1, 0.3)) >= TARGET


def test_on_begin_a_hundred_labels_are_worth_190(datasets):
    covered, *worth = worth_study(np.random.default_rng(0), 1000, 100, *begin_wow(datasets))
    assert (covered >= 0.95, min(worth) >= 190) == (True, True)


@pytest.mark.parametrize("judge", [(0.5, 0, 1), (0.5, 4, 8), (0.8, 2, 1)])
def test_the_interval_covers_with_a_graded_score(judge):
    rng = np.random.default_rng(0)
    assert worth_study(rng, 400, 100, *graded_judge(rng, *judge))[0] >= TARGET
