"""One attempt: events come in, settle, and become evidence, and a look acts on it."""

import math
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from antimode.guard.assessment import Assessment
from antimode.guard.audience import AudienceEvidence
from antimode.guard.control import abandon_if_left, confirmed
from antimode.guard.decision import Action, Decision, Transition
from antimode.guard.health.absence import Absence
from antimode.guard.health.gates import GateRecord, gate_events
from antimode.guard.health.missing import Missing
from antimode.guard.inference.contradictions import sums_of
from antimode.guard.inference.evidence import Step, returns_of
from antimode.guard.intake.arms import BASELINE, CANARY, NEW, REPEATED, Arms
from antimode.guard.intake.arrivals import Arrivals, OtherRubric, Rows
from antimode.guard.intake.matching import BLOCK, Cohort, cohort_of
from antimode.guard.intake.pending import Pending
from antimode.guard.intake.traits import traits_of
from antimode.guard.report import wording
from antimode.guard.report.cases import worst_cases
from antimode.guard.report.findings import decision_of, findings
from antimode.guard.rollout import Rollout
from antimode.guard.trial_state import TrialState, View
from antimode.rubric.batch import Batch
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import COST, ERRORS, LATENCY
from antimode.stats.arrays import Flags, grown, run_starts

_LEAST_PAIRS, _MOST_UNITS, _GROWTH = 8, 4096, 16
"""Evidence enters in portions of a sixteenth of what is already in, within these bounds."""
DAY_BEFORE = 86400
_CHECKS_ON_RECORD = 10
_MOST_UNSORTED = 50_000
_SEARCH_GROWTH = 1.5
"""The search for a hidden slice is made again whenever its events have grown this much."""


class Trial:
    def __init__(
        self, rollout: Rollout, state: TrialState | None = None, promotes: bool = True
    ) -> None:
        """One that never `promotes` goes on through a pass, and can still halt after it."""
        self._promotes = promotes
        self.rollout, self.state = rollout, state or TrialState.empty(rollout.plan)
        self.pending = Pending(rollout.plan, rollout.started, self.state.progress)
        self._returns = returns_of(rollout.plan)
        self._unsorted: list[Arrivals] = []

    def remember(self, batch: Batch) -> None:
        """The baseline's events from the day before the start."""
        arms = Arms.of(batch, np.zeros(len(batch), bool))
        for name, events in gate_events(arms, self.rollout.plan.scales).items():
            self.state.gates[name].day_before += events.counts[BASELINE]
        self.state.routing.know(traits_of(batch, self.rollout.plan)[1])

    def admit(self, arrivals: Arrivals | OtherRubric) -> None:
        state = self.state
        if isinstance(arrivals, OtherRubric):
            state.other_rubric = arrivals.fingerprint
            return
        for name, events in arrivals.gates.items():
            state.gates.setdefault(name, GateRecord()).add(events)
        state.ranged += arrivals.ranged
        state.changed = sorted({*state.changed, *arrivals.changed})
        state.has_units |= bool(arrivals.rows.has_unit.any())
        state.lists_tools |= arrivals.lists_tools
        if not self.rollout.in_audience_step(arrivals.rows.time).any():
            state.routing.add(arrivals.rows, arrivals.traits)
        state.traits.name(arrivals.traits)
        self._unsorted.append(arrivals)
        if sum(len(waiting.rows) for waiting in self._unsorted) > _MOST_UNSORTED:
            self._sort_into_slices()

    def _sort_into_slices(self) -> None:
        """All that has come since the last look together, so that batching changes no slot."""
        plan, state, arrived, self._unsorted = self.rollout.plan, self.state, self._unsorted, []
        taken_over = state.slices.allot(plan, arrived) if arrived else []
        state.evidence.grow(len(state.slices.names))
        for slot, overflow in taken_over:
            state.evidence.clear(slot)
            state.missing.clear(slot)
            self.pending.move_slice(slot, overflow)
            if state.suspect is not None:
                state.suspect[slot : slot + 1] = 0
        for arrivals in arrived:
            suspect = [self.pending.admit(self._numbered(arrivals))]
            if arrivals.suspect:
                suspect.append(self._numbered(arrivals, arrivals.suspect).rows)
            for rows in suspect:
                self._suspect(rows)

    def _suspect(self, rows: Rows) -> None:
        """These are no evidence, but may still contradict a promotion."""
        state, rows = self.state, rows.take(~self.rollout.in_audience_step(rows.time))
        if not len(rows):
            return
        sums = sums_of(self.rollout.plan, state.evidence, rows)
        state.suspect = sums if state.suspect is None else sums + grown(state.suspect, len(sums))

    def restore(self, admitted: Iterable[Arrivals | OtherRubric]) -> None:
        """Take back, after a restart, arrivals that the state has already counted."""
        late = self.state.progress.late.copy()
        for arrivals in admitted:
            if isinstance(arrivals, Arrivals):
                self.pending.hold(self._numbered(arrivals))
        self.pending.drop_settled()
        self.state.progress.late = late

    def last_due(self, arrivals: Arrivals | OtherRubric) -> float:
        """Once the frontier has passed this, a restart no longer needs these arrivals."""
        if isinstance(arrivals, OtherRubric):
            return -math.inf
        return float(self.pending.due(arrivals.rows).max(initial=-math.inf))

    def _numbered(self, arrivals: Arrivals, rows: Rows | None = None) -> Arrivals:
        rows = rows or arrivals.rows
        slices = self.state.slices.numbered(self.rollout.plan, rows.slices, arrivals.slice_names)
        return msgspec.structs.replace(arrivals, rows=msgspec.structs.replace(rows, slices=slices))

    def look(self, view: View) -> Transition | None:
        """Take in what has settled, and move the rollout on if the evidence says so."""
        if self.rollout.final:
            return None
        for _ in self.gather(view):
            pass
        return self.conclude(view)

    def gather(self, view: View) -> Iterator[None]:
        """The first half of a look. It pauses after each portion, and ends once it must revert.

        In a pause, arrivals may be admitted only if they hold a broken gate.
        """
        self._follow_step()
        self._sort_into_slices()
        if self.assess(view).must_revert:
            return
        # Events come once more for each longer wait, with the criteria that have that wait.
        for lane in range(len(self.rollout.plan.waits)):
            for rows in self.pending.settle(math.inf if view.ended else view.clock, lane):
                for _ in self._take_in(rows, first_lane=lane == 0):
                    yield
                    if self.assess(view).must_revert:
                        return

    def conclude(self, view: View) -> Transition | None:
        rollout, state = self.rollout, self.state
        self._sort_into_slices()
        self.pending.drop_settled()
        if not view.stale:
            self.pending.widen_sample(view.now)
        rollout.sample, rollout.looked, state.view = state.progress.sample, view.now, view
        assessment = self.assess(view)
        self._test_afresh(assessment)
        verdict, grounds = assessment.verdict, assessment.grounds
        self._note_grounds(assessment)
        verdict = confirmed(rollout, verdict, grounds, view.now)
        if verdict != "revert" and (abandoned := abandon_if_left(rollout, grounds, view.now)):
            return abandoned
        if rollout.interruption == "over" and not view.stale and verdict in ("wait", "promote"):
            return self._act("resume", assessment)
        # A new cause is announced if the stop is only for the service's trouble, and then stays.
        is_news = verdict == "revert" or (verdict == "stop" and rollout.interruption)
        if rollout.verdict == "stop" and not is_news:
            verdict = "wait"
        passed, goes_on = verdict == "promote", rollout.waits_for_controller or not self._promotes
        if passed and (goes_on or rollout.next_step):
            rollout.proven |= assessment.stage.is_proof
        rollout.passing = passed and goes_on
        if verdict == "wait" or rollout.passing:
            return None
        return self._act("step" if passed and rollout.next_step else verdict, assessment)

    def _test_afresh(self, assessment: Assessment) -> None:
        """What cannot be bet on as it comes: running totals, and searches."""
        plan, state, progress = self.rollout.plan, self.state, self.state.progress
        lost = progress.set_aside | {"late": progress.late}
        state.missing.catch_up(plan, state.evidence.counts, lost, progress.in_question)
        state.evidence.ruled_out = assessment.reading.ruled_out
        age, ended = state.evidence.step.span, assessment.view.ended
        state.checkpoints.take_if_due(
            assessment.followed, assessment.stage, age, assessment.is_long_enough, ended
        )
        if state.traits.added > _SEARCH_GROWTH * state.traits.searched + BLOCK:
            found = state.traits.search(plan, state.slices.names)
            state.hidden = [concern for concern in found if concern.shown]
            state.traits.searched = state.traits.added

    def _note_grounds(self, assessment: Assessment) -> None:
        rollout, grounds, now = self.rollout, assessment.grounds, assessment.view.now
        if rollout.verdict == "stop":
            # A resume accepts the holds that stopped it, even if the pass has lapsed meanwhile.
            rollout.causes = sorted({*grounds.causes, *rollout.causes * bool(rollout.held_since)})
        else:
            held = assessment.is_waiting_in_vain and grounds.holds(rollout.accepted)
            rollout.held_since = (rollout.held_since or now) if held else None
            rollout.causes = sorted(grounds.causes)

    def assess(self, view: View) -> Assessment:
        return Assessment(self.rollout, self.state, self.pending, view)

    def decision(self, view: View) -> Decision:
        self._sort_into_slices()
        return decision_of(self.assess(view))

    def _follow_step(self) -> None:
        rollout, state = self.rollout, self.state
        if state.evidence.step.started != rollout.step_started:
            if rollout.spec.has_shadow and rollout.step == 1:
                state.evidence = state.evidence.after_shadow(rollout.plan)
                state.missing, state.absence = Missing(), Absence()
                state.shadow_requests = state.progress.requests
            slices, started = len(state.slices.names), rollout.step_started
            state.evidence.step = Step.begun(rollout.plan, slices, started, rollout.step)
            state.checkpoints.begin_step(state.totals)
            state.audience = AudienceEvidence()

    def _take_in(self, rows: Rows, first_lane: bool) -> Iterator[None]:
        """Like is compared with like: each kind of visitor's first windows, then later events."""
        plan, state = self.rollout.plan, self.state
        if self.rollout.spec.has_shadow and self.rollout.step:
            state.progress.leave("other_step", rows.by_arm(rows.pair > 0) * first_lane)
            rows = rows.take(rows.pair == 0)
        state.absence.watch_scores(plan, rows)
        self._watch_gates(rows)
        if (apart := self.rollout.in_audience_step(rows.time)).any():
            self._take_in_audience(rows.take(apart), first_lane)
            rows = rows.take(~apart)
        later = self.pending.is_later(rows)
        if not first_lane:
            rows.values[:, ERRORS] = SKIPPED
        kinds = np.where(later, REPEATED + 1, rows.visitor)
        for kind in np.unique(kinds).tolist():
            part = rows.take(kinds == kind)
            cohort = cohort_of(part)
            if first_lane:
                state.progress.leave("unmatched", part.by_arm() - cohort.served)
                self._watch_pairs(part, later=kind > REPEATED)
            self._watch_moved(cohort)
            if cohort.unmatched:
                self._suspect(cohort.unmatched)
            if kind > REPEATED:
                self._take_in_later(cohort, first_lane)
                continue
            least = _LEAST_PAIRS if cohort.members.paired.all() else BLOCK
            start, units = 0, len(cohort.members.began)
            while start < units:
                size = min(max(state.absence.arms[0].chances // _GROWTH, least), _MOST_UNITS)
                stop = units if units - start < 1.5 * size else start + size
                self._take_in_first(cohort.units(start, stop), kind, first_lane)
                start = stop
                yield

    def _take_in_audience(self, rows: Rows, first_lane: bool) -> None:
        state, step = self.state, self.state.evidence.step
        if first_lane:
            state.progress.leave("audience", rows.by_arm())
            state.units += len(np.unique(rows.unit[~self.pending.is_later(rows)]))
        if len(rows := rows.take(rows.time >= step.started)):
            step.note_times(rows)
            step.units += first_lane * len(rows.units(rows.canary)[CANARY])
            state.audience.add(self.rollout.plan, rows, first_lane)

    def _watch_pairs(self, rows: Rows, later: bool) -> None:
        """A `mirror` may be drawn by the request or by the unit, so later pairs need it whole."""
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
        weight = rollout.weights_at(units.began)
        due = np.where(units.paired, np.c_[[1, rollout.spec.mirror or 1]], [1 - weight, weight])
        state.absence.watch_arms(units.began, units.answered, due.T)
        went_on = ~units.paired & canary & (units.requests > 1) & ~rollout.near_outage(units.began)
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
        """The canary's answers to the baseline's units, beside the baseline's own later ones."""
        rows, served = cohort.rows, cohort.served_by_canary
        moved = served & (~rows.canary | self.state.totals.began_on_other_arm(rows))
        if moved.any():
            beside = ~served & (rows.time > rows.began)
            rows = msgspec.structs.replace(rows, canary=served).take(moved | beside)
            # A unit that changes arms loses its cached prompt, whichever variant is better.
            rows.values[:, [LATENCY, COST]] = SKIPPED
            self._suspect(rows)

    def _take_in_first(self, portion: Cohort, visitor: int, first_lane: bool) -> None:
        rollout, state, rows = self.rollout, self.state, portion.rows
        if first_lane:
            self._watch_units(portion, visitor)
            state.progress.used += portion.served
        if not len(rows):
            return
        self._follow_units(rows, later=False)
        # After a rise within a step, its units are already in that step's evidence.
        again = visitor == REPEATED and rollout.epochs[-1] > rollout.step_started
        in_step = bool(rows.began[0] >= rollout.step_started) and not again
        state.evidence.add(rollout.plan, self._returns, portion, first_lane, in_step)
        self._note(portion)

    def _take_in_later(self, cohort: Cohort, first_lane: bool) -> None:
        state = self.state
        if len(cohort.rows):
            followed = self._follow_units(cohort.rows, later=True)
            self._note(cohort)
            if first_lane:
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

    def _act(self, action: Action, assessment: Assessment) -> Transition:
        rollout, spec, now = self.rollout, self.rollout.spec, assessment.view.now
        decision, grounds = findings(assessment), assessment.grounds
        causes = [check for check in decision.checks if check.halts][:_CHECKS_ON_RECORD]
        if action == "revert":
            why = wording.failure(decision, grounds.breach)
            reason = f"Revert {spec.canary}: {why} Send all traffic back to {spec.baseline}."
        elif action == "stop":
            why = wording.stoppage(decision, grounds, "the guard", rollout.accepted)
            reason = f"Stop {spec.canary}: {why} Hold its weight until someone resumes or reverts."
        elif action == "resume":
            reason = f"Resume {spec.canary}: the guard has caught up, and nothing was lost."
        elif action == "step" and (step := rollout.next_step):
            why = wording.success(decision, assessment.stage)
            raised = f"Raise {spec.canary} to {100 * step.weight:.3g}%"
            reason = (
                f"{f'Give {spec.canary} to {step.audience}' if step.audience else raised}: {why}"
            )
            # Nothing acts on an observed pass, so the traffic stays as it is.
            rollout.begin_step(rollout.weight if spec.observe_only else step.weight, now)
            self._follow_step()
        else:
            why = wording.success(decision, assessment.stage) + wording.saving(decision)
            reason = f"Promote {spec.canary}: {why}"
        return rollout.record(action, reason, now, "guard", decision.canary_units, causes)
