"""The `guard` section of the configuration."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from antimode.schema import Duration, PositiveDuration, Section

_PERCENT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*%\s*")


def percent_as_share(value: Any) -> Any:
    if isinstance(value, str) and (match := _PERCENT.fullmatch(value)):
        return float(match[1]) / 100
    return value


def _tolerance(value: Any) -> Any:
    if value == "off":
        return None
    if value is None or (isinstance(value, str) and _PERCENT.fullmatch(value)):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError("expected a number from 0 up, a percentage such as 3%, or null")
    return float(value)


Share = Annotated[float, BeforeValidator(percent_as_share), Field(ge=0, le=1)]
Tolerance = Annotated[float | str | None, BeforeValidator(_tolerance)]


class GuardConfig(Section):
    alpha: Annotated[Share, Field(gt=0, lt=0.5)] = 0.05
    """The highest chance that an identical canary is stopped or reverted."""
    interval: PositiveDuration = 10
    """The time between the guard's looks at the evidence."""
    min_units: int = Field(default=200, ge=1)
    """The fewest canary units with which a step can pass."""
    min_duration: Duration = 1800
    """The least time that a step's evidence must span."""
    warmup: Duration = 300
    """For this long after the canary's first event in a step, latency and cost count toward no
    pass, and halt it only at five times the baseline's."""
    lateness: Duration = 60
    """How long after a request ends its event may take to reach Antimode."""
    unit_window: Duration = 300
    """How long a unit's first observation lasts, and the pause that ends a visit."""
    silence: PositiveDuration | None = None
    """How long one arm may send nothing while the other is busy. Unless set, it is five times
    `lateness`, and at least 5s."""
    slice_tolerance: Share = 0.10
    """The tolerance of a criterion's three checks within one slice, unless their own is wider.
    Unless you write it down, a small slice passes on what its traffic can rule out."""
    set_by_variant: list[str] = [
        *("model", "provider", "prompt", "host", "hostname", "pod", "node", "instance"),
        *("output_chars", "output_tokens", "completion_tokens", "tools"),
        *("finish_reason", "stop_reason", "error_type", "error_code"),
        *("gen_ai.request.model", "gen_ai.response.model", "gen_ai.response.finish_reasons"),
        *("gen_ai.usage.output_tokens", "error.type", "host.name", "k8s.pod.name"),
    ]
    """The attributes whose values the variant decides, and not the request. A canary need not serve
    the baseline's values of them."""
    tolerances: dict[str, Tolerance] = {}
    """The harm that is acceptable, by check: a number, a percentage, or `null` to switch the check
    off."""
