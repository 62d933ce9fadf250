"""Numbers, names and times as the page writes them."""

from datetime import UTC, datetime

from antimode.guard.plan import PER_UNIT
from antimode.stats.figures import figure

_CHECKS = {
    "latency_ms": "latency",
    "latency_p50": "median latency",
    "latency_p95": "p95 latency",
    "latency_p99": "p99 latency",
    "escalation": "escalation rate",
    "errors": "error rate",
}
_SHARES = {
    "low": "low scores",
    "missing": "unscored",
    "gate": "gate violations",
    "labels": "people's labels",
}
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def number(value: float | None) -> str:
    return "none" if value is None else figure(value)


def percent(share: float | None) -> str:
    if share is None:
        return "none"
    if 0 < share < 0.001 or 0.999 < share < 1 - 1e-9:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def is_rate(metric: str) -> bool:
    return metric in ("escalation", "errors") or "." in metric


def measure(value: float | None, metric: str) -> str:
    """A value of a profile's metric, with its unit."""
    if value is None or is_rate(metric):
        return percent(value)
    return {"latency_ms": "{} ms", "cost": "${}"}.get(metric, "{}").format(number(value))


def check_name(metric: str) -> str:
    if metric.endswith(PER_UNIT):
        return f"{check_name(metric.removesuffix(PER_UNIT))} per unit"
    criterion, _, share = metric.partition(".")
    return f"{criterion}: {_SHARES[share]}" if share else _CHECKS.get(metric, metric)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    unit = next((name for name, size in _UNITS.items() if abs(seconds) >= size), None)
    if unit is None:
        return "just now"
    span = counted(int(abs(seconds) // _UNITS[unit]), unit)
    return f"{span} ago" if seconds > 0 else f"in {span}"


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def short_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%b %d %H:%M} UTC"


def stamp(moment: datetime) -> str:
    """The time as it is written in a link."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
