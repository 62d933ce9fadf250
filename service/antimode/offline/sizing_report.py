"""What `plan` found, as a result and in words."""

from collections.abc import Sequence

from pydantic import BaseModel

from antimode.guard.rollout import Rollout
from antimode.schema import format_duration

DAY = 86400
_OFF = "null   # no useful tolerance can be shown, so this switches the check off"
Tolerances = dict[str, float | str | None]


class UnitsNeeded(BaseModel):
    """Canary units. None where the runs did not get there within the most that was simulated."""

    median: int | None
    p90: int | None


class StepTime(BaseModel):
    step: float | str
    days: float | None
    """The median."""
    slowest: str
    """The check, or the setting, that most often kept the step waiting last."""


class Sizing(BaseModel):
    traffic: str
    metric: str
    drop: float | None
    sample_units: int
    most_simulated: int
    to_halt: UnitsNeeded | None = None
    """Until a canary with the drop is stopped or reverted."""
    to_revert: UnitsNeeded | None = None
    to_promote: UnitsNeeded
    """Until an equal canary is promoted."""
    per_day: float | None = None
    """Units of both arms. Without it there are no days."""
    days: float | None = None
    days_p90: float | None = None
    steps: list[StepTime] = []
    slowest: str | None = None
    """What the longest step waits for."""
    tolerances: Tolerances | None = None
    """With `within`: those to write so that it is promoted in time. None if none would do."""
    summary: str = ""


def step_label(step: float | str) -> str:
    return step if isinstance(step, str) else f"{100 * step:g}%"


def _days(days: float | None) -> str:
    if days is None:
        return "longer than was simulated"
    return f"{days:.1f} days" if days >= 0.1 else format_duration(round(days * DAY, -1))


def summary(sizing: Sizing, dropped: Sequence[Rollout], equal: Sequence[Rollout]) -> list[str]:
    """From the runs with a canary that has the drop, and with an equal one."""
    most = f"over {sizing.most_simulated:,}"
    lines = [
        f"Canary units needed ({sizing.traffic}), from {len(equal)} runs of the guard on "
        f"resamples of {sizing.sample_units:,} units:"
    ]
    for what, need in (
        (f"to halt a drop of {sizing.drop or 0:g} in {sizing.metric}", sizing.to_halt),
        ("to revert it", sizing.to_revert),
        ("to promote an equal canary", sizing.to_promote),
    ):
        if need:
            median, p90 = (most if n is None else f"{n:,}" for n in (need.median, need.p90))
            lines.append(f"  {what}: {median} in half of the runs, {p90} in nine of ten")
    if promoted := sum(run.verdict == "promote" for run in dropped):
        lines.append(f"The drop was promoted in {promoted} runs: compare it with the tolerance.")
    halted = [run for run in equal if run.verdict in ("stop", "revert")]
    if len(halted) > len(equal) / 2:
        lines.append(f"An equal canary was mostly halted. One run said: {halted[0].halt_reason}")
    if sizing.per_day:
        lines.append(
            f"At {sizing.per_day:,.0f} units a day, an equal canary takes {_days(sizing.days)} in "
            f"half of the runs, and {_days(sizing.days_p90)} in the slowest tenth:"
        )
        lines += [
            f"  {step_label(s.step)}: {_days(s.days)}, waiting for {s.slowest}"
            for s in sizing.steps
        ]
    return lines


def advice(tolerances: Tolerances | None, limit: float, least_seconds: float) -> list[str]:
    within = format_duration(limit)
    if tolerances is None:
        least = _days(least_seconds / DAY)
        return [
            f"No tolerances can be shown within {within}. The steps' least durations and "
            f"`guard.min_units` alone take {least}: try fewer or larger steps, such as "
            "shadow,50%,100%."
        ]
    if not tolerances:
        return [f"The present tolerances can be shown within {within}."]
    heading = f"Within {within}, these can be shown. Write them under `guard.tolerances`:"
    return [heading, *(f"  {metric}: {value or _OFF}" for metric, value in tolerances.items())]
