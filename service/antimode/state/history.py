"""What a new attempt knows of its baseline's last day."""

import numpy as np

from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.guard.health.gates import BROKEN, SCORED, UNREAD
from antimode.guard.health.routing import values_of
from antimode.guard.rollout import Rollout
from antimode.guard.trial import DAY_BEFORE, Trial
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
    read = Windows(store, config).read(now - DAY_BEFORE, now + 1, now, baseline, ALL)
    seen = {series.metric: distribution for series, distribution in read.items()}
    for scale in rollout.plan.scales:
        if (gate := trial.state.gates.get(scale.name)) and (day := seen.get(scale.name)):
            broken = day.counts[scale.breaks_gate(day.metric.grid.values())].sum()
            unread = day.missing - seen["errors"].counts[-1]
            gate.day_before[[SCORED, BROKEN, UNREAD]] = np.maximum([day.n, broken, unread], 0)
            rollout.trail[0].reason += gate.warning(scale.name, baseline)
    return trial
