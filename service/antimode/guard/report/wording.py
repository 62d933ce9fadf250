"""The sentence that a person on call reads first."""

from collections.abc import Collection, Sequence

from antimode.events.slices import ALL
from antimode.guard.decision import Check, Decision
from antimode.guard.intake.arrivals import Breach
from antimode.guard.report.checks import excess_harm
from antimode.guard.verdict import Grounds, worse_cause

_NAMED = 3
_HOPELESS = 1_000_000
_SHARES = {"low": "low-score share", "missing": "unscored share", "gate": "violation rate"}
_RATES = {"escalation": "the escalation rate", "errors": "the error rate"}


def amount(metric: str, value: float | None, sign: str = "") -> str:
    """A value of a check's metric, or with `sign="+"` a difference, with its unit."""
    if value is None:
        return "none"
    if metric == "latency_p95":
        return f"{value:{sign},.0f} ms"
    if metric == "cost":
        return f"{value:{sign}.3g} USD"
    if metric in _RATES or "." in metric:
        return f"{value:{sign}.1%}"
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
    criterion, _, share = check.metric.partition(".")
    what = f"the {_SHARES[share]} of {criterion}" if share else _RATES.get(criterion, criterion)
    where = "overall" if check.slice == ALL else f"in {check.slice}"
    baseline, canary = check.baseline, check.canary
    if check.recent:
        where += f" over the latest {check.recent.observations:,} comparisons"
        baseline, canary = check.recent.baseline, check.recent.canary
    return (
        f"{what} is {amount(check.metric, canary)} against the baseline's "
        f"{amount(check.metric, baseline)} {where}"
    )


def _harm(decision: Decision, state: str) -> tuple[str, str]:
    """The worst check in this state, and a sentence or two on where else to look."""
    halting = [check for check in decision.checks if check.state == state]
    lead = halting[0]
    kin = [c for c in decision.checks if c.metric == lead.metric and c.difference is not None]
    context = ""
    if lead.slice != ALL and (overall := next((c for c in kin if c.slice == ALL), None)):
        context = (
            f" Overall it is {amount(lead.metric, overall.canary)} against "
            f"{amount(lead.metric, overall.baseline)}."
        )
    elif slices := [c for c in kin if c.slice != ALL and c.n_canary >= 5 and excess_harm(c) > 1]:
        worst = max(slices, key=lambda c: excess_harm(c) * c.n_canary**0.5)
        context = (
            f" It looks worst in {worst.slice}: {amount(lead.metric, worst.canary)} against "
            f"{amount(lead.metric, worst.baseline)}."
        )
    others = [title(c) for c in halting[1:] if c.metric != f"{lead.metric}.low"]
    if others:
        context += f" Also: {listed(others)}."
    limit = amount(lead.metric, lead.tolerance and abs(lead.tolerance))
    return f"{_movement(lead)}, beyond the tolerance of {limit}", context


def failure(decision: Decision, breach: Breach | None) -> str:
    """Why the canary must go, without what to do about it."""
    if breach is None:
        lead, context = _harm(decision, "fail")
        units = next(check.n_canary for check in decision.checks if check.state == "fail")
        return f"{lead} (shown on {units:,} canary units).{context}"
    gate = next(gate for gate in decision.gates if gate.criterion == breach.criterion)
    event = f" on event {breach.event}" if breach.event else ""
    why = f" ({breach.reason})" if breach.reason else ""
    also = ""
    if gate.baseline_violations:
        also = (
            f" {decision.baseline} breaks it too, on {gate.baseline_violations:,} of "
            f"{gate.n_baseline:,} events."
        )
    return f"it broke the hard gate {gate.criterion}{event}{why}.{also}"


def stoppage(decision: Decision, grounds: Grounds, who: str, accepted: Collection[str] = ()) -> str:
    """Why to stop, of the causes that nobody has accepted."""
    if blind := [c.sentence for c in grounds.concerns if c.shown and c.cause not in accepted]:
        still_open = open_checks(decision) if "deadline" in grounds.causes else ""
        return f"{who} cannot see, because {'. Also, '.join(blind[:2])}. {still_open}".strip()
    new = [
        check
        for check in decision.checks
        if check.state != "worse" or worse_cause(check.metric, check.slice) not in accepted
    ]
    lead, context = _harm(decision.model_copy(update={"checks": new}), "worse")
    return f"{lead}. It is shown to be worse, but not yet by that much.{context}"


def success(decision: Decision, units: int) -> str:
    gaps = f" Not covered: {listed(decision.not_covered)}." if decision.not_covered else ""
    return f"every required check is shown within tolerance on {units:,} canary units.{gaps}"


def open_checks(decision: Decision, outlook: bool = True) -> str:
    """What a promotion is waiting for. Empty when no check is in its way."""
    blocking = [check for check in decision.checks if check.blocking]
    if not blocking:
        return ""
    sentence = f"Still open: {listed([title(check) for check in blocking])}."
    if empty := [title(check) for check in blocking if not check.n_canary]:
        return f"{sentence} No data yet for {listed(empty)}."
    if astray := [title(check) for check in blocking if excess_harm(check) >= 1]:
        return f"{sentence} Estimated beyond tolerance: {listed(astray)}."
    if strict := [title(check) for check in blocking if check.tolerance == 0]:
        return f"{sentence} With no tolerance, {listed(strict)} can pass only by being better."
    if not outlook:
        return sentence
    if close := [title(c) for c in blocking if not 0 < (c.units_needed or 0) <= _HOPELESS]:
        return f"{sentence} Too close to tolerance to say how long it will take: {listed(close)}."
    needed = max(check.units_needed or 0 for check in blocking)
    return f"{sentence} At these estimates it takes roughly {needed:,} more canary units."
