import diptest
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.stats.grids import LinearGrid
from antimode.stats.shape import describe_shape

GRID = LinearGrid()
FIVE = np.linspace(0, 1, 5)


def counted(scores):
    return np.bincount(GRID.cells(scores), minlength=GRID.size).astype(float)


def shape_of(scores, scale=1.0, **options):
    return describe_shape(GRID.values(), counted(scores) * scale, **options)


def mixed(rng, n, low_share):
    return np.where(rng.random(n) < low_share, rng.beta(1.2, 12, n), rng.beta(12, 1.2, n))


def claims_supported(rng, n):
    claims = rng.integers(2, 9, n)
    return rng.binomial(claims, 0.85) / claims


UNIMODAL = {
    "hundredths": lambda rng, n: mixed(rng, n, 0).round(2),
    "flat hundredths": lambda rng, n: rng.random(n).round(2),
    "flat eight points": lambda rng, n: rng.integers(0, 8, n) / 7,
    "three points": lambda rng, n: rng.choice([0, 0.5, 1], n, p=[0.1, 0.3, 0.6]),
    "clipped at both ends": lambda rng, n: rng.normal(0.5, 0.3, n).clip(0, 1),
    "ratios of small counts": claims_supported,
    "heaped on tenths": lambda rng, n: rng.choice(
        [0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1], n, p=[0.2, 0.03, 0.3, 0.08, 0.25, 0.04, 0.1]
    ),
    "constant": lambda rng, n: np.full(n, 0.8),
}
BIMODAL = {
    "3% at exactly zero": lambda rng, n: mixed(rng, n, 0) * (rng.random(n) > 0.03),
    "3% rounded to tenths": lambda rng, n: mixed(rng, n, 0.03).round(1),
    "five points": lambda rng, n: rng.choice(FIVE, n, p=[0.2, 0.05, 0.05, 0.3, 0.4]),
    "three points": lambda rng, n: rng.choice([0, 0.5, 1], n, p=[0.4, 0.1, 0.5]),
    "close and narrow": lambda rng, n: rng.normal(rng.choice([0.7, 0.9], n), 0.03),
}


@pytest.mark.parametrize("n", [1000, 200_000])
@pytest.mark.parametrize(
    ("kind", "name"), [*(("unimodal", n) for n in UNIMODAL), *(("bimodal", n) for n in BIMODAL)]
)
def test_ties_neither_make_nor_hide_a_mode(kind, name, n):
    draw = (UNIMODAL if kind == "unimodal" else BIMODAL)[name]
    assert shape_of(draw(np.random.default_rng(0), n)).kind == kind


def test_modes_of_a_mixture():
    scores = mixed(np.random.default_rng(0), 5000, 0.4)
    shape = shape_of(scores)
    assert np.array(shape.modes) == pytest.approx(np.array([[0.09, 0.4], [0.91, 0.6]]), abs=0.02)
    assert 0.35 < shape.antimode < 0.65
    assert shape.middle_mass == pytest.approx(np.mean(abs(scores - 0.5) < 1 / 6), abs=0.002)


@pytest.mark.parametrize("gap", [0.0, 0.4])
def test_dip_agrees_with_the_plain_test_where_there_are_no_ties(gap):
    rng = np.random.default_rng(1)
    scores = rng.normal(0.5 + gap * rng.choice([-0.5, 0.5], 1000), 0.1)
    assert (shape_of(scores).dip_p < 0.01) == (diptest.diptest(scores)[1] < 0.01) == (gap > 0)


def test_dip_spreads_ties():
    scores = np.random.default_rng(0).binomial(4, 0.6, 1000) / 4
    assert diptest.diptest(scores)[1] < 0.01 < 0.5 < shape_of(scores, scale=1e6).dip_p


def test_few_events_or_few_units_are_too_few():
    scores = mixed(np.random.default_rng(0), 300, 0.4)
    assert shape_of(scores[:20]).kind == shape_of(scores, design_effect=50).kind == "too_few"


def test_two_prices_are_two_modes_and_not_pass_or_fail():
    counts = np.zeros(200)
    counts[[0, -1]] = 700, 300
    assert describe_shape(np.arange(200.0), counts, bounded=False).kind == "bimodal"


@given(st.dictionaries(st.integers(0, 180), st.integers(1, 10**9), min_size=1, max_size=12))
def test_modes_always_add_up_to_the_whole(cells):
    counts = np.bincount(list(cells), list(cells.values()), GRID.size) * 30
    modes = describe_shape(GRID.values(), counts).modes
    assert sum(mode.share for mode in modes) == pytest.approx(1)
    mean = counts @ GRID.values() / counts.sum()
    assert sum(mode.share * mode.center for mode in modes) == pytest.approx(mean)
