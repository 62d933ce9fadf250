"""The guard on a recorded stream, with time taken from the stream."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from antimode.guard.assessment import Assessment
from antimode.guard.cause import Kind
from antimode.guard.decision import HISTORY_GROWTH, Decision, Snapshot, remember
from antimode.guard.flag import Flag
from antimode.guard.intake.arms import Arms, Exclusion
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.intake.eligibility import in_audiences
from antimode.guard.release import Release, live_flag_of, split_of
from antimode.guard.report.findings import findings
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads, RolloutSpec
from antimode.guard.trial import DAY_BEFORE, Trial
from antimode.guard.trial_state import View
from antimode.rubric.batch import Batch
from antimode.schema import moment
from antimode.stats.arrays import Flags, Floats, Hashes, hash_rows

_MOST_EVENTS_BETWEEN_LOOKS = 4096


class Playback:
    """Looks every `interval`, but on a long stream only once the events have grown by `growth`."""

    def __init__(
        self,
        trial: Trial,
        keep_history: bool = True,
        growth: float = 0.01,
        on_look: Callable[[Assessment], object] | None = None,
    ) -> None:
        self.trial, self._growth, self._on_look = trial, growth, on_look
        self._history: list[Snapshot] | None = [] if keep_history else None
        self._view = View(trial.rollout.started, trial.rollout.started)
        self._events = self._events_at_next_look = 0
        self._flags = [(self._view.now, _flag_of(trial.rollout, self._view.now))]

    def serve(self, batch: Batch) -> Iterator[Batch]:
        """What the application would have sent of these events. Feed each before taking the next.

        With steps, a look may move the weight, so the events are dealt out a look at a time.
        """
        spec, served = self.trial.rollout.spec, 0
        for rows in self._between_looks(batch) if spec.steps else ():
            yield _as_served(batch.take(rows), spec, self._flags)
            served = rows.stop
        if served < len(batch):
            rest = batch.take(slice(served, None)) if served else batch
            yield _as_served(rest, spec, self._flags) if spec.steps else rest

    def feed(self, arms: Arms) -> None:
        """Events in order of arrival, which is when each request ended."""
        trial, rollout, batch = self.trial, self.trial.rollout, arms.batch
        early = (arms.cause == Exclusion.BEFORE_START) & (
            batch.time >= rollout.started - DAY_BEFORE
        )
        if (early & ~arms.canary).any():
            trial.remember(batch.take(early & ~arms.canary))
        for rows in [slice(None)] if rollout.spec.steps else self._between_looks(batch):
            trial.admit(select_arrivals(arms.take(rows), rollout.plan))

    def _between_looks(self, batch: Batch) -> Iterator[slice]:
        """It looks once the caller has dealt with each run of rows."""
        rollout, arrival = self.trial.rollout, batch.time + batch.duration
        plan = rollout.plan
        broken, start = self.violations(batch) & (batch.time >= rollout.started), 0
        while start < len(batch) and not rollout.final:
            due = int(np.searchsorted(arrival, self._view.clock + plan.settings.interval))
            stop = min(
                max(due, start + self._events_at_next_look - self._events, start), len(batch)
            )
            # As in the service, a violation is looked at at once, until a gate has stopped it.
            stopped = rollout.is_halted_for(Kind.GATE_SHARED, Kind.GATE_BROKEN)
            if urgent := not stopped and bool(broken[start:stop].any()):
                stop = start + int(broken[start:stop].argmax()) + 1
            if stop > start:
                yield slice(start, stop)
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
        if self.trial.look(self._view):
            self._flags.append((clock, _flag_of(self.trial.rollout, clock)))
        if self._on_look:
            self._on_look(self.trial.assess(self._view))
        gap = min(int(self._events * self._growth), _MOST_EVENTS_BETWEEN_LOOKS)
        self._events_at_next_look = self._events + max(gap, 1)
        if self._history is not None:
            remembered = self._history[-1].canary_units if self._history else 0
            if self.trial.state.evidence.canary_units > HISTORY_GROWTH * remembered:
                found = findings(self.trial.assess(self._view))
                self._history = remember(self._history, found, moment(clock))


def _flag_of(rollout: Rollout, now: float) -> Flag:
    """The flag that the service would be serving."""
    release = Release().following(rollout, Payloads())
    return live_flag_of(release, rollout) or split_of(rollout, Payloads(), release, now)


def _as_served(batch: Batch, spec: RolloutSpec, flags: Sequence[tuple[float, Flag]]) -> Batch:
    """Both halves of a mirrored pair, and otherwise the unit's own arm without its `pair`.

    A request follows the flag of its start. Units are hashes here, so they are drawn as columns.
    """
    on_canary, in_shadow, mirrored = np.zeros((3, len(batch)), bool)
    period = np.searchsorted([since for since, _ in flags], batch.time, side="right") - 1
    for number in np.unique(period[period >= 0]).tolist():
        _, flag = flags[number]
        rows = (period == number) & ~in_audiences(batch, flag.excepted)
        is_drawn = _draw(batch.unit, 1) < flag.weight
        on_canary |= rows & (is_drawn | in_audiences(batch, flag.audiences))
        if flag.mirror and spec.has_shadow:
            in_shadow |= rows
            mirrored |= rows & (_draw(batch.unit, 2) < flag.mirror)
    baseline, canary = map(batch.of_variant, spec.arms)
    served = replace(
        batch, pair=np.where(in_shadow, batch.pair, np.uint64(0)), shadow=canary & mirrored
    )
    return served.take(np.where(canary, on_canary | mirrored, ~(baseline & on_canary)))


def _draw(units: Hashes, purpose: int) -> Floats:
    """Each unit's fixed place from 0 to 1, as the flag gives it one."""
    return hash_rows(np.full((len(units), 3), purpose / 7), units) / 2.0**64
