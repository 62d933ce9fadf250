"""Settled events become evidence, and are counted for what may be missing."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from antimode.guard.inference.contradictions import sums_of
from antimode.guard.intake.arms import CANARY, NEW, REPEATED
from antimode.guard.intake.arrivals import Rows
from antimode.guard.intake.matching import BLOCK, Cohort, cohort_of
from antimode.guard.intake.pending import Pending
from antimode.guard.report.cases import worst_cases
from antimode.guard.rollout import Rollout
from antimode.guard.trial_state import TrialState
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import COST, ERRORS, LATENCY
from antimode.stats.arrays import Flags, distinct, grown, run_starts

_LEAST_PAIRS, _MOST_UNITS, _GROWTH = 8, 4096, 16
"""Evidence enters in portions of a sixteenth of what is already in, within these bounds."""
_LATER = REPEATED + 1
"""Stands beside the kinds of visitor, for the events after a unit's first window."""


@dataclass
class Observer:
    rollout: Rollout
    state: TrialState
    pending: Pending

    def take_in(self, rows: Rows, first_wait: bool) -> Iterator[None]:
        """Takes in the first windows of each kind of visitor, and then units' later events.

        Rows come once for each of the plan's waits, but are counted only at the `first_wait`.
        """
        plan, state = self.rollout.plan, self.state
        if self.rollout.spec.has_shadow and self.rollout.step:
            state.progress.leave("other_step", rows.by_arm(rows.pair > 0) * first_wait)
            rows = rows.take(rows.pair == 0)
        state.absence.watch_scores(plan, rows)
        self._watch_gates(rows)
        if (apart := self.rollout.in_audience_step(rows.time)).any():
            self._take_in_audience(rows.take(apart), first_wait)
            rows = rows.take(~apart)
        later = self.pending.is_later(rows)
        if not first_wait:
            rows.values[:, ERRORS] = SKIPPED
        kinds = np.where(later, _LATER, rows.visitor)
        for kind in distinct(kinds).tolist():
            part = rows.take(kinds == kind)
            cohort = cohort_of(part)
            if first_wait:
                state.progress.leave("unmatched", part.by_arm() - cohort.served)
                self._watch_pairs(part, later=kind == _LATER)
            self._watch_moved(cohort)
            if cohort.unmatched:
                self.suspect(cohort.unmatched)
            if kind == _LATER:
                self._take_in_later(cohort, first_wait)
                continue
            least = _LEAST_PAIRS if cohort.members.paired.all() else BLOCK
            start, units = 0, len(cohort.members.began)
            while start < units:
                size = min(max(state.absence.arms[0].chances // _GROWTH, least), _MOST_UNITS)
                stop = units if units - start < 1.5 * size else start + size
                self._take_in_first(cohort.units(start, stop), kind, first_wait)
                start = stop
                yield

    def _take_in_audience(self, rows: Rows, first_wait: bool) -> None:
        state, step = self.state, self.state.evidence.step
        if first_wait:
            state.progress.leave("audience", rows.by_arm())
            state.units += len(np.unique(rows.unit[~self.pending.is_later(rows)]))
        if len(rows := rows.take(rows.time >= step.started)):
            step.note_times(rows)
            step.units += first_wait * len(rows.units(rows.canary)[CANARY])
            state.audience.add(self.rollout.plan, rows, first_wait)

    def _watch_pairs(self, rows: Rows, later: bool) -> None:
        """Counts unanswered pairs. A unit's later ones count only if every pair is mirrored."""
        state, mirror = self.state, self.rollout.spec.mirror or 1.0
        if not state.absence.arms[CANARY].came:
            # A canary that is still starting up has dropped nothing: until it speaks, it is silent.
            rows = rows.take(rows.began >= rows.began[rows.canary].min(initial=np.inf))
        if not later or mirror == 1:
            state.missing.watch_pairs(rows, len(state.slices.names), mirror)

    def _watch_units(self, portion: Cohort, visitor: int) -> None:
        rollout, state, units, rows = self.rollout, self.state, portion.members, portion.rows
        canary, heard = units.answered[:, CANARY] > 0, state.absence.arms[CANARY].came > 0
        state.units += len(canary)
        state.paired_units += int(units.paired.sum())
        state.serves_returning |= visitor != NEW and bool(canary.any())
        # A router may keep returning units on the baseline, so the weight promises none of them.
        if visitor != NEW and heard and not (state.serves_returning or units.paired.any()):
            return
        weight, cut_off = rollout.weights_at(units.began), rollout.near_outage(units.began)
        # By arm and unit: the chance that the arm should have answered.
        due = np.where(units.paired, np.c_[[1, rollout.spec.mirror or 1]], [1 - weight, weight])
        state.absence.watch_arms(units.began, units.answered, np.where(cut_off, 0, due).T)
        went_on = ~units.paired & canary & (units.requests > 1) & ~cut_off
        state.missing.watch_stickiness(units.crossed[went_on])
        live = (np.logical_or.accumulate(canary) | heard)[portion.unit]
        if visitor == NEW and (first := run_starts(portion.unit) & (rows.pair == 0) & live).any():
            slices, weight = len(state.slices.names), weight[portion.unit[first]]
            state.missing.watch_split(rows.take(first), weight, slices, rollout.corrections)

    def _watch_gates(self, rows: Rows) -> None:
        """A gate whose score is awaited has missed an answer only once that has settled."""
        plan = self.rollout.plan
        for column in plan.gates:
            unread = np.isnan(rows.values[:, column]) & (rows.values[:, ERRORS] != 1)
            if plan.scales[column].wait and (applies := rows.values[:, column] != SKIPPED).any():
                self.state.gates[plan.scales[column].name].miss(
                    rows.by_arm(unread), rows.units(applies), rows.units(unread)
                )

    def _watch_moved(self, cohort: Cohort) -> None:
        """Where the canary answered the baseline's units, compares it with the baseline's own."""
        rows, served = cohort.rows, cohort.served_by_canary
        moved = served & (~rows.canary | self.state.totals.began_on_other_arm(rows))
        if moved.any():
            beside = ~served & (rows.time > rows.began)
            rows = msgspec.structs.replace(rows, canary=served).take(moved | beside)
            # A unit that changes arms loses its cached prompt, whichever variant is better.
            rows.values[:, [LATENCY, COST]] = SKIPPED
            self.suspect(rows)

    def _take_in_first(self, portion: Cohort, visitor: int, first_wait: bool) -> None:
        rollout, state, rows = self.rollout, self.state, portion.rows
        if first_wait:
            self._watch_units(portion, visitor)
            state.progress.used += portion.served
        if not len(rows):
            return
        self._follow_units(rows, later=False)
        # After a rise within a step, its units are already in that step's evidence.
        again = visitor == REPEATED and rollout.epochs[-1] > rollout.step_started
        in_step = bool(rows.began[0] >= rollout.step_started) and not again
        state.evidence.add(rollout.plan, portion, first_wait, in_step)
        self._note(portion)

    def _take_in_later(self, cohort: Cohort, first_wait: bool) -> None:
        state = self.state
        if len(cohort.rows):
            followed = self._follow_units(cohort.rows, later=True)
            self._note(cohort)
            if first_wait:
                used = np.bincount(cohort.served_by_canary[followed], minlength=2)
                state.progress.used += used
                state.progress.leave("not_followed", cohort.served - used)

    def _follow_units(self, rows: Rows, later: bool) -> Flags:
        plan, state, step = self.rollout.plan, self.state, self.state.evidence.step
        step.note_times(rows)
        warming = step.is_warming(plan, rows.time)
        state.missing.watch_outliers(plan, rows, state.evidence.counts.thresholds(), later)
        state.traits.add(plan, rows, unseen=self.rollout.in_shadow)
        # Where some events have a unit, the others are units of one request beside them.
        if plan.follows_single_requests or len(state.totals.keys) or rows.has_unit.any():
            return state.totals.add(plan, rows, later, warming, state.progress.least_sample)
        return np.zeros(len(rows), bool)

    def _note(self, cohort: Cohort) -> None:
        state, notes = self.state, self.pending.notes.__getitem__
        state.cases = worst_cases(self.rollout.plan, cohort, notes, state.slices.names, state.cases)
        state.digest = (state.digest + cohort.rows.digest()) % 2**64

    def suspect(self, rows: Rows) -> None:
        """Sums rows that are no evidence, since they may still contradict a promotion."""
        state, rows = self.state, rows.take(~self.rollout.in_audience_step(rows.time))
        if not len(rows):
            return
        sums = sums_of(self.rollout.plan, state.evidence, rows)
        state.suspect = sums if state.suspect is None else sums + grown(state.suspect, len(sums))
