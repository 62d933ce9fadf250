import numpy as np
import pytest

from antimode.stats.arrays import run_means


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
