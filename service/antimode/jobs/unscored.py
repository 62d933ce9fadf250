"""A criterion that has stopped scoring in both arms alike, which no comparison of them can show."""

from collections.abc import Collection, Iterator

from antimode.events.slices import ALL
from antimode.guard.rollout import Rollout
from antimode.rubric.score import Scale
from antimode.state.counts.windows import Windows

_BUCKET = 60
_SPANS = 60, 300, 1800, 7200
"""Thin traffic needs a longer one."""
_ANSWERS = 20


def unscored_criteria(
    rollout: Rollout, provided: Collection[str], windows: Windows, now: float
) -> Iterator[str]:
    """Users and senders may give few scores, but a gate needs them all."""
    for column in rollout.plan.checked:
        scale = rollout.plan.scales[column]
        optional = scale.is_feedback or (scale.name in provided and scale.gate_at is None)
        arms = () if optional else (rollout.spec.canary, rollout.spec.baseline)
        runs = [_unscored_run(scale, rollout, arm, windows, now) for arm in arms]
        if runs and min(runs) >= _ANSWERS:
            yield scale.name


def _unscored_run(scale: Scale, rollout: Rollout, arm: str, windows: Windows, now: float) -> float:
    """The arm's answers in the longest span up to now that holds no score."""
    # The last bucket is read whole, and none of its scores may still be awaited.
    end, run = now - (scale.wait + _BUCKET if scale.wait else 0), 0.0
    for span in _SPANS if end >= rollout.started + _BUCKET else ():
        counts = windows.read(max(end - span, rollout.started), end, now, arm, ALL)
        seen = {series.metric: distribution for series, distribution in counts.items()}
        if scores := seen.get(scale.name):
            if scores.n:
                break
            # A request that failed has nothing to score.
            run = scores.missing - seen["errors"].counts[-1]
    return run
