import numpy as np
import pytest

from antimode.stats.arrays import numbered, run_means, stable_order


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("columns", [(), (3,), (2, 3)])
def test_run_means_are_those_of_each_run_by_itself(columns):
    rng = np.random.default_rng(0)
    values, starts = rng.normal(size=(600, *columns)), rng.random(600) < 0.2
    values[rng.random(values.shape) < 0.4], starts[0] = np.nan, True
    runs = np.split(values, np.flatnonzero(starts)[1:])
    assert {1, 8, 9} <= set(map(len, runs))
    expected = [np.nanmean(run, axis=0) for run in runs]
    np.testing.assert_allclose(run_means(values, starts), expected)


@pytest.mark.parametrize("most", [1, 50, 2**16 + 1, 2**40])
@pytest.mark.parametrize("size", [0, 1, 300_000])
def test_the_quick_sorts_agree_with_numpys(most, size):
    keys = np.random.default_rng(0).integers(most, size=size)
    assert np.array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
    for ours, theirs in zip(numbered(keys), np.unique(keys, return_inverse=True), strict=True):
        assert np.array_equal(ours, theirs)
