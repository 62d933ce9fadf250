"""Why a rollout has no verdict yet, so that nobody waits on what can never come."""

import math
from collections.abc import Iterator

from antimode.guard.assessment import Assessment
from antimode.guard.decision import Decision
from antimode.guard.health.absence import NOT_MIRRORED
from antimode.guard.intake.arms import CANARY
from antimode.guard.report import wording
from antimode.guard.report.outlook import Outlook
from antimode.schema import format_duration

_VARIANTS_NAMED = 10


def obstacles(decision: Decision, assessment: Assessment, outlook: Outlook) -> Iterator[str]:
    rollout, state, view = assessment.rollout, assessment.state, assessment.view
    settings, step, progress = rollout.plan.settings, state.evidence.step, state.progress
    left_out, units, paired = decision.left_out, decision.canary_units, state.paired_units > 0
    least_units = assessment.stage.least_units
    if view.stale:
        lag = format_duration(view.now - view.clock) if math.isfinite(view.clock) else "still"
        yield f"The guard is {lag} behind the log, and never promotes on a stale view."
    if not all(heard := progress.received - progress.aside("before_start", "other_rollout")):
        arms = zip((decision.baseline, decision.canary), heard, strict=True)
        unseen = " or ".join(str(name) for name, received in arms if not received)
        seen = wording.listed(view.variants, _VARIANTS_NAMED) or "none"
        yield f"No traffic from {unseen} since the start. Variants seen: {seen}."
        if not heard[CANARY]:
            yield f"It is waiting for the first event of {decision.canary}."
        if rollout.in_shadow and unseen == decision.canary:
            yield f"{NOT_MIRRORED}."
        elif audience := assessment.stage.audience:
            yield f"Only requests that are sent with {audience} get it in this step."
    elif not units and paired:
        yield "No pair has an answer from both arms: on split traffic leave `pair` out."
    elif step.units < least_units:
        yield f"{step.units:,} of at least {least_units:,} canary units are in."
    if step.units and step.span < (least := assessment.stage.least):
        asker = "`guard.min_duration`" if least == settings.min_duration else "this step"
        span, asked = map(format_duration, (step.span, least))
        yield f"The evidence spans {span} of the {asked} that {asker} asks."
    if step.units and step.span < settings.warmup and any(rollout.plan.relative):
        warmup = format_duration(settings.warmup)
        yield f"Latency and cost count only after the {warmup} of `guard.warmup`."
    if len(assessment.pending) and step.units < least_units:
        wait = format_duration(assessment.pending.wait() + assessment.window)
        yield f"{len(assessment.pending):,} events are settling, which takes {wait}."
    if (late := left_out.late_baseline + left_out.late_canary) > units:
        repeats = ", or repeat a `pair` that is already in" if paired else ""
        yield f"{late:,} events came later than `guard.lateness` allows{repeats}."
    if left_out.before_start > units:
        yield (
            f"{left_out.before_start:,} events, or their visits, began before the rollout did: "
            "their users count from their next visit. If no user was under way, check the clock "
            "and zone of their `time`."
        )
    if decision.fallbacks:
        yield (
            f"{decision.fallbacks:,} requests were fallbacks, which are no evidence: their process "
            "could not read the flag, or lacks one of the two variants."
        )
    for caution in unmatched_audiences(assessment):
        yield f"So far {caution}."
    if view.mostly_resends:
        yield "Most events repeat an earlier `id`, and count once."
    if units and (sentence := _too_few_units(decision, outlook) or wording.open_checks(decision)):
        yield sentence
    elif assessment.stage.audience:
        if assessment.is_long_enough and not assessment.gross_checks:
            yield "The baseline has no traffic to compare the audience with."
    elif (
        assessment.is_long_enough and assessment.follows_units and not state.checkpoints.could_pass
    ):
        yield "Units' totals have yet to be tested."
    for name, gate in state.gates.items():
        if not gate.breach and (warning := gate.warning(name, rollout.spec.baseline)):
            yield warning.strip()
    for objection in assessment.grounds.holds(rollout.accepted):
        unsure = "" if objection.stops else " until this clears or is confirmed"
        yield f"Promotion is held{unsure}: {objection.sentence}."
    if decision.labelled:
        yield wording.checked_by_people(decision)
    if decision.eta:
        yield wording.expected(decision.eta.timestamp() - view.now)


def unmatched_audiences(assessment: Assessment) -> Iterator[str]:
    """Warns of an excepted audience that no event is in. If misspelt, it protects nobody."""
    state = assessment.state
    unmatched = [a for a in assessment.rollout.spec.excepted if a not in state.audiences_seen]
    if unmatched and state.progress.requests.any():
        yield (
            f"no event has had {wording.listed(unmatched)}, so nobody is known to have been kept "
            "on the baseline. Check its spelling, and that events have the attribute"
        )


def _too_few_units(decision: Decision, outlook: Outlook) -> str:
    assert decision.progress
    left, blocking = outlook.units_left, [check for check in decision.checks if check.blocking]
    beyond = [wording.title(c) for c in blocking if (c.units_needed or math.inf) > left]
    if (ever := decision.progress.units + left) >= decision.progress.min_units and not beyond:
        return ""
    return (
        f"New units are running out: about {ever:,.0f} will ever reach the canary, too few to show "
        f"a pass on {wording.listed(beyond) or '`guard.min_units`'}. Harm would still halt it. "
        "Raise the weight, widen the tolerances, route by a smaller `unit` such as the "
        "conversation, or promote by hand."
    )
