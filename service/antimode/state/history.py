"""What a new attempt knows of its baseline's last day."""

import numpy as np

from antimode.backends.store import Store
from antimode.config import Config
from antimode.guard.health.gates import BROKEN, SCORED, UNREAD
from antimode.guard.health.routing import values_of
from antimode.guard.rollout import Rollout
from antimode.guard.trial import DAY_BEFORE, Trial
from antimode.monitor.distribution import Distribution, unscored_answers
from antimode.state.counts.windows import Windows
from antimode.state.sample import read_sample


def begin_trial(store: Store, config: Config, rollout: Rollout) -> Trial:
    """It adds a warning to the rollout's first entry for each gate that the baseline breaks."""
    trial, baseline, now = Trial(rollout), rollout.spec.baseline, rollout.started
    for event in read_sample(store, config, now - DAY_BEFORE, now + 1):
        if event.variant == baseline:
            trial.state.routing.know(value for _, value in values_of(event.slices, event.features))
    if not trial.state.gates:
        return trial
    seen = Windows(store, config).of_variant(baseline, now - DAY_BEFORE, now + 1, now)
    for name, gate in trial.state.gates.items():
        if day := seen.get(name):
            unread = unscored_answers(seen, name)
            gate.day_before[[SCORED, BROKEN, UNREAD]] = day.n, _violations(day), unread
            rollout.trail[0].reason += gate.warning(name, baseline)
    return trial


def _violations(day: Distribution) -> int:
    """Format 1 did not count them. Of its counts, take the cells that lie wholly past the gate."""
    metric = day.metric
    (divided,) = metric.grid.cells(np.array([metric.gate_at]))
    beyond = day.counts[divided + 1 :] if metric.lower_is_better else day.counts[:divided]
    return max(day.violations, int(beyond.sum()))
