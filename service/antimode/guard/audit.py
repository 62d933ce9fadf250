"""A verdict, worked out again from the evidence that was stored with it."""

from pydantic import BaseModel

from antimode.guard.decision import Accounts, Check, Verdict
from antimode.guard.report.findings import findings
from antimode.guard.rollout import Rollout
from antimode.guard.trial import Trial
from antimode.guard.trial_state import TrialState, View


class Audit(BaseModel):
    name: str
    attempt: int
    verdict: Verdict
    by: str
    recomputed: Verdict
    """What the evidence alone says now. For a running rollout, without its unsettled events."""
    agrees: bool
    alpha: float
    alpha_spent: float
    """The sum of the checks' shares."""
    causes: list[str]
    holds: list[str]
    checks: list[Check]
    canary_events: Accounts | None


def audit_of(rollout: Rollout, state: TrialState) -> Audit:
    assessment = Trial(rollout, state).assess(state.view or View(rollout.started, rollout.started))
    decision, grounds, recomputed = findings(assessment), assessment.grounds, assessment.verdict
    return Audit(
        name=rollout.spec.name,
        attempt=rollout.attempt,
        verdict=rollout.verdict,
        by=rollout.cause.by if rollout.cause else "guard",
        recomputed=recomputed,
        agrees=recomputed == rollout.verdict
        or (recomputed, rollout.verdict) == ("promote", "wait"),
        alpha=rollout.plan.settings.alpha,
        alpha_spent=sum(check.alpha or 0 for check in decision.checks),
        causes=sorted(map(str, grounds.causes)),
        holds=[objection.sentence for objection in grounds.holds(rollout.accepted)],
        checks=decision.checks,
        canary_events=decision.canary_events,
    )
