import pytest
from scipy import stats

from antimode.stats.proportions import excess_z


@pytest.mark.parametrize(
    ("hits", "total", "other_hits", "other"),
    [(315, 900, 5400, 21600), (6, 100, 3, 2400), (40, 100, 20, 100)],
)
def test_is_close_to_fishers_exact_test(hits, total, other_hits, other):
    table = [[hits, total - hits], [other_hits, other - other_hits]]
    exact = stats.norm.isf(stats.fisher_exact(table, alternative="greater").pvalue)
    assert excess_z(hits, total, other_hits, other) == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize("counts", [(10, 100, 50, 100), (0, 0, 5, 10), (5, 10, 0, 0)])
def test_no_excess_or_no_data_is_no_evidence(counts):
    assert excess_z(*counts) == 0
