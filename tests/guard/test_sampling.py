"""A backlog, or a shard that lags, thins the evidence only while it lasts."""

import pytest

from antimode.guard.intake import pending
from antimode.guard.intake.arms import Arms
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.guard.trial import Trial
from antimode.guard.trial_state import View
from antimode.ingest.scoring import Scorer
from antimode.rubric.batch import columns_of
from tests.guard.support import config

START = 1.7e9
CONFIG = config(min_units=10**9, lateness="20s", unit_window="30s")
SCORER = Scorer(CONFIG)


def publish(trial, second):
    """As a worker does: ten pairs begin each second, and the canary answers five seconds on."""
    events = [
        {"pair": f"{began}/{n}", "time": START + began, "variant": variant, "good": 1}
        for variant, began in (("old", second), ("new", second - 5))
        for n in range(10 * (began >= 0))
    ]
    batch = columns_of([SCORER.score(SCORER.parse(event)) for event in events])
    canary, sample = batch.of_variant("new"), trial.rollout.sample
    trial.admit(select_arrivals(Arms.of(batch, canary), CONFIG.plan, sample=sample))


def test_the_sample_recovers_and_never_splits_a_pair(monkeypatch):
    monkeypatch.setattr(pending, "MAX_PENDING", 1200)
    spec = RolloutSpec(name="r", baseline="old", canary="new")
    trial, units = Trial(Rollout.begin("r", spec, CONFIG.plan, START)), {}
    for second in range(600):
        publish(trial, second)
        assert len(trial.pending) <= 1200
        if second % 10 == 0:
            stuck = second < 300
            view = View(START if stuck else START + second, START + second, stale=stuck)
            trial.look(view)
            units[second] = trial.decision(view).canary_units
        if second == 299:
            assert trial.rollout.sample == pytest.approx(1 / 8)
    assert trial.rollout.sample == 1
    assert units[590] - units[490] == 1000
    assert trial.state.paired_units == units[590]
    assert (trial.rollout.verdict, trial.rollout.causes) == ("wait", [])
