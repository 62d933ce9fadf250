import numpy as np
import pytest

import antimode
from benchmarks.guard import OTHER_CHECKS, Scenario
from benchmarks.guard_traffic import ARMS, paired, split
from tests.guard.support import config

GUARD = {"tolerances": dict.fromkeys(OTHER_CHECKS) | {"good": 0.08}}


@pytest.mark.parametrize(
    ("sample", "dropped", "arms"),
    [
        (
            lambda rng: split(rng, 6000, 0.3),
            lambda rng: split(rng, 3000, 0.3, drop=0.3),
            {"weight": 0.3},
        ),
        (
            lambda rng: paired(rng, 2000),
            lambda rng: paired(rng, 1000, lost=0.3406, won=0.0406),
            {"canary": ARMS[1]},
        ),
    ],
)
def test_the_plan_foretells_what_fresh_rollouts_need(sample, dropped, arms):
    events = sample(np.random.default_rng(1)).events()
    sizing = antimode.plan(events, Scenario("", sample, (), GUARD).config, drop=0.3, **arms)
    for need, traffic, verdict in (
        (sizing.to_revert, dropped, "revert"),
        (sizing.to_promote, sample, "promote"),
    ):
        fresh = np.median(Scenario(verdict, traffic, (verdict,), GUARD).run(20))
        assert 0.6 * fresh <= need.median <= min(fresh / 0.6, need.p90)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (10, {"drop": 0.1}, "at least 30"),
        (99, {"drop": 0.95}, "the drop must be"),
        (99, {"drop": 0.1, "metric": "goood"}, "did you mean 'good'"),
        (99, {"drop": 0.1, "canary": ARMS[1]}, "0 units with a `pair`"),
    ],
)
def test_what_cannot_be_planned_is_refused(count, options, message):
    with pytest.raises(antimode.InputError, match=message):
        antimode.plan(split(np.random.default_rng(1), count, 0.1).events(), config(), **options)
