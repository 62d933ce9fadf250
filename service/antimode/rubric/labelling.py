"""The `review` section of the configuration: what people are asked about answers."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from antimode.errors import InputError
from antimode.rubric.criterion import Settings
from antimode.rubric.judge.settings import JudgeSettings
from antimode.rubric.score import Scale
from antimode.schema import Section, listed, suggest

_MOST_GRADES = 10
"""There is a digit key for each."""


class LabelQuestion(NamedTuple):
    scale: Scale
    text: str
    labels: dict[str, float]
    """What a person can answer with one key, and the score of each."""


class ReviewConfig(Section):
    per_day: int = Field(default=50, ge=1)
    """How many answers of each variant can be drawn in 24 hours, for each criterion."""
    criteria: Annotated[list[str], BeforeValidator(listed)] = []
    """The criteria to label. Unless set, all but feedback."""
    questions: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """What people are asked, by criterion. A judge's own `question` needs no repeating."""

    def asked(
        self, rubric: Mapping[str, Settings], scales: list[Scale]
    ) -> dict[str, LabelQuestion]:
        """By criterion, judges first."""
        known = {scale.name: scale for scale in scales if not scale.is_feedback}
        for place, names in (("criteria", self.criteria), ("questions", self.questions)):
            for name in (name for name in names if name not in known):
                raise InputError(
                    f"review.{place}: '{name}' is no criterion that people can label; "
                    + suggest(name, known)
                )
        if not known:
            raise InputError("review: the rubric has only feedback, which users give themselves")
        names = sorted(self.criteria or known, key=lambda name: rubric[name].type != "judge")
        return {name: self._question(rubric[name], known[name]) for name in names}

    def _question(self, settings: Settings, scale: Scale) -> LabelQuestion:
        judge = settings if isinstance(settings, JudgeSettings) else None
        labels = (judge and judge.scores_by_label) or _grades(scale)
        if (scale.low, scale.high) == (0, 1):
            usual = f"Does this answer count as “{scale.name}”?"
        else:
            usual = f"How does this answer score on “{scale.name}”?"
        text = self.questions.get(scale.name) or (judge.question if judge else usual)
        return LabelQuestion(scale, text, dict(labels))


def _grades(scale: Scale) -> dict[str, float]:
    if (scale.low, scale.high) == (0, 1):
        return {"yes": 1.0, "no": 0.0}
    is_short = scale.low.is_integer() and scale.high.is_integer() and scale.span < _MOST_GRADES
    grades = np.linspace(scale.low, scale.high, round(scale.span) + 1 if is_short else 6)
    return {f"{grade:g}": grade for grade in grades.tolist()}
