from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.stats.arrays import summed
from antimode.stats.grids import LinearGrid, LogGrid, quantiles
from antimode.stats.histogram import bars
from antimode.stats.sparse import Sparse

LATENCY = LogGrid(0.01, 1e8)


@given(st.lists(st.just(0.0) | st.floats(0.01, 1e8), min_size=1, max_size=200).map(np.array))
def test_percentiles_of_counted_latencies_are_within_one_percent(values):
    counts, shares = summed(LATENCY.cells(values), None, LATENCY.size), np.linspace(0, 1, 21)
    found = quantiles(LATENCY.values(), counts, shares)
    assert found == pytest.approx(np.quantile(values, shares), rel=0.01, abs=1e-6)
    assert sum(bars(LATENCY, counts).counts) == len(values)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 5), (1, 7), (1, 10), (0, 10), (-2, 2)])
def test_whole_number_scales_are_exact(low, high):
    grid, points = LinearGrid(low, high), np.arange(low, high + 1.0)
    assert grid.values()[grid.cells(points)] == pytest.approx(points)


def test_a_value_on_an_edge_is_in_the_bar_above_it():
    grid = LinearGrid()
    counts = summed(grid.cells(np.arange(21) / 20), None, grid.size)
    assert bars(grid, counts).counts == [1] * 19 + [2]


@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(-5, 5)), max_size=8)))
def test_sparse_counts_merge_to_their_sum_however_they_are_split(parts):
    expected = Counter()
    for key, value in chain.from_iterable(parts):
        expected[key] += value
    columns = (np.array(part).reshape(-1, 2).T for part in parts)
    merged = Sparse.merged([Sparse.of(k.astype(np.uint64), v * 1.0) for k, v in columns])
    assert dict(zip(merged.keys.tolist(), merged.values.tolist(), strict=True)) == dict(expected)
