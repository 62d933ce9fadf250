"""The `alerts` section of the configuration."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, StrictFloat

from antimode.errors import InputError
from antimode.events.rules import is_rule
from antimode.events.slices import ALL
from antimode.monitor.distribution import Metric, unscored_share
from antimode.schema import Section, listed, seconds_of, suggest

_PERCENTILES = {f"latency_p{p}": p / 100 for p in (50, 75, 90, 95, 99)}
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*(%?)\s*"


class LimitConfig(Section):
    min: StrictFloat | str | None = None
    """The lowest mean of a criterion: a number, or a percentage of its range."""
    max: StrictFloat | str | None = None
    """The highest value of a metric for which lower is better. For latency, a duration."""
    slice: str | None = None
    """The one slice that it is for, or `all`. Unless set, it is for all traffic and for each slice
    without a limit of its own."""


class Limit(NamedTuple):
    name: str
    metric: Metric
    value: float
    quantile: float | None
    """None for a limit on the mean."""
    slice: str | None

    def names(self, slice_name: str) -> bool:
        return slice_name.casefold() == (self.slice or "").casefold()

    @property
    def key(self) -> str:
        return f"{self.name} in {self.slice or 'any slice'}"


class AlertsConfig(Section):
    limits: dict[str, Annotated[list[LimitConfig], BeforeValidator(listed)]] = {}
    """What was promised, by metric: one limit, or a list of them."""

    def checked(self, metrics: Sequence[Metric], dimensions: Sequence[str]) -> Iterator[Limit]:
        known = {metric.name: metric for metric in metrics}
        known |= {
            rate.name: rate for m in metrics if m.kind == "score" for rate in [unscored_share(m)]
        }
        # A criterion that is named like a percentile keeps its name.
        percentiles = {name: share for name, share in _PERCENTILES.items() if name not in known}
        known |= dict.fromkeys(percentiles, known["latency_ms"])
        for name, limits in self.limits.items():
            if name not in known:
                raise InputError(f"alerts.limits: unknown metric '{name}'; {suggest(name, known)}")
            place, slices = f"alerts.limits.{name}", [limit.slice for limit in limits]
            if len(set(slices)) < len(slices):
                raise InputError(f"{place}: give each limit a `slice` of its own")
            for limit in limits:
                _check_slice(limit.slice or ALL, dimensions, f"{place}.slice")
                value = _value(limit, known[name], name, place)
                yield Limit(name, known[name], value, percentiles.get(name), limit.slice)


def _check_slice(name: str, dimensions: Sequence[str], place: str) -> None:
    attribute, _, value = name.partition("=")
    whole = [d for d in dimensions if is_rule(d) or ":" in d]
    if name not in whole and re.search(r"[*,&]", value):
        raise InputError(f"{place}: name one value. Without `slice`, a limit is for each of them")
    if name not in (ALL, *whole) and not (value and attribute in dimensions):
        choices = [ALL, *(d if d in whole else f"{d}={value or 'VALUE'}" for d in dimensions)]
        raise InputError(f"{place}: `slices` does not declare '{name}'; {suggest(name, choices)}")


def _value(limit: LimitConfig, metric: Metric, name: str, place: str) -> float:
    side, given, other = ("max", limit.max, limit.min)
    if not metric.lower_is_better:
        side, given, other = ("min", limit.min, limit.max)
    if given is None or other is not None:
        better = "lower" if metric.lower_is_better else "higher"
        raise InputError(f"{place}: {better} is better, so give `{side}` alone")
    place, (low, high) = f"{place}.{side}", metric.grid.values()[[0, -1]]
    number = re.fullmatch(_NUMBER, given if isinstance(given, str) else f"{given:.12f}")
    if metric.name == "latency_ms" and not (number and name == metric.name):
        if number:
            raise InputError(f"{place}: expected a duration with its unit, such as 8s or 800ms")
        return 1000 * seconds_of(str(given), place)
    if not number or (number[2] and metric.kind == "amount"):
        raise InputError(
            f"{place}: expected a number" + " or a percentage" * (metric.kind != "amount")
        )
    value = low + (high - low) * float(number[1]) / 100 if number[2] else float(number[1])
    if not (low <= value < high if metric.lower_is_better else low < value <= high):
        raise InputError(
            f"{place}: no value from {low:g} to {high:g} could be past it, or within it"
        )
    return float(value)
