"""One attempt's evidence, and the look that turns it into a verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from antimode.guard.decision import Action, Case, Decision, LeftOut, Manifest, Transition
from antimode.guard.health.outage import Supply, gate_concerns, outage_concerns, watch_supplies
from antimode.guard.health.traffic import (
    TrafficHealth,
    deadline_concerns,
    field_concerns,
    late_concerns,
    range_concerns,
)
from antimode.guard.inference.counts import SliceTable
from antimode.guard.inference.coverage import coverage, vouches
from antimode.guard.inference.evidence import Evidence, Returns
from antimode.guard.inference.sequential import Reading
from antimode.guard.intake.arrivals import BASELINE, CANARY, Arrivals, Breach, OtherRubric, Rows
from antimode.guard.intake.matching import BLOCK, Cohort, cohort_of
from antimode.guard.intake.pending import Pending, Progress
from antimode.guard.report import wording
from antimode.guard.report.cases import worst_cases
from antimode.guard.report.checks import checks_of, findings_of
from antimode.guard.report.waiting import Flow, obstacles
from antimode.guard.rollout import Rollout
from antimode.guard.verdict import FAIL, PASS, Concern, Grounds
from antimode.schema import format_duration
from antimode.stats.arrays import Floats

_LEAST_PAIRS, _MOST_UNITS, _GROWTH = 8, 4096, 16
"""Evidence enters in portions of a sixteenth of what is already in, within these bounds."""
_CHECKS_ON_RECORD = 10
_LATER_SHARE = 0.05


@dataclass(frozen=True)
class View:
    """What is known of the stream at one look."""

    clock: float
    """Everything that reached the log before this has been admitted."""
    now: float
    stale: bool = False
    loss: str | None = None
    """Why events of this rollout may be gone for good."""
    variants: Sequence[str] = ()
    mostly_resends: bool = False
    ended: bool = False
    """Nothing more will ever come, so nothing needs to wait."""


class TrialState(msgspec.Struct):
    slices: SliceTable
    evidence: Evidence
    gated: Floats
    ranged: Floats
    progress: Progress
    health: TrafficHealth = msgspec.field(default_factory=TrafficHealth)
    breach: Breach | None = None
    other_rubric: str | None = None
    cases: list[Case] = []
    digest: int = 0
    supplies: dict[str, Supply] = {}


class Trial:
    def __init__(self, rollout: Rollout, state: TrialState | None = None) -> None:
        plan = rollout.plan
        self.rollout = rollout
        self.state = state or TrialState(
            SliceTable.empty(plan),
            Evidence.empty(plan),
            np.zeros((len(plan.gates), 2, 2)),
            np.zeros((len(plan.scales), 2)),
            Progress([-math.inf] * len(plan.waits)),
        )
        self.pending = Pending(plan, rollout.started, self.state.progress)
        self._returns = Returns.of(plan)

    def admit(self, arrivals: Arrivals | OtherRubric) -> None:
        state = self.state
        if isinstance(arrivals, OtherRubric):
            state.other_rubric = arrivals.fingerprint
            return
        state.gated += arrivals.gated
        state.ranged += arrivals.ranged
        state.progress.before_start += arrivals.before_start
        state.breach = state.breach or arrivals.breach
        self.pending.admit(self._numbered(arrivals))

    def restore(self, admitted: Iterable[Arrivals | OtherRubric]) -> None:
        """Take back, after a restart, arrivals that the state has already counted."""
        for arrivals in admitted:
            if isinstance(arrivals, Arrivals):
                self.pending.hold(self._numbered(arrivals))
        self.pending.drop_settled()

    def last_due(self, arrivals: Arrivals | OtherRubric) -> float:
        """Once the frontier has passed this, a restart no longer needs these arrivals."""
        if isinstance(arrivals, OtherRubric):
            return -math.inf
        return float(self.pending.due(arrivals.rows).max(initial=-math.inf))

    def _numbered(self, arrivals: Arrivals) -> Arrivals:
        table = self.state.slices
        slices = table.numbered(self.rollout.plan, arrivals.rows.slices, arrivals.slice_names)
        self.state.evidence.grow(len(table.names))
        rows = msgspec.structs.replace(arrivals.rows, slices=slices)
        return msgspec.structs.replace(arrivals, rows=rows)

    def look(self, view: View) -> Transition | None:
        """Take in what has settled, and move the rollout on if the evidence says so."""
        if self.rollout.final:
            return None
        for _ in self.gather(view):
            pass
        return self.conclude(view)

    def gather(self, view: View) -> Iterator[None]:
        """The first half of a look. It pauses after each portion, and ends at a failure.

        In a pause, arrivals may be admitted only if they hold a broken gate.
        """
        self._follow_step()
        for portion, first_sight in self._settled(math.inf if view.ended else view.clock):
            self._take_in(portion, first_sight)
            yield
            if self.state.breach or (self._reading().states() == FAIL).any():
                return

    def conclude(self, view: View) -> Transition | None:
        rollout, state = self.rollout, self.state
        self.pending.drop_settled()
        if not view.stale:
            self.pending.widen_sample(view.now)
        rollout.sample = state.progress.sample
        grounds = self._grounds(view)
        verdict, rollout.causes = grounds.verdict(rollout.accepted), sorted(grounds.causes)
        if rollout.verdict == "stop" and verdict != "revert":
            verdict = "wait"
        rollout.looked = view.now
        rollout.passing = verdict == "promote" and rollout.waits_for_controller
        if verdict == "wait" or rollout.passing:
            return None
        return self._act(
            "step" if verdict == "promote" and rollout.next_weight else verdict, grounds, view
        )

    def _follow_step(self) -> None:
        if self.state.evidence.step_started != self.rollout.step_started:
            self.state.evidence.begin_step(self.rollout.step_started)

    def _settled(self, clock: float) -> Iterator[tuple[Cohort, bool]]:
        """Units come once more for each longer wait, with the criteria that have that wait."""
        for lane in range(0 if self.state.breach else len(self.rollout.plan.waits)):
            for rows in self.pending.settle(clock, lane):
                for portion in self._portions(rows, first_sight=lane == 0):
                    yield portion, lane == 0

    def _portions(self, rows: Rows, first_sight: bool) -> Iterator[Cohort]:
        plan, state = self.rollout.plan, self.state
        cohort = cohort_of(rows, plan.settings.unit_window)
        state.progress.beyond_window += cohort.left_out * first_sight
        watch_supplies(state.supplies, plan, cohort.rows)
        least = _LEAST_PAIRS if cohort.members.paired.all() else BLOCK
        start, units = 0, len(cohort.members.began)
        while start < units:
            size = min(max(state.health.units // _GROWTH, least), _MOST_UNITS)
            stop = units if units - start < 1.5 * size else start + size
            yield cohort.units(start, stop)
            start = stop

    def _take_in(self, portion: Cohort, first_sight: bool) -> None:
        plan, state = self.rollout.plan, self.state
        if first_sight:
            state.health.watch(self.rollout, portion.members)
        if len(portion.rows):
            state.evidence.add(plan, self._returns, portion, first_sight)
            notes, names = self.pending.notes, state.slices.names
            state.cases = worst_cases(plan, portion, notes, names, state.cases)
            state.digest = (state.digest + portion.rows.digest()) % 2**64

    def _reading(self) -> Reading:
        plan = self.rollout.plan
        alphas = plan.alphas(self.state.slices.shares())
        return Reading(plan, self.state.evidence, self._returns, alphas)

    def _grounds(self, view: View) -> Grounds:
        plan, state = self.rollout.plan, self.state
        states, names = self._reading().states(), state.slices.names
        vouched = (
            not view.stale
            and state.evidence.step_units >= plan.settings.min_units
            and vouches(plan, names, state.evidence.counts, states == PASS, state.gated)
        )
        return Grounds.of(plan, names, states, bool(state.breach), [*self._concerns(view)], vouched)

    def _concerns(self, view: View) -> Iterator[Concern]:
        rollout, state = self.rollout, self.state
        names = rollout.spec.baseline, rollout.spec.canary
        if view.loss:
            sentence = f"events were lost: {view.loss}. Start a new attempt"
            yield Concern("loss", sentence, waivable=False)
        if state.other_rubric:
            yield Concern(
                "rubric",
                f"the rubric or the slices changed (rubric {rollout.plan.fingerprint} at the "
                f"start, {state.other_rubric} now), and events scored that way are not evidence. "
                "Start a new attempt",
                waivable=False,
            )
        yield from range_concerns(rollout.plan, state.ranged)
        yield from state.health.concerns(rollout, min(state.progress.frontiers[0], view.clock))
        yield from late_concerns(names, state.progress.late, state.evidence.counts)
        yield from field_concerns(rollout.plan, names, state.evidence.counts)
        yield from gate_concerns(rollout.plan, state.evidence.counts, state.gated)
        yield from outage_concerns(state.supplies)
        yield from deadline_concerns(rollout, view.clock)

    def _act(self, action: Action, grounds: Grounds, view: View) -> Transition:
        rollout, spec = self.rollout, self.rollout.spec
        decision = self._findings()
        causes = [check for check in decision.checks if check.state in ("worse", "fail")]
        units = self.state.evidence.step_units
        if action == "revert":
            why = wording.failure(decision, self.state.breach)
            reason = f"Revert {spec.canary}: {why} Send all traffic back to {spec.baseline}."
        elif action == "stop":
            why = wording.stoppage(decision, grounds, "the guard", rollout.accepted)
            reason = f"Stop {spec.canary}: {why} Hold its weight until someone resumes or reverts."
        elif action == "step":
            why = wording.success(decision, units)
            reason = f"Raise {spec.canary} to {rollout.next_weight:.0%}: {why}"
            # Nothing acts on an observed pass, so the traffic stays as it is.
            weight = rollout.weight if spec.observe_only else rollout.next_weight
            rollout.begin_step(weight, view.now)
            self._follow_step()
        else:
            reason = f"Promote {spec.canary}: {wording.success(decision, units)}"
        return rollout.record(
            action, reason, view.now, "guard", decision.canary_units, causes[:_CHECKS_ON_RECORD]
        )

    def _findings(self) -> Decision:
        rollout, plan, state = self.rollout, self.rollout.plan, self.state
        counts, names, progress = state.evidence.counts, state.slices.names, state.progress
        reading = self._reading()
        states = reading.states()
        covered = coverage(plan, names, counts, states == PASS)
        covered = covered._replace(gaps=dict(self._unseen()) | covered.gaps)
        checks = checks_of(plan, names, counts, reading.estimates(states), covered.required)
        reading.annotate(checks, states)
        decision = findings_of(plan, names, counts, list(checks.values()), state.gated, covered)
        decision.baseline, decision.canary = rollout.spec.baseline, rollout.spec.canary
        decision.cases, decision.sample = state.cases, progress.least_sample
        decision.left_out = LeftOut(
            before_start=progress.before_start,
            beyond_unit_window=progress.beyond_window,
            late_baseline=int(progress.late[BASELINE]),
            late_canary=int(progress.late[CANARY]),
        )
        decision.manifest = Manifest(
            rubric=plan.fingerprint, data_hash=f"{state.digest:016x}", alpha=plan.settings.alpha
        )
        return decision

    def _unseen(self) -> Iterator[tuple[str, str]]:
        """Traffic that is in no check, and why."""
        rollout, health, progress = self.rollout, self.state.health, self.state.progress
        if progress.beyond_window > _LATER_SHARE * progress.received.sum():
            share = progress.beyond_window / progress.received.sum()
            window = format_duration(rollout.plan.settings.unit_window)
            yield (
                f"units after their first {window}",
                f"{share:.0%} of events are past `guard.unit_window`, and only gates see them",
            )
        if health.unanswered and rollout.spec.mirror in (None, 1):
            yield "unanswered pairs", f"the canary has no answer to {health.unanswered:,}"
        if not health.paired_units and rollout.weights[-1][1] is None:
            yield "dropped requests", "without `pair` or a `weight` they cannot be seen"

    def decision(self, view: View) -> Decision:
        decision = self._findings()
        decision.verdict = self.rollout.verdict
        decision.reason = self.rollout.halt_reason or self._why_waiting(decision, view)
        return decision

    def _why_waiting(self, decision: Decision, view: View) -> str:
        state, units = self.state, self.state.evidence.step_units
        if self.rollout.passing:
            return f"Passed at this weight: {wording.success(decision, units)}"
        parts = []
        if view.stale:
            lag = format_duration(view.now - view.clock)
            parts.append(f"The guard is {lag} behind the log, and never promotes on a stale view.")
        flow = Flow(
            received=state.progress.received.tolist(),
            step_units=units,
            paired=state.health.paired_units > 0,
            settling=len(self.pending),
            settling_seconds=self.pending.wait(),
            variants=view.variants,
            mostly_resends=view.mostly_resends,
        )
        parts += obstacles(decision, flow, self.rollout.plan.settings.min_units)
        for concern in self._grounds(view).holds(self.rollout.accepted):
            unsure = "" if concern.shown else " until this clears or is confirmed"
            parts.append(f"Promotion is held{unsure}: {concern.sentence}.")
        return f"Wait. {' '.join(parts) or 'No check has any data to pass on.'}"
