"""The `guard` section of the configuration."""

import re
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
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError("expected a number from 0 up, a percentage such as 3%, or null")
    return float(value)


Share = Annotated[float, BeforeValidator(percent_as_share), Field(ge=0, le=1)]
Tolerance = Annotated[float | str | None, BeforeValidator(_tolerance)]


class GuardConfig(Section):
    alpha: Annotated[Share, Field(gt=0, lt=0.5)] = 0.05
    interval: PositiveDuration = 10
    min_units: int = Field(default=200, ge=1)
    min_duration: Duration = 1800
    """The least time that a step's evidence must span."""
    warmup: Duration = 300
    """From the canary's first event in a step: latency and cost halt only on gross harm."""
    lateness: Duration = 60
    unit_window: Duration = 300
    silence: PositiveDuration | None = None
    """How long an arm may send nothing while the other is busy. Default: five times `lateness`."""
    slice_tolerance: Share = 0.10
    tolerances: dict[str, Tolerance] = {}
