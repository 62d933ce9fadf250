import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.stats import betting

HARMS = st.lists(st.floats(-1, 1), min_size=1, max_size=60).map(np.array)


def counted(values):
    return betting.histogram(np.zeros(len(values), int), values, 1)


@given(HARMS)
def test_a_histogram_keeps_count_and_mean(values):
    (counts,) = counted(values)
    assert counts.min() >= 0
    assert counts.sum() == pytest.approx(len(values))
    assert counts @ betting.POINTS == pytest.approx(values.sum(), abs=1e-9)


@given(HARMS, st.floats(-0.5, 0.5))
def test_binning_never_wins_more_than_the_values_themselves(values, margin):
    exact = np.log1p(np.outer(betting.STAKES, (values - margin) / (1 + abs(margin)))).sum(axis=1)
    binned = betting.winnings(counted(values)[0], betting.log_returns(np.array(margin)))
    assert (binned <= exact + 1e-9).all()


def test_restarting_bets_are_a_martingale_on_a_fair_coin():
    """Over all 2**12 sequences, wealth and what is deferred must average exactly one."""
    flips = (np.arange(2**12)[:, None] >> np.arange(12)) % 2 * 2.0 - 1
    bets, returns = betting.RestartingBets.opened(len(flips), 1), betting.log_returns(np.zeros(1))
    for column in flips.T:
        counts = betting.histogram(np.arange(len(flips)), column, len(flips), 1)
        bets.settle(betting.winnings(counts, returns), np.full((len(flips), 1), 100.0))
    deferred = betting.DEFERRED * betting.DEFERRED_HALF / (betting.DEFERRED_HALF + 1200)
    assert np.exp(bets.total()).mean() + deferred == pytest.approx(1)


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, size: rng.choice([-1.0, 0, 1], size, p=[0.05, 0.85, 0.1]), 0.05),
        (lambda rng, size: rng.beta(0.2, 8, size), 0.2 / 8.2),
    ],
)
def test_the_interval_holds_the_mean_at_every_look(draw, mean):
    runs, looks, size = 300, 10, 60
    values = draw(np.random.default_rng(1), runs * looks * size)
    counts = betting.histogram(np.repeat(np.arange(runs * looks), size), values, runs, looks)
    so_far, target = (
        counts.cumsum(axis=1).reshape(runs * looks, -1),
        np.full(runs * looks, np.log(20)),
    )
    low = betting.Bets(so_far).lower_bound(target)
    high = -betting.Bets(so_far[:, ::-1], best=np.array(0.1)).lower_bound(target)
    for missed in (low > mean, high < mean):
        assert missed.reshape(runs, looks).any(axis=1).mean() <= 0.05
    assert np.median((high - low)[looks - 1 :: looks]) < 0.11
