"""An alert's sentences, for a reader who was asleep: what went bad, since when, and for whom."""

from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution, Series
from antimode.monitor.drift.detector import Comparison, Finding, cut_value, p95, tally
from antimode.schema import moment

_RATES = {"errors": "end in an error", "escalation": "are escalated"}


def of_drift(series: Series, comparison: Comparison, finding: Finding, since: float) -> str:
    before, now = comparison.reference, comparison.now
    metric, name, cut = now.metric, series.metric, finding.cut
    was, share = (_percent(tally(seen, cut).share) for seen in (before, now))
    whose = _whose(series, "answers" if metric.kind == "score" else "requests")
    usual = f"{'up from' if comparison.growth(cut) > 0 else 'against a usual'} {was}"
    mean, usual_mean = (_figure(name, seen.mean or 0.0) for seen in (now, before))
    if metric.kind == "rate":
        unscored = f"have no score for {name.removesuffix('.missing')}"
        change = f"{share} of {whose} {_RATES.get(name, unscored)}, {usual}"
    elif metric.kind == "amount":
        tail, usual_tail = (_figure(name, p95(seen)) for seen in (now, before))
        change = (
            f"{whose} {'cost' if name == 'cost' else 'take'} {mean} on average, against a usual "
            f"{usual_mean}. One in twenty is over {tail}, against {usual_tail}"
        )
    elif comparison.is_pass_fail:
        change = f"{share} of {whose} fail {name}, {usual}"
    else:
        change = (
            f"{share} of {whose} score {'above' if metric.lower_is_better else 'below'} "
            f"{cut_value(metric, cut):.2g} on {name}, {usual}. "
            f"The mean went from {usual_mean} to {mean}"
        )
    return f"{_since(since)}, {change}."


def of_gate(series: Series, seen: Distribution, since: float) -> str:
    return (
        f"{_since(since)}, {_whose(series, 'answers')} break the hard gate {series.metric}: "
        f"{seen.violations:,} of the latest {seen.n:,} ({_percent(seen.violations / seen.n)})."
    )


def _since(time: float) -> str:
    return f"Since about {moment(time):%H:%M UTC on %d %b}"


def _whose(series: Series, noun: str) -> str:
    return f"{series.variant}'s {noun}" + f" in {series.slice}" * (series.slice != ALL)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{share * 100:.2g}%"


def _figure(metric: str, value: float) -> str:
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return {"latency_ms": "{} ms", "cost": "${}"}.get(metric, "{}").format(number)
