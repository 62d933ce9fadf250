"""The guard on a recorded stream, with time taken from the stream."""

from collections.abc import Sequence

import numpy as np

from antimode.guard.decision import HISTORY_GROWTH, Decision, Snapshot, remember
from antimode.guard.intake.arms import Arms, Cause
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.trial import DAY_BEFORE, Trial
from antimode.guard.trial_state import View
from antimode.rubric.batch import Batch
from antimode.schema import moment
from antimode.stats.arrays import Flags

_MOST_EVENTS_BETWEEN_LOOKS = 4096


class Playback:
    """Looks every `interval`, but on a long stream only once the events have grown by `growth`."""

    def __init__(self, trial: Trial, keep_history: bool = True, growth: float = 0.01) -> None:
        self.trial, self._growth = trial, growth
        self._history: list[Snapshot] | None = [] if keep_history else None
        self._view = View(trial.rollout.started, trial.rollout.started)
        self._events = self._events_at_next_look = 0

    def feed(self, arms: Arms) -> None:
        """Events in order of arrival, which is when each request ended."""
        trial, rollout, batch = self.trial, self.trial.rollout, arms.batch
        plan, arrival = rollout.plan, batch.time + batch.duration
        earlier = (arms.cause == Cause.BEFORE_START) & (batch.time >= rollout.started - DAY_BEFORE)
        if (earlier & ~arms.canary).any():
            trial.remember(batch.take(earlier & ~arms.canary))
        broken, start = self.violations(batch) & (batch.time >= rollout.started), 0
        while start < len(batch) and not rollout.final:
            due = int(np.searchsorted(arrival, self._view.clock + plan.settings.interval))
            stop = min(
                max(due, start + self._events_at_next_look - self._events, start), len(batch)
            )
            # As in the service, a violation is looked at at once, until a gate has stopped it.
            stopped = any(cause.startswith(("gate:", "broken:")) for cause in rollout.causes)
            if urgent := not stopped and bool(broken[start:stop].any()):
                stop = start + int(broken[start:stop].argmax()) + 1
            if stop > start:
                trial.admit(select_arrivals(arms.take(slice(start, stop)), plan))
            self._events += int((batch.time[start:stop] >= rollout.started).sum())
            if urgent or stop < len(batch):
                self._look(float(arrival[stop - urgent]))
            start = stop

    def violations(self, batch: Batch) -> Flags:
        """The canary's events that break a gate."""
        plan, broken = self.trial.rollout.plan, np.zeros(len(batch), dtype=bool)
        for column in plan.gates:
            broken |= plan.scales[column].breaks_gate(batch.values[:, column])
        return broken & batch.of_variant(self.trial.rollout.spec.canary)

    def end(self, clock: float, variants: Sequence[str] = (), mostly_resends: bool = False) -> None:
        """Settle what is pending, and look once more."""
        if not self.trial.rollout.final:
            self._view = View(
                clock, clock, variants=variants, mostly_resends=mostly_resends, ended=True
            )
            self.trial.look(self._view)

    def decision(self) -> Decision:
        decision = self.trial.decision(self._view)
        decision.history = remember(self._history or [], decision, moment(self._view.now))
        return decision

    def _look(self, clock: float) -> None:
        self._view = View(clock, clock)
        self.trial.look(self._view)
        gap = min(int(self._events * self._growth), _MOST_EVENTS_BETWEEN_LOOKS)
        self._events_at_next_look = self._events + max(gap, 1)
        if self._history is not None:
            remembered = self._history[-1].canary_units if self._history else 0
            if self.trial.state.evidence.canary_units > HISTORY_GROWTH * remembered:
                decision = self.trial.decision(self._view)
                self._history = remember(self._history, decision, moment(clock))
