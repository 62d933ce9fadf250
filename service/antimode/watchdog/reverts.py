"""A revert is only a verdict. This checks that the canary's traffic has really gone."""

import uuid
from collections.abc import Collection, Iterator, Sequence

from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.monitor.alert import Alert
from antimode.schema import format_duration, moment
from antimode.state.counts.windows import Windows

_DAY = 86400


def cause_of(rollout: Rollout) -> str:
    return f"reverted/{rollout.id}"


def drain_seconds(rollout: Rollout) -> float:
    """Time for a controller to act, and then for the units under way to end."""
    settings = rollout.plan.settings
    return 2 * settings.unit_window + settings.lateness


def ignored_reverts(
    rollouts: Sequence[Rollout], windows: Windows, firing: Collection[str], now: float
) -> Iterator[tuple[Rollout, Alert]]:
    """`rollouts` come oldest first. After a day, a variant's name may mean a mended version."""
    latest = {name: r for r in rollouts for name in (r.spec.baseline, r.spec.canary)}
    for variant, rollout in latest.items():
        spec, ended = rollout.spec, rollout.last_changed
        if (rollout.verdict, spec.canary) != ("revert", variant):
            continue
        if spec.observe_only or rollout.abandoned:
            continue
        if now - ended > _DAY and cause_of(rollout) not in firing:
            continue
        drain = drain_seconds(rollout)
        # From the first whole bucket of counts.
        _, start = windows.span(now, max(ended + drain, now - drain), now)
        counts = windows.read(start, now, now, variant, ALL, "errors") if start < now else {}
        if requests := sum(seen.n for seen in counts.values()):
            summary = (
                f"The rollout {spec.name} reverted {variant} {format_duration(round(now - ended))} "
                f"ago, and it has begun {requests:,} requests in the last "
                f"{format_duration(max(round(now - start), 1))}."
            )
            yield rollout, _alert(variant, summary, ended, now)


def _alert(variant: str, summary: str, since: float, now: float) -> Alert:
    return Alert(
        id=uuid.uuid4().hex[:12],
        kind="still_serving",
        variant=variant,
        slice=ALL,
        time=moment(now),
        since=moment(since),
        summary=summary,
    )
