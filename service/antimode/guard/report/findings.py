"""A rollout's decision, as users see it."""

import math
from collections.abc import Iterator

from antimode.events.slices import ALL
from antimode.guard.assessment import Assessment
from antimode.guard.cause import Cause, Kind, names_of
from antimode.guard.decision import Accounts, Decision, LeftOut, Manifest, StepProgress
from antimode.guard.inference.coverage import gaps
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.report import wording
from antimode.guard.report.cases import telling_cases
from antimode.guard.report.checks import checks_of, draft_decision
from antimode.guard.report.outlook import monthly_cost, outlook_of, shifted_lengths
from antimode.guard.report.waiting import obstacles, unmatched_audiences
from antimode.guard.verdict import OPEN, PASS
from antimode.schema import moment
from antimode.stats.imbalance import HITS


def findings(assessment: Assessment) -> Decision:
    """A rollout's decision with all of its evidence, and no verdict yet."""
    rollout, plan, state = assessment.rollout, assessment.rollout.plan, assessment.state
    counts, names, progress = state.evidence.counts, state.slices.names, state.progress
    sequential, states = assessment.sequential, assessment.states
    required = assessment.covered.required.copy()
    required[:, [rollout.in_shadow and not plan.shows_unseen(rule) for rule in plan.rules]] = False
    if rollout.proven:
        # A later step need not pass again, so an earlier pass stands unless it is contradicted.
        states[0, required[0] & (states[0] == OPEN) & ~assessment.harm.beyond[0]] = PASS
    uncovered = dict(_unseen(assessment)) | gaps(plan, names, counts, required, states == PASS)
    bets = checks_of(plan, names, counts, sequential.estimates(states), assessment.blocking)
    sequential.annotate(bets, states)
    checks = [*bets.values()]
    for test in state.checkpoints.tests:
        if not test.rule.is_only_watched:
            checks.append(test.check(plan))
            checks[-1].blocking = assessment.waits_for(test)
            if rollout.proven and test.required and not test.is_beyond:
                checks[-1].state = "pass"
    if assessment.stage.audience:
        checks, uncovered = assessment.gross_checks, dict(_unseen(assessment))
    checks = checks + [c for c in assessment.label_checks if c.n_canary or c.blocking]
    decision = draft_decision(plan, names, counts, checks, state.gates, uncovered)
    if state.labels:
        decision.labelled = round(sum(each.labelled.sum() for each in state.labels.values()))
    if assessment.stage.audience:
        decision.canary_units = state.evidence.step.units
    decision.cautions += [*_shifts(assessment), *unmatched_audiences(assessment)]
    decision.monthly_cost = monthly_cost(assessment, decision)
    decision.baseline, decision.canary = rollout.spec.baseline, rollout.spec.canary
    decision.cases, decision.sample = telling_cases(decision, state.cases), progress.least_sample
    decision.left_out = LeftOut(
        before_start=int(progress.aside("before_start", "misdated", "visit_under_way").sum()),
        beyond_unit_window=int(progress.aside("not_followed").sum()),
        late_baseline=int(progress.aside("late")[BASELINE]),
        late_canary=int(progress.aside("late")[CANARY]),
    )
    decision.canary_events = _accounts(assessment)
    decision.fallbacks = int(progress.aside("fallback").sum())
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
    return Accounts(
        received=received,
        evidence=used,
        waiting=received - used - sum(aside.values()),
        set_aside={cause: events for cause, events in sorted(aside.items()) if events},
    )


def _shifts(assessment: Assessment) -> Iterator[str]:
    """Users who give up and users who are helped sooner look alike."""
    if lengths := shifted_lengths(assessment):
        baseline, canary = lengths
        fewer = "users give up sooner, or that it drops hard requests and so only looks better"
        yield (
            f"requests per unit went from {baseline:.3g} to {canary:.3g}, which may mean that "
            + (fewer if canary < baseline else "users must ask again")
        )


def _unseen(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Traffic that is in no check, and why."""
    rollout, state = assessment.rollout, assessment.state
    for audience in rollout.spec.excepted:
        yield audience, "it stays on the baseline until the promotion"
    pairs = state.missing.shares.get(Cause(Kind.UNANSWERED))
    if pairs and (units := math.ceil(pairs.totals[0, HITS])) and rollout.spec.mirror in (None, 1):
        yield "unanswered pairs", f"the canary has no answer to about {units:,} units' worth"
    if not state.paired_units and rollout.weights[-1][1] is None:
        yield "dropped requests", "without `pair` or a `weight` they cannot be seen"
    for audience in rollout.audiences:
        yield audience, "it is judged only on gates and gross harm"
    if rollout.in_shadow and not rollout.next_step:
        yield "escalation", "no user has seen the canary's answers"


def decision_of(assessment: Assessment) -> Decision:
    """The findings, with the verdict, its reason and the forecast."""
    rollout, decision = assessment.rollout, findings(assessment)
    step, settings = assessment.state.evidence.step, rollout.plan.settings
    decision.verdict = rollout.verdict
    holds = [] if rollout.final else assessment.grounds.holds(rollout.accepted)
    decision.holds = [hold.sentence for hold in holds]
    halts = rollout.causes if rollout.verdict in ("stop", "revert") else []
    decision.causes = names_of([*halts, *(hold.cause for hold in holds)])
    if not decision.causes and rollout.cause:
        # The harm may have faded from the evidence since, and the stop still stands.
        decision.causes = rollout.cause.causes
    if not rollout.final:
        resumed = {*rollout.accepted, *rollout.causes}
        decision.progress = StepProgress(
            units=step.units,
            min_units=assessment.stage.least_units,
            seconds=step.span if step.units else 0,
            min_seconds=assessment.stage.least,
            passed=assessment.grounds.verdict(resumed) == "promote",
        )
    if rollout.halt_reason:
        decision.reason = rollout.halt_reason
        return decision
    outlook, view = outlook_of(assessment), assessment.view
    for check in filter(lambda check: check.blocking, decision.checks):
        if (units := outlook.canary_units.get((check.metric, check.slice), math.inf)) < math.inf:
            check.units_needed = int(float(f"{units + 1:.2g}"))
    unmeasured = any(c.blocking and not c.n_canary for c in decision.checks if c.slice == ALL)
    stuck = decision.holds or view.stale or (assessment.is_long_enough and unmeasured)
    # Nothing tells how fast people will label.
    required = {rule.metric for rule in rollout.plan.label_rules if rule.required}
    unmet = [c for c in assessment.label_checks if c.metric in required and c.state != "pass"]
    stuck = stuck or (bool(unmet) and not rollout.proven)
    if outlook.seconds < math.inf and rollout.plan.subjects and not stuck:
        decision.eta = moment(view.now + max(outlook.seconds, settings.interval))
    if rollout.passing:
        decision.reason = f"Passed at this weight: {wording.success(decision, assessment.stage)}"
    else:
        parts = " ".join(obstacles(decision, assessment, outlook))
        decision.reason = f"Wait. {parts or 'No check has any data to pass on.'}"
    return decision
