"""A criterion that has stopped scoring in both arms alike, which no comparison of them can show."""

from collections.abc import Collection, Iterator

from antimode.guard.rollout import Rollout
from antimode.monitor.distribution import unscored_answers
from antimode.rubric.rubric import Rubric
from antimode.rubric.score import Scale
from antimode.state.counts.windows import Windows

_BUCKET, _DAY = 60, 86400
_SPANS = 60, 300, 1800, 7200
"""Thin traffic needs a longer one."""
_OVERDUE_SCORES = 20


def unscored_criteria(
    rollout: Rollout, rubric: Rubric, windows: Windows, known: Collection[str], now: float
) -> Iterator[str]:
    """Of gates, and of those whose scorer or judge can break.

    One that is `known` to have stopped stays so until it scores again, so that its alert lasts.
    """
    fallible = {rubric.scales[column].name for column in (*rubric.functions, *rubric.judges)}
    arms = rollout.spec.canary, rollout.spec.baseline
    for column in rollout.plan.checked:
        scale = rollout.plan.scales[column]
        matters = scale.name in fallible or (scale.gate_at is not None and not scale.is_feedback)
        if matters and all(
            _has_dried_up(scale, arm, rollout.started, windows, scale.name in known, now)
            for arm in arms
        ):
            yield scale.name


def _has_dried_up(
    scale: Scale, arm: str, started: float, windows: Windows, is_known: bool, now: float
) -> bool:
    # The last bucket is read whole, and none of its scores may still be awaited.
    end, run = now - (scale.wait + _BUCKET if scale.wait else 0), 0.0

    def counts(start: float) -> tuple[float, float]:
        """Scores, and answers without one."""
        seen, name = windows.of_variant(arm, start, end, now), scale.name
        return (seen[name].n, unscored_answers(seen, name)) if name in seen else (0, 0)

    for span in _SPANS if end >= started + _BUCKET else ():
        scored, unscored = counts(max(end - span, started))
        if scored:
            break
        run = unscored
    if is_known or run < _OVERDUE_SCORES:
        return is_known and run > 0
    scored, unscored = counts(end - _DAY)
    usual = scored / (scored + max(unscored - run, 0)) if scored else 1
    return run * usual >= _OVERDUE_SCORES
