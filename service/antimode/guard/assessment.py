"""What an attempt's evidence amounts to at one look. It changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from antimode.guard.concern import Concern
from antimode.guard.decision import Verdict
from antimode.guard.health import routing
from antimode.guard.health.dropped_slices import unanswered_concerns
from antimode.guard.health.outage import gate_concerns, outage_concerns, survivor_concerns
from antimode.guard.health.runaways import runaway_concerns
from antimode.guard.health.traffic import (
    complaint_concerns,
    deadline_concerns,
    field_concerns,
    lost_concerns,
    range_concerns,
    unit_concerns,
)
from antimode.guard.inference.checkpoints import SHARE_OF_ALPHA
from antimode.guard.inference.contradictions import Contradictions
from antimode.guard.inference.coverage import vouches
from antimode.guard.inference.evidence import Returns
from antimode.guard.inference.sequential import Reading
from antimode.guard.inference.totals import SCOPES
from antimode.guard.intake.pending import Pending
from antimode.guard.rollout import Rollout
from antimode.guard.trial_state import TrialState, View
from antimode.guard.verdict import FAIL, PASS, WORSE, Grounds, halting
from antimode.stats.arrays import Ints

_UNSETTLED_READ = 32_768


@dataclass
class Assessment:
    rollout: Rollout
    state: TrialState
    returns: Returns
    pending: Pending
    view: View

    @cached_property
    def reading(self) -> Reading:
        plan, state = self.rollout.plan, self.state
        followed = state.has_units or bool(plan.cost_per_unit and plan.cost_per_unit.required)
        alphas = plan.alphas(np.array(state.slices.shares)) * (1 - SHARE_OF_ALPHA * followed)
        # A shadow step and the steps after it are two experiments.
        return Reading(
            plan, state.evidence, self.returns, alphas / (1 + self.rollout.spec.has_shadow)
        )

    @cached_property
    def _misrouted(self) -> list[Concern]:
        return list(self.state.routing.concerns())

    @property
    def _is_trusted(self) -> bool:
        """Where events are not independent, the tests show nothing."""
        return not self._misrouted or routing.CAUSE in self.rollout.accepted

    @cached_property
    def states(self) -> Ints:
        return np.minimum(self.reading.states(), FAIL if self._is_trusted else WORSE)

    @property
    def must_revert(self) -> bool:
        """Quicker than `verdict`, for asking between portions."""
        return self.rollout.spec.auto_revert and (
            any(gate.failure for gate in self.state.gates.values())
            or (bool((self.reading.states(passes=False) == FAIL).any()) and self._is_trusted)
        )

    @property
    def is_ripe(self) -> bool:
        """The step has the units and the time to pass."""
        settings, step = self.rollout.plan.settings, self.state.evidence.step
        return step.units >= settings.min_units and step.span >= settings.min_duration

    @cached_property
    def grounds(self) -> Grounds:
        plan, state, names = self.rollout.plan, self.state, self.state.slices.names
        vouched = (
            not self.view.stale
            and self.is_ripe
            and vouches(
                plan,
                names,
                state.evidence.counts,
                self.states == PASS,
                state.gates,
                self.rollout.in_shadow,
            )
            and state.checkpoints.vouch(plan, state.totals)
        )
        checks = [*halting(plan, names, self.reading.states(passes=False))] + [
            (plan.unit_rules[test.rule].metric, SCOPES[test.scope], test.state(plan))
            for test in state.checkpoints.tests
            if test.excess[0] > test.margin
        ]
        concerns = [*self._concerns(), *(self._contradictions() if vouched else ())]
        return Grounds.of(checks if self._is_trusted else [], state.gates, concerns, vouched)

    @property
    def verdict(self) -> Verdict:
        return self.grounds.verdict(self.rollout.accepted, self.rollout.spec.auto_revert)

    def _concerns(self) -> Iterator[Concern]:
        rollout, plan, state, view = self.rollout, self.rollout.plan, self.state, self.view
        names, counts = (rollout.spec.baseline, rollout.spec.canary), state.evidence.counts
        progress, again = (
            state.progress,
            f"Start a new attempt: antimode rollout restart {rollout.spec.name}",
        )
        if view.loss:
            yield Concern("loss", f"events were lost: {view.loss}. {again}", waivable=False)
        if state.changed or state.other_rubric:
            what = ", ".join(state.changed) or f"now {state.other_rubric}"
            sentence = f"the rubric or the slices changed ({what}), and events scored that way"
            yield Concern("rubric", f"{sentence} are not evidence. {again}", waivable=False)
        yield from self._misrouted
        for name, gate in state.gates.items():
            yield from gate.concerns(name, names)
        yield from range_concerns(plan, state.ranged)
        yield from unit_concerns(names, progress.with_unit)
        yield from state.health.concerns(rollout, min(progress.frontiers[0], view.clock))
        lost = progress.set_aside | {"late": progress.late}
        yield from lost_concerns(names, lost, progress.in_question, counts)
        yield from field_concerns(plan, names, counts)
        yield from complaint_concerns(plan, counts)
        yield from unanswered_concerns(
            state.health.mirrored, state.slices.names, names[1], rollout.spec.mirror or 1
        )
        yield from state.slice_split.concerns(state.slices.names, names[1])
        yield from gate_concerns(plan, counts, state.gates)
        yield from outage_concerns(state.supplies, plan, state.evidence.step.last)
        yield from survivor_concerns(plan, counts, self.reading.shown_worse[0])
        if state.runaways:
            yield from runaway_concerns(state.runaways, plan, counts.thresholds().cost_cap[0])
        yield from deadline_concerns(rollout, view.now)

    def _contradictions(self) -> Iterator[Concern]:
        state = self.state
        found = Contradictions(self.rollout.plan, state.evidence, state.slices.names)
        yield from found.in_evidence()
        yield from found.in_own_slices()
        yield from found.in_totals(state.totals)
        yield from found.in_heavy_units(state.totals)
        if state.suspect is not None:
            yield from found.in_set_aside(state.suspect)
        if unsettled := self.pending.latest(_UNSETTLED_READ):
            yield from found.in_unsettled(unsettled)
