"""What a new attempt knows of its baseline's last day."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from antimode.backends.store import Store
from antimode.config import Config
from antimode.guard.comparison import counts_of
from antimode.guard.forecast import Pace
from antimode.guard.health.gates import BROKEN, SCORED, UNREAD
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.traits import traits_in
from antimode.guard.plan import Plan
from antimode.guard.rollout import Rollout
from antimode.guard.trial import DAY_BEFORE, Trial
from antimode.monitor.discovery.sample import Sampled
from antimode.monitor.distribution import Distribution, unscored_answers
from antimode.rubric.batch import columns_of
from antimode.rubric.scored import Scored
from antimode.state.counts.windows import Windows

_FEWEST_EVENTS, _MOST_EVENTS = 20, 5000
"""Of the baseline's, from which the time to a promotion is foreseen."""

ReadSample = Callable[[float, float], list[Sampled]]
"""Gives a sample of the events that started between two times."""


def begin_trial(store: Store, config: Config, rollout: Rollout, read_sample: ReadSample) -> Trial:
    """It adds a warning to the rollout's first entry for each gate that the baseline breaks."""
    trial, baseline, now = Trial(rollout), rollout.spec.baseline, rollout.started
    sample = read_sample(now - DAY_BEFORE, now + 1)
    sample, windows = [e for e in sample if e.variant == baseline], Windows(store, config)
    for event in sample:
        trial.state.routing.know(traits_in(event.features, rollout.plan))
    seen = windows.of_variant(baseline, now - DAY_BEFORE, now + 1, now)
    for name, gate in trial.state.gates.items():
        if day := seen.get(name):
            unread = unscored_answers(seen, name)
            gate.day_before[[SCORED, BROKEN, UNREAD]] = day.n, _violations(day), unread
            rollout.trail[0].reason += gate.warning(name, baseline)
    if len(sample) >= _FEWEST_EVENTS and "errors" in seen:
        first = windows.of_variant(baseline, now - DAY_BEFORE, now - DAY_BEFORE * 0.75, now)
        # With under a day of history, the sample's own span has to do.
        seconds = DAY_BEFORE if first else max(now - sample[0].time, 1)
        latest = seen if first else windows.of_variant(baseline, sample[0].time, now + 1, now)
        requests = max(latest.get("errors", seen["errors"]).n, len(sample))
        counts = _counts_of(sample[-_MOST_EVENTS:], rollout.plan)
        trial.state.pace = Pace.of(rollout.plan, counts, requests / seconds / counts.events_a_unit)
    return trial


def _counts_of(sample: Sequence[Sampled], plan: Plan) -> ArmCounts:
    width = len(plan.dimensions)
    records = [
        Scored(
            None,
            e.time,
            "",
            None,
            str(e.unit or ""),
            [*e.slices, *[None] * width][:width],
            e.values,
            [],
            0,
        )
        for e in sample
    ]
    return counts_of(replace(columns_of(records), records=()), plan)


def _violations(day: Distribution) -> int:
    """Format 1 did not count them. Of its counts, take the cells that lie wholly past the gate."""
    metric = day.metric
    (divided,) = metric.grid.cells(np.array([metric.gate_at]))
    beyond = day.counts[divided + 1 :] if metric.lower_is_better else day.counts[:divided]
    return max(day.violations, int(beyond.sum()))
