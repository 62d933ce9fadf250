"""A small run of benchmarks/guard.py."""

import numpy as np
import pytest
from scipy.stats import binom

import antimode
from benchmarks.guard import ALPHA, FAULTS, IDENTICAL, JUST_BEYOND, ONE_PASS, SPEED
from benchmarks.guard_traffic import ARMS
from tests.rates import is_at_most

pytestmark = pytest.mark.slow


def each(scenarios):
    return pytest.mark.parametrize("scenario", scenarios, ids=lambda scenario: scenario.name)


@each(IDENTICAL + JUST_BEYOND)
def test_wrong_verdicts_are_rare(scenario):
    assert is_at_most(ALPHA, lambda run: np.isfinite(scenario.units_until(run)))


@each(SPEED)
def test_a_verdict_comes_soon(scenario):
    assert np.median(scenario.run(40)) <= scenario.target


def test_one_check_passes_within_its_target_in_half_of_the_runs():
    # The runs vary tenfold, so their median would pass or fail by the luck of the seeds.
    runs = 150
    assert (ONE_PASS.run(runs) <= ONE_PASS.target).sum() >= binom.ppf(0.03, runs, 0.5)


@each([scenario for scenario in FAULTS if scenario.target])
def test_faults_are_caught(scenario):
    assert is_at_most(1 - scenario.target, lambda run: np.isinf(scenario.units_until(run)))


@each([FAULTS[0], SPEED[2]])
def test_the_benchmark_takes_the_path_of_replay(scenario):
    events = next(scenario.traffics(1)).events()
    replayed = antimode.replay(events, scenario.config, *ARMS)
    assert replayed.canary_units == pytest.approx(scenario.run(1)[0], rel=0.1)
