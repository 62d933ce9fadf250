"""An alert's sentences, for a reader who was asleep: what went bad, since when, and for whom."""

from collections.abc import Collection

from antimode.events.slices import ALL
from antimode.monitor.distribution import UNSCORED_SHARE, Distribution, Series
from antimode.monitor.drift.cause import family
from antimode.monitor.drift.detector import DriftTest, cut_value, quantile, tally
from antimode.monitor.limits.config import Limit
from antimode.schema import moment, suggest
from antimode.stats.figures import figure

_RATES = {"errors": "end in an error", "escalation": "are escalated"}


def of_drift(series: Series, comparison: DriftTest, cut: int, since: float, shared: bool) -> str:
    """If `shared`, the figures include other variants' events."""
    before, now = comparison.reference, comparison.now
    metric, name = now.metric, series.metric
    was, share = (_percent(tally(seen, cut).share) for seen in (before, now))
    whose = _whose(series, "answers" if metric.kind == "score" else "requests", shared)
    usual = f"{'up from' if comparison.growth(cut) > 0 else 'against a usual'} {was}"
    mean, usual_mean = (_figure(name, seen.mean or 0.0) for seen in (now, before))
    if metric.kind == "rate":
        change = f"{share} of {whose} {_happens(name)}, {usual}"
    elif metric.kind == "amount":
        tail, usual_tail = (_figure(name, quantile(seen, 0.95)) for seen in (now, before))
        change = (
            f"{whose} {'cost' if name == 'cost' else 'take'} {mean} on average, against a usual "
            f"{usual_mean}. One in twenty is over {tail}, against {usual_tail}"
        )
    elif comparison.is_pass_fail:
        change = f"{share} of {whose} fail {name}, {usual}"
    else:
        change = (
            f"{share} of {whose} score {'above' if metric.lower_is_better else 'below'} "
            f"{figure(cut_value(metric, cut), 2)} on {name}, {usual}. "
            f"The mean went from {usual_mean} to {mean}"
        )
    return f"{_since(since)}, {change}."


def of_gate(series: Series, seen: Distribution, since: float) -> str:
    return (
        f"{_since(since)}, {_whose(series, 'answers')} break the hard gate {series.metric}: "
        f"{seen.violations:,} of the latest {seen.n:,} ({_percent(seen.violations / seen.n)})."
    )


def of_limit(
    series: Series, seen: Distribution, limit: Limit, since: float, others: list[str]
) -> str:
    name, mean = series.metric, seen.mean or 0.0
    whose = _whose(series, "answers" if seen.metric.kind == "score" else "requests")
    if seen.metric.kind == "rate":
        fact, bound = f"{_percent(mean)} of {whose} {_happens(name)}", _percent(limit.value)
    else:
        value = mean if limit.quantile is None else quantile(seen, limit.quantile)
        what = f"mean {name}" if limit.quantile is None else limit.name
        fact = f"the {what} of {whose} is {_figure(name, value)}"
        bound = _figure(name, limit.value)
    more = f" and {len(others) - 3} more" * (len(others) > 3)
    too = f" It is also passed in {', '.join(others[:3])}{more}." * bool(others)
    return f"{_since(since)}, {fact}, over the latest {seen.n:,} events. The limit is {bound}.{too}"


def of_unmet_limit(limit: Limit, requests: int, measured: Collection[str]) -> str:
    """`measured` are the slices in which the metric has values."""
    own = sorted(name for name in measured if family(name) == family(limit.slice or ""))
    where = f" in {limit.slice}" * bool(limit.slice)
    hint = f"; {suggest(limit.slice or '', own)}" if own else "."
    return f"None of {requests:,} answers has had a value for {limit.metric.name}{where}{hint}"


def _happens(rate: str) -> str:
    return _RATES.get(rate, f"have no score for {rate.removesuffix(UNSCORED_SHARE)}")


def _since(time: float) -> str:
    return f"Since about {moment(time):%H:%M UTC on %d %b}"


def _whose(series: Series, noun: str, shared: bool = False) -> str:
    owner = f"{series.variant}'s" + " and other variants'" * shared
    return f"{owner} {noun}" + f" in {series.slice}" * (series.slice != ALL)


def _percent(share: float) -> str:
    percent = 100 * share
    return f"{figure(percent) if percent > 99 else f'{percent:.2g}'}%"


def _figure(metric: str, value: float) -> str:
    return {"latency_ms": "{} ms", "cost": "${}"}.get(metric, "{}").format(figure(value))
