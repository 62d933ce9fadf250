"""When a running rollout can expect its promotion, and what the canary would cost."""

import math
from typing import NamedTuple

import numpy as np

from antimode.events.slices import ALL
from antimode.guard.assessment import Assessment
from antimode.guard.decision import Decision, MonthlyCost
from antimode.guard.forecast import CheckStanding, Pace, Prospects, forecast, standing_of
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.plan import GATING_SHARE
from antimode.guard.ramp import HALF, Need
from antimode.stats.betting import POINTS

_FEWEST_UNITS = 30
"""From this many units, the forecast uses the rollout's own traffic and not the baseline's past."""
_LEAST_MORE = 0.05
"""A check that is still open needs this share of the step's units again, however close it looks."""
_MONTH = 30 * 86400
_SHIFT, _SHIFT_P_VALUE = 0.05, 0.025
"""How large and how sure a shift in requests per unit must be, to be named."""


class Outlook(NamedTuple):
    seconds: float = math.inf
    """The time until the promotion."""
    canary_units: dict[tuple[str, str], float] = {}
    """By metric and slice: the further units that each check needs in this step."""
    units_left: float = math.inf
    """The further canary units that will ever come in this step."""


def outlook_of(assessment: Assessment) -> Outlook:
    rollout, state, plan = assessment.rollout, assessment.state, assessment.rollout.plan
    step, counts, stages = state.evidence.step, state.evidence.counts, rollout.stages
    # An audience's traffic is not known, so its step is taken to last its least duration.
    audiences = [stage.least for stage in stages if stage.audience]
    units, span = (0, 0.0) if stages[0].audience else (step.units, step.span)
    before = max(sum(audiences) - (step.span - span), 0)
    stages = [stage for stage in stages if not stage.audience]
    settled = min(state.progress.frontiers[0], assessment.view.now)
    # Latency and cost are no evidence during the warm-up, so its traffic says nothing of them.
    is_warm = settled > rollout.started + 2 * plan.settings.warmup
    own = counts.units[0].min() >= 1 and state.units >= _FEWEST_UNITS and is_warm
    if own:
        pace = Pace.of(plan, counts, state.units / (settled - rollout.started))
    elif state.pace:
        pace = state.pace
    else:
        return Outlook()
    mirror = rollout.spec.mirror or 1.0
    # With no weight declared, the split is what has been seen. Pairs are like a shadow step.
    if not stages[0].weight and not stages[0].is_shadow:
        seen = counts.units[0, CANARY] / counts.units[0].sum() if own else HALF
        stages[0] = stages[0]._replace(weight=float(seen))
    paired = assessment.is_paired and not rollout.spec.has_shadow
    shares = [mirror if stage.is_shadow or paired else stage.weight for stage in stages]
    wait = assessment.pending.wait() + max(plan.waits) + assessment.window
    done = [(units, span), *[(0, 0.0)] * (len(stages) - 1)]
    # Where both arms report a latency or a cost, its proof begins only after the warm-up.
    warmup = plan.settings.warmup * bool(pace.coverage[plan.relative].any())
    least = [
        max(
            (plan.settings.min_units - units) / share,
            (max(stage.least, warmup * bool(stage.needs)) - span) * pace.units_a_second,
            0,
        )
        for stage, share, (units, span) in zip(stages, shares, done, strict=True)
    ]
    more = _LEAST_MORE * units * (not assessment.has_passed)
    least[0] = max(least[0], more / shares[0] * assessment.is_long_enough)
    names, checks = _prospects(assessment, pace, own)
    found = forecast(plan, checks, stages, least, mirror, paired)
    waits = len(stages) + len(audiences) - bool(step.units)
    seconds = before + sum(found.units) / pace.units_a_second + wait * waits
    left = assessment.units_left
    reachable = found.units[0] * shares[0] <= left
    each = zip(names, np.maximum(found.each * shares[0], more), strict=True)
    needed = {} if assessment.stage.audience else {name: n for name, n in each if name}
    return Outlook(seconds if reachable else math.inf, needed, left)


def _prospects(
    assessment: Assessment, pace: Pace, own: bool
) -> tuple[list[tuple[str, str] | None], Prospects]:
    """The required checks with their names: first the bets, and then the tests on totals.

    Until the rollout has evidence of its `own`, they are those that the baseline's traffic needs.
    """
    plan, state = assessment.rollout.plan, assessment.state
    shares, required = np.append(1.0, pace.slices), assessment.covered.required.copy()
    if not own:
        is_mean = np.array([rule.kind == "mean" for rule in plan.rules], bool)
        required = (shares[:, None] > GATING_SHARE) & is_mean
    tests = [test for test in state.checkpoints.tests if test.required]
    tested = {test.rule.metric for test in tests}
    wanted = [not plan.is_optional(rule) and rule.metric not in tested for rule in plan.rules]
    required[0] = (required[0] | (pace.coverage > 0)) & np.array(wanted, bool)
    row, index = np.nonzero(required)
    rules = [plan.rules[at] for at in index]
    margins = [plan.pass_margin(rule, shares[at]) for at, rule in zip(row, rules, strict=True)]
    margin = np.where(row, margins, plan.margins[0, index])
    share = shares[row] * pace.coverage[index]
    estimates = []
    for need in (Need(), Need(live_only=True)):
        harms = assessment.sequential.tally(need).harms
        bets = standing_of(harms[row, index] if own else np.zeros((len(row), len(POINTS))), margin)
        totals = [(t.pass_margin - t.excess[0], t.sets, t.excess[1] ** 2 * t.sets) for t in tests]
        estimates.append(CheckStanding(*np.hstack([bets, np.reshape(totals, (-1, 3)).T])))
    units = state.evidence.counts.units[0] + 1
    live, larger = estimates[1], units.max() / units.sum()
    usual = np.append(pace.variances[index], live.variance[len(row) :] * larger)
    # What split traffic has shown replaces what single events suggest, as it comes in.
    known = live.observations / (live.observations + 100) * (not assessment.stage.is_shadow)
    followed = [
        t.units[CANARY] / max(state.totals.canary.sum(), 1) if t.scope else 1 for t in tests
    ]
    # The baseline's past gives only the sizes of its slices, so their checks have no name.
    names: list[tuple[str, str] | None] = [
        (rule.metric, state.slices.names[at]) if own or not at else None
        for rule, at in zip(rules, row, strict=True)
    ]
    names += [test.name for test in tests]
    return names, Prospects(
        rules + [test.rule for test in tests],
        np.append(row, [test.scope for test in tests]) > 0,
        np.append(np.where(row, margin, pace.rooms[index]), [test.room for test in tests]),
        np.append(share, followed),
        known * live.variance * larger + (1 - known) * usual,
        *estimates,
    )


def monthly_cost(assessment: Assessment, decision: Decision) -> MonthlyCost | None:
    """Each arm's cost for the present requests, or for the units if their lengths have shifted."""
    rollout, state = assessment.rollout, assessment.state
    since = rollout.rises[0] if state.shadow_requests.any() else rollout.started
    seconds = assessment.view.now - since
    plain = next((c for c in decision.checks if (c.metric, c.slice) == ("cost", ALL)), None)
    if not plain or plain.baseline is None or plain.canary is None or seconds <= 0:
        return None
    lengths = np.array(shifted_lengths(assessment) or (1, 1))
    units = (state.progress.requests - state.shadow_requests) / lengths
    monthly = (units[BASELINE] if assessment.is_paired else units.sum()) * _MONTH / seconds
    baseline, canary = lengths * [plain.baseline, plain.canary] * monthly
    return MonthlyCost(baseline=baseline, canary=canary) if baseline or canary else None


def shifted_lengths(assessment: Assessment) -> tuple[float, float] | None:
    """Each arm's requests per unit, where they differ by more than chance."""
    for test in assessment.state.checkpoints.tests:
        baseline, canary = test.figures
        is_length = test.rule.kind == "requests"
        if is_length and abs(canary / baseline - 1) > _SHIFT and test.p_worse <= _SHIFT_P_VALUE:
            return baseline, canary
    return None
