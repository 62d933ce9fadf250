"""A small run of the ordinary changes in benchmarks/guard_bot.py."""

import numpy as np
import pytest

from benchmarks.guard_bot import BAD, EQUAL, FALL, GOOD, SLOW_AFTERNOON, SLOWER

pytestmark = pytest.mark.slow


def each(changes):
    return pytest.mark.parametrize("change", changes, ids=lambda change: change.name)


@pytest.mark.parametrize(
    ("change", "days"), [(EQUAL[0], 10), (EQUAL[1], 9)], ids=["shadow", "live"]
)
def test_an_equal_canary_ships_in_days_as_foreseen(change, days):
    runs = [change.run(number, forecasts=True) for number in range(5)]
    assert np.median([run.days for run in runs]) <= days
    assert sum(run.is_foreseen for run in runs) >= 4


@each([*GOOD, SLOWER])
def test_an_ordinary_good_change_is_promoted(change):
    assert change.verdict(change.run(0)) == "promote"


@each(BAD)
def test_an_ordinary_bad_change_is_halted(change):
    assert change.verdict(change.run(0)) in ("stop", "revert")


def test_a_slow_afternoon_in_both_arms_costs_a_good_change_few_days():
    assert np.median([SLOW_AFTERNOON.run(number).days for number in range(7)]) <= 10


def test_few_users_see_a_fall_of_ten_points():
    assert np.median([FALL.run(number).answers_seen for number in range(9)]) <= 1100
