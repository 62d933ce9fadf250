"""A small run of the untidy canaries in benchmarks/guard_messy.py."""

import numpy as np
import pytest

from benchmarks.guard import small_sets_halted
from benchmarks.guard_messy import (
    HARMFUL,
    HARMLESS,
    LIVE_RAMP,
    SHADOW_RAMP,
    Canary,
    in_a_slice,
    of_canary,
    where,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("steps", [[], SHADOW_RAMP, LIVE_RAMP], ids=["", "shadow", "live"])
@pytest.mark.parametrize("canary", HARMFUL, ids=lambda canary: canary.name)
def test_a_harmful_canary_is_halted(canary, steps):
    assert canary.verdicts(1, steps)[0] in ("stop", "revert")


@pytest.mark.parametrize(("canary", "wanted"), HARMLESS, ids=[c.name for c, _ in HARMLESS])
def test_a_harmless_canary_gets_its_verdict(canary, wanted):
    assert canary.verdicts(1)[0] in wanted.split()


def test_a_comparison_of_50_pairs_halts_a_20_point_fall_and_seldom_an_equal_set():
    assert small_sets_halted(0.22, 0.02, 100) >= 0.7
    assert small_sets_halted(0.08, 0.08, 100) <= 0.05


def test_a_uniform_failure_seldom_names_a_slice():
    def failing(rng):
        return where(in_a_slice(0.2), of_canary(0.3), score=0)(rng).take(slice(3000))

    rollouts = [Canary("", failing, True).rollout(np.random.default_rng(n)) for n in range(40)]
    assert sum("segment=" in rollout.halt_reason for rollout in rollouts) <= 2


def test_a_canary_that_is_slower_in_one_slice_is_blamed_there():
    def slower(traffic, _):
        return traffic.canary & (traffic.segment == 0)

    canary = Canary("", where(in_a_slice(0.2), slower, latency_ms=lambda usual: 4 * usual), True)
    for seed in range(5):
        assert "segment=0" in canary.rollout(np.random.default_rng(seed)).halt_reason
