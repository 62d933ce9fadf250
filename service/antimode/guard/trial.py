"""One attempt: events come in, settle, and become evidence, and a look acts on it."""

import math
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from antimode.guard.assessment import Assessment
from antimode.guard.audience import AudienceEvidence
from antimode.guard.cause import FINAL, names_of
from antimode.guard.control import abandon_if_left, confirmed
from antimode.guard.decision import Action, Decision, Transition
from antimode.guard.health.absence import Absence
from antimode.guard.health.gates import gate_events
from antimode.guard.health.missing import Missing
from antimode.guard.inference.evidence import StepEvidence
from antimode.guard.inference.long_units import in_all_answers
from antimode.guard.intake.arms import BASELINE, Arms
from antimode.guard.intake.arrivals import Arrivals, OtherRubric
from antimode.guard.intake.matching import BLOCK
from antimode.guard.intake.pending import Pending
from antimode.guard.intake.traits import traits_of
from antimode.guard.observer import Observer
from antimode.guard.report import wording
from antimode.guard.report.findings import decision_of, findings
from antimode.guard.report.waiting import unmatched_audiences
from antimode.guard.rollout import Rollout
from antimode.guard.trial_state import TrialState, View
from antimode.rubric.batch import Batch

DAY_BEFORE = 86400
_CHECKS_ON_RECORD = 10
_MOST_UNSORTED = 50_000
"""Past this many events, arrivals are sorted into slices without waiting for a look."""
_SEARCH_GROWTH = 1.5
"""The searches for hidden harm are made again whenever their events have grown this much."""


class Trial:
    def __init__(
        self, rollout: Rollout, state: TrialState | None = None, promotes: bool = True
    ) -> None:
        """With `promotes=False` it runs on after its last pass, so that it can still halt."""
        self._promotes = promotes
        self.rollout, self.state = rollout, state or TrialState.empty(rollout.plan)
        self.pending = Pending(rollout.plan, rollout.started, self.state.progress)
        self._unsorted: list[Arrivals] = []

    @property
    def _observer(self) -> Observer:
        return Observer(self.rollout, self.state, self.pending)

    def remember(self, batch: Batch) -> None:
        """Takes the baseline's events from the day before the start."""
        arms = Arms.of(batch, np.zeros(len(batch), bool))
        for name, events in gate_events(arms, self.rollout.plan.scales).items():
            self.state.gates[name].day_before += events.counts[BASELINE]
        self.state.routing.know(traits_of(batch, self.rollout.plan)[1])

    def admit(self, arrivals: Arrivals | OtherRubric) -> None:
        state = self.state
        if isinstance(arrivals, OtherRubric):
            state.other_rubric = arrivals.fingerprint
            return
        state.note(arrivals)
        if not self.rollout.in_audience_step(arrivals.rows.time).any():
            state.routing.add(arrivals.rows, arrivals.traits)
        state.traits.name(arrivals.traits)
        self._unsorted.append(arrivals)
        if sum(len(waiting.rows) for waiting in self._unsorted) > _MOST_UNSORTED:
            self._sort_into_slices()

    def _sort_into_slices(self) -> None:
        """Takes all arrivals since the last look together, so that batching changes no slot."""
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
            self._observer.suspect(self.pending.admit(self._numbered(arrivals)))
            if rows := arrivals.suspect:
                self._observer.suspect(state.slices.numbered(plan, rows, arrivals.slice_names))

    def restore(self, admitted: Iterable[Arrivals | OtherRubric]) -> None:
        """Take back, after a restart, arrivals that the state has already counted."""
        counted = dict(self.state.progress.set_aside)
        for arrivals in admitted:
            if isinstance(arrivals, Arrivals):
                self.pending.hold(self._numbered(arrivals))
        self.pending.drop_settled()
        self.state.progress.set_aside = counted

    def last_due(self, arrivals: Arrivals | OtherRubric) -> float:
        """Once the frontier has passed this, a restart no longer needs these arrivals."""
        if isinstance(arrivals, OtherRubric):
            return -math.inf
        return float(self.pending.due(arrivals.rows).max(initial=-math.inf))

    def _numbered(self, arrivals: Arrivals) -> Arrivals:
        rows = self.state.slices.numbered(self.rollout.plan, arrivals.rows, arrivals.slice_names)
        return msgspec.structs.replace(arrivals, rows=rows)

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
        for wait_index in range(len(self.rollout.plan.waits)):
            for rows in self.pending.settle(math.inf if view.ended else view.clock, wait_index):
                for _ in self._observer.take_in(rows, first_wait=wait_index == 0):
                    yield
                    if self.assess(view).must_revert:
                        return

    def conclude(self, view: View) -> Transition | None:
        """The second half of a look, which acts on the evidence."""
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
        # A stop stays until it becomes a revert. Only one for the service's own trouble gives way
        # to a new stop, which the guard then does not lift.
        is_news = verdict == "revert" or (verdict == "stop" and rollout.interruption)
        if rollout.verdict == "stop" and not is_news:
            verdict = "wait"
        passed, stays = verdict == "promote", rollout.waits_for_controller or not self._promotes
        if passed and (stays or rollout.next_step):
            rollout.proven |= assessment.stage.is_proof
        rollout.passing = passed and stays
        if verdict == "wait" or rollout.passing:
            return None
        return self._act("step" if passed and rollout.next_step else verdict, assessment)

    def _test_afresh(self, assessment: Assessment) -> None:
        """Repeats the tests that cannot follow each event: on running totals, and the searches."""
        plan, state, progress = self.rollout.plan, self.state, self.state.progress
        state.missing.catch_up(
            plan, state.evidence.counts, progress.set_aside, progress.used_or_lost
        )
        state.evidence.ruled_out = assessment.sequential.ruled_out
        age, ended = state.evidence.step.span, assessment.view.ended
        state.checkpoints.take_if_due(
            assessment.totals_tests, assessment.stage, age, assessment.is_long_enough, ended
        )
        if state.traits.added > _SEARCH_GROWTH * state.traits.searched + BLOCK:
            found = [*state.traits.search(plan, state.slices.names)]
            found += in_all_answers(assessment.totals_tests)
            state.hidden = [objection for objection in found if objection.stops]
            state.traits.searched = state.traits.added

    def _note_grounds(self, assessment: Assessment) -> None:
        rollout, grounds, now = self.rollout, assessment.grounds, assessment.view.now
        if rollout.verdict == "stop":
            # A resume accepts the holds that stopped it, even if the pass has lapsed meanwhile.
            earlier = rollout.causes if rollout.held_since else []
            rollout.causes = sorted({*grounds.causes, *earlier})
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
            state.evidence.step = StepEvidence.begun(rollout.plan, slices, started, rollout.step)
            state.checkpoints.begin_step(state.totals)
            state.audience = AudienceEvidence()

    def _act(self, action: Action, assessment: Assessment) -> Transition:
        rollout, spec, now = self.rollout, self.rollout.spec, assessment.view.now
        decision, grounds = findings(assessment), assessment.grounds
        halting = [check for check in decision.checks if check.halts][:_CHECKS_ON_RECORD]
        if action == "revert":
            why = wording.failure(decision, grounds.breach)
            reason = f"Revert {spec.canary}: {why} Send all traffic back to {spec.baseline}."
        elif action == "stop":
            why = wording.stoppage(decision, grounds, "the guard", rollout.accepted)
            why += "".join(f" Note that {c}." for c in unmatched_audiences(assessment))
            goes_on = "restarts" if rollout.is_halted_for(*FINAL) else "resumes"
            reason = (
                f"Stop {spec.canary}: {why} Hold its weight until someone {goes_on} or reverts."
            )
        elif action == "resume":
            reason = f"Resume {spec.canary}: the guard has caught up, and nothing was lost."
        elif action == "step" and (step := rollout.next_step):
            why = wording.success(decision, assessment.stage)
            verb = "Give" if step.audience else "Raise"
            goal = step.audience or f"{100 * step.weight:.3g}%"
            reason = f"{verb} {spec.canary} to {goal}: {why}"
            # Nothing acts on an observed pass, so the traffic stays as it is.
            rollout.begin_step(rollout.weight if spec.observe_only else step.weight, now)
            self._follow_step()
        else:
            why = wording.success(decision, assessment.stage) + wording.saving(decision)
            reason = f"Promote {spec.canary}: {why}"
        causes = names_of(grounds.causes) if action in ("stop", "revert") else []
        return rollout.record(action, reason, now, "guard", decision.canary_units, halting, causes)
