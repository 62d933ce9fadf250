"""What an attempt's evidence amounts to at one look. It changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.decision import Check, Verdict
from antimode.guard.health.absence import absent_fields, out_of_range, ungated, unseen_tools
from antimode.guard.inference import labels
from antimode.guard.inference.checkpoints import SHARE_OF_ALPHA
from antimode.guard.inference.contradictions import Contradictions
from antimode.guard.inference.coverage import Coverage, coverage, has_been_checked
from antimode.guard.inference.sequential import HarmTests, SequentialTests
from antimode.guard.inference.totals import BEGAN
from antimode.guard.inference.totals_tests import TotalsTest, TotalsTests
from antimode.guard.intake.arms import CANARY
from antimode.guard.intake.pending import Pending
from antimode.guard.ramp import Need, Stage
from antimode.guard.rollout import Rollout
from antimode.guard.trial_state import TrialState, View
from antimode.guard.verdict import FAIL, WORSE, Grounds, halting
from antimode.rubric.scored import ESCALATION
from antimode.schema import format_duration
from antimode.stats.arrays import Flags, Ints

_UNSETTLED_READ = 32_768
"""Before a pass, this many of the newest unsettled events are searched for harm."""
_LONGEST_HOLD = 86400
_FEWEST_RETURNS = 30
_DRYING_UP = 0.6
"""New units are running out if the second half of a step brings under this share of the first's."""


@dataclass
class Assessment:
    rollout: Rollout
    state: TrialState
    pending: Pending
    view: View

    @cached_property
    def stage(self) -> Stage:
        return self.rollout.stages[0]

    @property
    def follows_units(self) -> bool:
        return self.state.has_units or self.rollout.plan.follows_single_requests

    @property
    def window(self) -> float:
        """The seconds that a unit's first observation takes to complete."""
        return self.rollout.plan.settings.unit_window if self.state.has_units else 0

    @property
    def is_paired(self) -> bool:
        if self.rollout.spec.has_shadow:
            return self.rollout.in_shadow
        return 2 * self.state.paired_units > self.state.units

    @cached_property
    def _left_to_totals(self) -> Flags:
        """Escalation is judged on units' totals, if any, since it may come after a first window."""
        rules = self.rollout.plan.rules
        return np.array([r.column == ESCALATION and self.state.has_units for r in rules], bool)

    @cached_property
    def covered(self) -> Coverage:
        plan, state = self.rollout.plan, self.state
        waived = [c.slice for c in self.rollout.accepted if c.kind == Kind.DROPPED_SLICE]
        optional = state.missing.set_by_variant(plan, state.slices)
        optional |= np.isin(state.slices.names, waived)
        found = coverage(plan, state.evidence.counts, optional)
        return found._replace(required=found.required & ~self._left_to_totals)

    @cached_property
    def harm(self) -> HarmTests:
        plan, state = self.rollout.plan, self.state
        of_totals = SHARE_OF_ALPHA if self.follows_units else 0
        of_labels = labels.SHARE_OF_ALPHA if plan.label_rules else 0
        # A shadow step and the steps after it are two experiments.
        share = (1 - (of_totals + of_labels)) / (2 if self.rollout.spec.has_shadow else 1)
        alphas = plan.alphas(np.array(state.slices.shares)) * share
        return HarmTests(plan, state.evidence, alphas, self._left_to_totals)

    @cached_property
    def sequential(self) -> SequentialTests:
        missing_share = self.state.missing.missing_share(self.rollout.corrections)
        return SequentialTests(self.harm, self.covered.margins, missing_share)

    @cached_property
    def totals_tests(self) -> TotalsTests:
        rollout, settled = self.rollout, self.state.progress.frontiers[0]
        after_shadow = rollout.spec.has_shadow and not rollout.in_shadow
        return TotalsTests(
            rollout.plan, self.state.totals, settled, rollout.epochs[-1], after_shadow
        )

    @cached_property
    def _misrouted(self) -> list[Objection]:
        return list(self.state.routing.objections())

    @property
    def _is_trusted(self) -> bool:
        """Routing by an attribute voids the tests, unless a person has accepted it."""
        return not self._misrouted or Cause(Kind.ROUTING) in self.rollout.accepted

    @cached_property
    def states(self) -> Ints:
        states = self.harm.states(passed=self.sequential.clears(Need(in_slices=True)))
        return np.minimum(states, FAIL if self._is_trusted else WORSE)

    @property
    def must_revert(self) -> bool:
        """Whether a bet or a gate has failed: quicker than `verdict`, for use within a look."""
        if not self.rollout.spec.auto_revert:
            return False
        failed = self.harm.failed.any() and (self.harm.states() == FAIL).any()
        broken = any(gate.failure for gate in self.state.gates.values())
        return broken or bool(failed and self._is_trusted)

    @property
    def is_long_enough(self) -> bool:
        """The step has the units and the time to pass."""
        step = self.state.evidence.step
        return step.units >= self.stage.least_units and step.span >= self.stage.least

    @cached_property
    def units_left(self) -> float:
        """The canary's further units in this step. Where the same users return, new ones dry up."""
        totals, step = self.state.totals, self.state.evidence.step
        ours = totals.canary & self.totals_tests.since_last_rise()
        began, window = totals.facts[ours, BEGAN], self.rollout.plan.settings.unit_window
        late = int((began > step.last - step.span / 2).sum())
        decay, returning = late / max(len(began) - late, 1), totals.events[ours, 1].sum()
        dries_up = returning >= max(len(began), _FEWEST_RETURNS) and decay <= _DRYING_UP
        if not dries_up or step.span < 4 * window:
            return np.inf
        return step.units * decay**2 / (1 - decay**2)

    @cached_property
    def blocking(self) -> Flags:
        """By slice and rule: this step is waiting for the check."""
        plan, blocking = self.rollout.plan, np.zeros_like(self.covered.required)
        asked = self.covered.required & self.stage.asked(plan, plan.rules)
        for need in self.stage.needs:
            cleared = self.sequential.clears(need)
            blocking[: len(cleared)] |= asked[: len(cleared)] & ~cleared
        return blocking

    def waits_for(self, test: TotalsTest) -> bool:
        return test.blocks(self.rollout.plan, self.stage)

    @cached_property
    def gross_checks(self) -> list[Check]:
        """An audience's step has these checks in place of all others."""
        return [*self.state.audience.checks(self.rollout.plan)] if self.stage.audience else []

    @cached_property
    def label_checks(self) -> list[Check]:
        """People label few answers, so only the step that gives the whole proof waits for them."""
        plan, evidence = self.rollout.plan, self.state.labels
        rules = (rule for rule in plan.label_rules if rule.metric in evidence)
        return [evidence[rule.metric].check(plan, rule, self.stage.needs_slices) for rule in rules]

    @cached_property
    def has_passed(self) -> bool:
        plan, state = self.rollout.plan, self.state
        if self.view.stale or not self.is_long_enough:
            return False
        if self.stage.audience:
            return bool(self.gross_checks) and not any(c.blocking for c in self.gross_checks)
        return (
            has_been_checked(plan, state.evidence.counts, state.gates)
            and (state.checkpoints.could_pass or not self.follows_units)
            and not any(map(self.waits_for, state.checkpoints.tests))
            and not self.blocking.any()
            and not any(check.blocking for check in self.label_checks)
        )

    @cached_property
    def is_waiting_in_vain(self) -> bool:
        """More traffic will not help: the checks have passed, or the units will never come."""
        lacking = self.stage.least_units - self.state.evidence.step.units
        return self.has_passed or (lacking > 0 and self.units_left < lacking)

    @cached_property
    def grounds(self) -> Grounds:
        rollout, plan, state = self.rollout, self.rollout.plan, self.state
        checks = [*halting(plan, state.slices.names, self.harm.states())]
        checks += [(*t.name, t.state(plan)) for t in state.checkpoints.tests if t.is_beyond]
        checks += [(c.metric, c.slice, c.state) for c in (*self.gross_checks, *self.label_checks)]
        objections = [*self._objections()]
        if self.is_waiting_in_vain and not self.stage.audience:
            confirmed = [objection.cause for objection in state.hidden]
            objections += [o for o in self._contradictions() if o.cause not in confirmed]
        # A hold may last as long as the step took until it began.
        since = rollout.held_since or np.inf
        patience = min(since - rollout.step_started, _LONGEST_HOLD)
        overdue = self.is_waiting_in_vain and self.view.now - since >= patience
        trusted = checks if self._is_trusted else []
        return Grounds.of(trusted, state.gates, objections, self.has_passed, overdue)

    @property
    def verdict(self) -> Verdict:
        return self.grounds.verdict(self.rollout.accepted, self.rollout.spec.auto_revert)

    def _objections(self) -> Iterator[Objection]:
        rollout, plan, state, view = self.rollout, self.rollout.plan, self.state, self.view
        arms, counts = rollout.spec.arms, state.evidence.counts
        again = f"Start a new attempt: antimode rollout restart {rollout.spec.name}"
        if view.loss:
            yield Objection(Cause(Kind.LOSS), f"events were lost: {view.loss}. {again}")
        if state.changed or state.other_rubric:
            what = ", ".join(state.changed) or f"now {state.other_rubric}"
            sentence = f"the rubric or the slices changed ({what}), and events scored that way"
            yield Objection(Cause(Kind.RUBRIC), f"{sentence} are not evidence. {again}")
        yield from self._misrouted
        for name, gate in state.gates.items():
            yield from gate.objections(name, arms)
        yield from ungated(plan, counts, state.gates)
        yield from unseen_tools(plan, counts.applies[0, CANARY], state.lists_tools)
        yield from out_of_range(plan, state.ranged)
        settled = min(state.progress.frontiers[0] - self.window, view.clock)
        yield from state.absence.objections(rollout, settled, view.ended)
        yield from absent_fields(plan, arms, counts, state.progress.with_unit)
        yield from state.missing.objections(plan, arms, counts, state.slices, rollout.corrections)
        yield from state.hidden
        if rollout.deadline is not None and view.now >= rollout.deadline:
            allowed = format_duration(rollout.deadline - rollout.started)
            sentence = f"the deadline of {allowed} has passed without a decision"
            yield Objection(Cause(Kind.DEADLINE), f"{sentence}. Resume to keep gathering evidence")

    def _contradictions(self) -> Iterator[Objection]:
        state, plan = self.state, self.rollout.plan
        found = Contradictions(self.harm, state.slices.names)
        yield from found.in_evidence()
        yield from found.in_own_slices()
        if self.follows_units:
            yield from found.in_totals(self.totals_tests)
        if state.suspect is not None:
            yield from found.in_set_aside(state.suspect)
        unsettled = self.pending.latest(_UNSETTLED_READ)
        if unsettled and (
            unsettled := unsettled.take(~self.rollout.in_audience_step(unsettled.time))
        ):
            yield from found.in_unsettled(unsettled)
        yield from state.traits.search(plan, state.slices.names)
