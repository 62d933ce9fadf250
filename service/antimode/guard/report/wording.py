"""The sentence that a person on call reads first."""

from collections.abc import Collection, Sequence

import numpy as np

from antimode.events.slices import ALL
from antimode.guard.cause import BLINDING, FINAL, OUTLASTS_A_RESUME, Cause, Kind
from antimode.guard.decision import Accounts, Check, Decision
from antimode.guard.health.gates import Breach
from antimode.guard.plan import LABELS, MEAN_LATENCY, PER_UNIT, subject_of
from antimode.guard.ramp import Stage
from antimode.guard.report.checks import excess_harm
from antimode.guard.verdict import Grounds, cause_of
from antimode.schema import format_duration

_NAMED = 3
_HOPELESS = 1_000_000
_WORTH_NAMING = 0.05
"""A promotion's reason gives the monthly cost if it moves by over this share."""
_SHARES = {
    "low": "low-score share",
    "missing": "unscored share",
    "gate": "violation rate",
    "labels": "rating by people",
}
_RATES = {"escalation": "the escalation rate", "errors": "the error rate"}
_SPOKEN = _RATES | {MEAN_LATENCY: "latency"}


def amount(metric: str, value: float | None, sign: str = "") -> str:
    """A value of a check's metric, or with `sign="+"` a difference, with its unit."""
    if value is None:
        return "none"
    metric = metric.removesuffix(PER_UNIT)
    if subject_of(metric) == "latency_p95":
        return f"{value:{sign}{'.2g' if abs(value) < 10 else ',.0f'}} ms"
    if metric == "cost":
        return f"{value:{sign}.3g} USD"
    if metric in _RATES or "." in metric:
        return f"{100 * value:{sign}.1g}%" if 1e-6 < abs(value) < 5e-4 else f"{value:{sign}.1%}"
    if 1e-9 < abs(value) < (5e-4 if sign else 0.01):
        return np.format_float_positional(value, 2, fractional=False, sign=bool(sign), trim="-")
    return f"{value:{sign}.3f}" if abs(value) < 100 else f"{value:{sign},.0f}"


def span(check: Check) -> str:
    ends = [amount(check.metric, end, "+") for end in check.interval or ()]
    return " to ".join(ends) or "none"


def title(check: Check) -> str:
    return check.metric if check.slice == ALL else f"{check.metric} in {check.slice}"


def listed(names: Sequence[str], most: int = _NAMED) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _movement(check: Check) -> str:
    criterion, _, share = check.metric.removesuffix(PER_UNIT).partition(".")
    what = f"the {_SHARES[share]} of {criterion}" if share else _SPOKEN.get(criterion, criterion)
    what += " per unit" if check.metric.endswith(PER_UNIT) else ""
    where = "overall" if check.slice == ALL else f"in {check.slice}"
    baseline, canary, difference = check.baseline, check.canary, check.difference or 0.0
    if check.recent:
        where += f" over the latest {check.recent.observations:,} comparisons"
        baseline, canary = check.recent.baseline, check.recent.canary
    elif abs((canary or 0.0) - (baseline or 0.0) - difference) > abs(difference) / 4:
        where += f" (like for like, an estimated {amount(check.metric, difference, '+')})"
    return (
        f"{what} is {amount(check.metric, canary)} against the baseline's "
        f"{amount(check.metric, baseline)} {where}"
    )


def _harm(decision: Decision) -> tuple[str, str]:
    """The worst of the checks that halt, and a sentence or two on where else to look."""
    lead = decision.lead
    assert lead is not None
    kin = {c.slice: c for c in decision.checks if c.metric == lead.metric}
    worst = next((kin[name] for name in decision.blamed if name in kin), None)
    context = ""
    if beside := (worst if lead.slice == ALL else kin.get(ALL)):
        figures = " against ".join(amount(lead.metric, v) for v in (beside.canary, beside.baseline))
        opening = "Overall it is" if beside.slice == ALL else f"It is worst in {beside.slice}:"
        context = f" {opening} {figures}."
    elif decision.blamed and lead.slice == ALL:
        context = f" It is worst in {listed(decision.blamed)}."
    others = [
        title(check)
        for check in decision.checks
        if check.state == lead.state
        and check.slice in (ALL, *decision.blamed)
        and (subject_of(check.metric), check.slice) != (subject_of(lead.metric), lead.slice)
    ]
    if others:
        context += f" Also: {listed(others)}."
    limit = amount(lead.metric, lead.tolerance and abs(lead.tolerance))
    if subject_of(lead.metric) == "latency_p95" and excess_harm(lead) < 1:
        return (
            f"{_movement(lead)}, and too many of its requests are slow to be within {limit}",
            context,
        )
    return f"{_movement(lead)}, beyond the tolerance of {limit}", context


def failure(decision: Decision, breach: Breach | None) -> str:
    """Why the canary must go, without what to do about it."""
    if breach is None:
        lead, context = _harm(decision)
        assert decision.lead
        by_people = decision.lead.metric.endswith(LABELS)
        what = "labelled answers of each arm" if by_people else "canary units"
        return f"{lead} (shown on {decision.lead.n_canary:,} {what}).{context}"
    gate = next(gate for gate in decision.gates if gate.criterion == breach.criterion)
    event = f" on event {breach.event}" if breach.event else ""
    why = f" ({breach.reason})" if breach.reason else ""
    also = ""
    if gate.baseline_violations:
        also = (
            f" {decision.baseline} breaks it too, on {gate.baseline_violations:,} of "
            f"{gate.n_baseline:,} events, but {decision.canary} is shown to do so more often."
        )
    return f"it broke the hard gate {gate.criterion}{event}{why}.{also}"


def stoppage(
    decision: Decision, grounds: Grounds, who: str, accepted: Collection[Cause] = ()
) -> str:
    """Why to stop, of the causes that nobody has accepted."""
    new = grounds.unaccepted(accepted)
    if grounds.failures & new:
        return f"{failure(decision, grounds.breach)} This rollout never reverts by itself."
    stops = [
        objection for objection in grounds.objections if objection.stops and objection.cause in new
    ]
    if blind := [objection.sentence for objection in stops if objection.cause.kind in BLINDING]:
        return f"{who} cannot see, because {'. Also, '.join(blind[:2])}."
    if stops:
        still_open = open_checks(decision) if stops[0].cause.kind == Kind.DEADLINE else ""
        return f"{stops[0].sentence}. {still_open}".strip()
    checks = [c for c in decision.checks if c.state != "fail"]
    checks = [c for c in checks if not c.halts or cause_of(c.metric, c.slice) in new]
    if any(check.halts for check in checks):
        lead, context = _harm(decision.model_copy(update={"checks": checks}))
        return f"{lead}. The harm is surely over half the tolerance.{context}"
    holds = grounds.holds(accepted)
    kinds = {hold.cause.kind for hold in holds}
    if kinds & FINAL:
        advice = "This attempt can never be promoted"
    elif kinds & OUTLASTS_A_RESUME:
        advice = "A resume does not accept that: mend it first, or revert"
    else:
        advice = "Look into it, and revert, or resume to accept it"
    held = ". Also, ".join(hold.sentence for hold in holds[:2])
    return f"a hold has not cleared: {held}. {advice}."


def accounts(events: Accounts) -> str:
    aside = [f"{count:,} {cause.replace('_', ' ')}" for cause, count in events.set_aside.items()]
    return (
        f"Of the canary's {events.received:,} events, {events.evidence:,} are evidence and "
        f"{events.waiting:,} are waiting. Set aside: {', '.join(aside) or 'none'}."
    )


def success(decision: Decision, stage: Stage | None = None) -> str:
    """What the evidence rules out, and what it does not cover. A comparison has no `stage`."""
    claim, slack = "every required check is shown within tolerance", stage.slack if stage else 1
    if stage and stage.audience:
        claim = f"{stage.audience} has met no broken gate and no gross harm"
    elif stage and not stage.needs:
        claim += " by an earlier step, and nothing has contradicted that"
    elif slack > 1:
        claim = f"harm of {slack:.3g} times the tolerance is ruled out"
    parts = [f"{claim} on {decision.canary_units:,} canary units."]
    parts += filter(None, [checked_by_people(decision)])
    parts += [f"But {caution}." for caution in decision.cautions]
    wide = [c for c in decision.checks if abs(c.ruled_out or 0) > 1.01 * abs(c.tolerance or 0)]
    if slack == 1 and (wide := [c for c in wide if c.metric == subject_of(c.metric)]):
        least = max(wide, key=lambda check: abs((check.ruled_out or 0) / (check.tolerance or 1)))
        parts.append(
            f"Slices with little evidence rule out less: for {title(least)}, only a change beyond "
            f"{amount(least.metric, least.ruled_out, '+')}."
        )
    if decision.not_covered:
        parts.append(f"Not covered: {listed(decision.not_covered)}.")
    return " ".join(parts)


def checked_by_people(decision: Decision) -> str:
    """How many answers have labels, and what those rule out. Empty without `review`."""
    if not decision.labelled:
        return "" if decision.labelled is None else "People have checked no answer."
    limits = [
        f"{subject_of(check.metric)} is more than {100 * harm:.0f} points worse"
        if harm >= 0.005
        else f"{subject_of(check.metric)} is any worse"
        for check in decision.checks
        if check.metric.endswith(LABELS) and check.interval
        if (harm := check.interval[1] if check.lower_is_better else -check.interval[0]) < 0.995
    ]
    outcome = f"rules out that {', or that '.join(limits)}" if limits else "rules out nothing yet"
    answers = f"{decision.labelled:,} answer{'s' * (decision.labelled > 1)}"
    return f"People have checked {answers}, which {outcome}."


def saving(decision: Decision) -> str:
    """Empty unless the monthly cost moves."""
    cost = decision.monthly_cost
    if not cost or abs(cost.canary - cost.baseline) <= _WORTH_NAMING * cost.baseline:
        return ""
    ours, theirs = dollars(cost.canary), dollars(cost.baseline)
    return f" At the present traffic it costs {ours} a month, against {theirs}."


def dollars(usd: float) -> str:
    return f"{usd:,.{0 if usd >= 100 else 2}f} USD"


def expected(seconds: float) -> str:
    return (
        f"At the present traffic, the promotion is expected in about {format_duration(seconds, 2)}."
    )


def open_checks(decision: Decision, outlook: bool = True) -> str:
    """What a promotion is waiting for. Empty when no check is in its way."""
    blocking = [check for check in decision.checks if check.blocking]
    if not blocking:
        return ""
    sentence = f"Still open: {listed([title(check) for check in blocking])}."
    if all(check.metric.endswith(LABELS) for check in blocking):
        return f"{sentence} That waits for people to label answers, on the page's Review view."
    blocking = [check for check in blocking if not check.metric.endswith(LABELS)]
    if empty := [check for check in blocking if not check.n_canary]:
        sentence += f" No data yet for {listed([title(check) for check in empty])}."
        if any(check.slice != ALL for check in empty):
            advice = "take its attribute out of `slices`"
            sentence += f" If the canary will never serve such a slice, {advice}."
        return sentence
    if astray := [title(c) for c in blocking if excess_harm(c) >= 1 and not c.units_needed]:
        return f"{sentence} Estimated beyond tolerance: {listed(astray)}."
    if strict := [title(check) for check in blocking if check.tolerance == 0]:
        return f"{sentence} With no tolerance, {listed(strict)} can pass only by being better."
    if not outlook:
        return sentence
    if close := [title(c) for c in blocking if not 0 < (c.units_needed or 0) <= _HOPELESS]:
        return f"{sentence} Too close to tolerance to say how long it will take: {listed(close)}."
    needed = max(check.units_needed or 0 for check in blocking)
    return f"{sentence} At these estimates it takes roughly {needed:,} more canary units."
