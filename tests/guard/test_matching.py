import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.guard.intake.matching import BLOCK, WAITING, matched_sets


def deal(values, canary, leftovers):
    count = len(values)
    columns = np.zeros(count, int), np.arange(count), np.array(canary, bool)
    return matched_sets(np.array(values, float).reshape(-1, 1), *columns, leftovers)


def test_the_larger_arm_is_dealt_round_the_smaller():
    sets = deal([1, 2, 10, 3, 4, 20, 5], [0, 0, 1, 0, 0, 1, 0], np.zeros((1, 1, 2, 1, 2)))
    assert sets.values.tolist() == [[3, 10], [3, 20]]
    assert sets.units.tolist() == [[3, 1], [2, 1]]


def test_a_surplus_waits_for_matches_of_its_own():
    leftovers = np.zeros((1, 1, 2, WAITING, 2))
    assert deal([1, 2, 3, 10], [0, 0, 0, 1], leftovers).values.tolist() == [[1, 10]]
    assert deal([20, 30], [1, 1], leftovers).values.tolist() == [[2, 20], [3, 30]]


def test_stale_leftovers_sway_few_observations_however_many_they_are():
    leftovers = np.zeros((1, 1, 2, WAITING, 2))
    assert len(deal([1] * 5000, [0] * 5000, leftovers).values) == 0
    sets = deal([0] * 40, [0, 1] * 20, leftovers)
    assert np.count_nonzero(sets.values[:, 0]) == WAITING


@given(
    st.lists(
        st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=10), max_size=6
    )
)
def test_every_unit_of_thin_traffic_is_used_once_or_still_waits(blocks):
    leftovers, used, total = np.zeros((1, 1, 2, WAITING, 2)), np.zeros(2), np.zeros(2)
    assert sum(map(len, blocks)) <= BLOCK
    for block in blocks:
        values, canary = np.array(block).T
        sets = deal(values, canary, leftovers)
        used += (sets.values * sets.units).sum(axis=0)
        total += np.bincount(canary.astype(int), values, minlength=2)
    assert used + np.nan_to_num(leftovers[0, 0].prod(axis=2)).sum(axis=1) == pytest.approx(total)
