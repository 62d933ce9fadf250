"""A rollout's decision, as users see it."""

from collections.abc import Iterator

from antimode.guard.assessment import Assessment
from antimode.guard.decision import Accounts, Decision, LeftOut, Manifest, StepProgress
from antimode.guard.inference.coverage import coverage
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.report import wording
from antimode.guard.report.cases import telling_cases
from antimode.guard.report.checks import checks_of, findings_of
from antimode.guard.report.waiting import obstacles
from antimode.guard.verdict import PASS


def findings(assessment: Assessment) -> Decision:
    """All of the evidence, and no verdict yet."""
    rollout, plan, state = assessment.rollout, assessment.rollout.plan, assessment.state
    counts, names, progress = state.evidence.counts, state.slices.names, state.progress
    reading, states = assessment.reading, assessment.states
    covered = coverage(plan, names, counts, states == PASS, rollout.in_shadow)
    covered = covered._replace(gaps=dict(_unseen(assessment)) | covered.gaps)
    checks = checks_of(plan, names, counts, reading.estimates(states), covered.required)
    reading.annotate(checks, states)
    per_unit = [test.check(plan) for test in state.checkpoints.tests]
    decision = findings_of(plan, names, counts, [*checks.values(), *per_unit], state.gates, covered)
    decision.baseline, decision.canary = rollout.spec.baseline, rollout.spec.canary
    decision.cases, decision.sample = telling_cases(decision, state.cases), progress.least_sample
    aside = {cause: int(events.sum()) for cause, events in progress.set_aside.items()}
    decision.left_out = LeftOut(
        before_start=sum(aside.get(c, 0) for c in ("before_start", "misdated", "visit_under_way")),
        beyond_unit_window=aside.get("not_followed", 0),
        late_baseline=int(progress.late[BASELINE]),
        late_canary=int(progress.late[CANARY]),
    )
    decision.canary_events = _accounts(assessment)
    decision.manifest = Manifest(
        rubric=plan.fingerprint,
        data_hash=f"{state.digest:016x}",
        alpha=plan.settings.alpha,
        tolerances=rollout.spec.tolerances,
    )
    return decision


def _accounts(assessment: Assessment) -> Accounts:
    progress = assessment.state.progress
    received, used = int(progress.received[CANARY]), int(progress.used[CANARY])
    aside = {cause: int(events[CANARY]) for cause, events in progress.set_aside.items()}
    aside["late"] = int(progress.late[CANARY])
    return Accounts(
        received=received,
        evidence=used,
        waiting=received - used - sum(aside.values()),
        set_aside={cause: events for cause, events in sorted(aside.items()) if events},
    )


def _unseen(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Traffic that is in no check, and why."""
    rollout, health = assessment.rollout, assessment.state.health
    if health.unanswered and rollout.spec.mirror in (None, 1):
        yield "unanswered pairs", f"the canary has no answer to {health.unanswered:,}"
    if not health.paired_units and rollout.weights[-1][1] is None:
        yield "dropped requests", "without `pair` or a `weight` they cannot be seen"


def decision_of(assessment: Assessment) -> Decision:
    rollout, decision = assessment.rollout, findings(assessment)
    step, settings = assessment.state.evidence.step, rollout.plan.settings
    decision.verdict = rollout.verdict
    if not rollout.final:
        decision.holds = [hold.sentence for hold in assessment.grounds.holds(rollout.accepted)]
        decision.progress = StepProgress(
            units=step.units,
            min_units=settings.min_units,
            seconds=step.span if step.units else 0,
            min_seconds=settings.min_duration,
        )
    if rollout.halt_reason:
        decision.reason = rollout.halt_reason
    elif rollout.passing:
        decision.reason = f"Passed at this weight: {wording.success(decision, step.units)}"
    else:
        parts = " ".join(obstacles(decision, assessment))
        decision.reason = f"Wait. {parts or 'No check has any data to pass on.'}"
    return decision
