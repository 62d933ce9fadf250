"""Why a rollout has no verdict yet, so that nobody waits on what can never come."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from antimode.guard.decision import Decision
from antimode.guard.report import wording
from antimode.schema import format_duration

_VARIANTS_NAMED = 10


class Flow(NamedTuple):
    """How evidence has been coming in."""

    received: Sequence[float]
    step_units: int
    paired: bool
    settling: int
    settling_seconds: float
    variants: Sequence[str]
    mostly_resends: bool


def obstacles(decision: Decision, flow: Flow, min_units: int) -> Iterator[str]:
    left_out, units = decision.left_out, decision.canary_units
    if not all(flow.received):
        arms = zip((decision.baseline, decision.canary), flow.received, strict=True)
        unseen = " or ".join(str(name) for name, received in arms if not received)
        seen = wording.listed(flow.variants, _VARIANTS_NAMED) or "none"
        yield f"No traffic from {unseen} since the start. Variants seen: {seen}."
    elif not units and flow.paired:
        yield "No pair has an answer from both arms: on split traffic leave `pair` out."
    elif flow.step_units < min_units:
        yield f"{flow.step_units:,} of at least {min_units:,} canary units are in."
    if flow.settling and flow.step_units < min_units:
        wait = format_duration(flow.settling_seconds)
        yield f"{flow.settling:,} events are settling, which takes {wait}."
    if (late := left_out.late_baseline + left_out.late_canary) > units:
        repeats = ", or repeat a `pair` that is already in" * flow.paired
        yield f"{late:,} events came later than `guard.lateness` allows{repeats}."
    if left_out.before_start > units:
        yield (
            f"{left_out.before_start:,} events, or their units, began before the rollout did: "
            "if that is a surprise, check the clock and zone of their `time`."
        )
    if flow.mostly_resends:
        yield "Most events repeat an earlier `id`, and count once."
    if units and (open_checks := wording.open_checks(decision)):
        yield open_checks
