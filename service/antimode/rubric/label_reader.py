"""Reading a person's label as a score on a criterion's scale."""

import math
from collections.abc import Collection, Mapping

from antimode.errors import InputError
from antimode.events.event import Scalar, attribute_text
from antimode.events.values import BLANKS, read_score
from antimode.rubric.judge.prompt import plain_label
from antimode.rubric.score import Scale


class LabelReader:
    """A reference label as a score. With `passing`, those labels are best and all others worst."""

    def __init__(
        self, scale: Scale, named: Mapping[str, float], passing: Collection[Scalar]
    ) -> None:
        self._scale = scale
        self._named = {plain_label(label): score for label, score in named.items()}
        self._passing = {plain_label(attribute_text(label)) for label in passing}
        self.unseen = set(self._passing)

    def read(self, label: Scalar | None) -> float:
        scale, text = self._scale, "" if label is None else plain_label(attribute_text(label))
        if text in BLANKS and text not in self._named and text not in self._passing:
            return math.nan
        if self._passing:
            self.unseen.discard(text)
            return scale.high if (text in self._passing) != scale.lower_is_better else scale.low
        if (value := self.score_of(label)) is None:
            known = f"one of {', '.join(self._named)}, or " if self._named else ""
            raise InputError(
                f"the reference label is not {known}a score from {scale.low:g} to {scale.high:g}; "
                "say which labels pass with --pass"
            )
        return value

    def score_of(self, label: Scalar | None) -> float | None:
        """None unless it is one of the named labels, or a score in range."""
        scale, text = self._scale, "" if label is None else plain_label(attribute_text(label))
        if text in self._named:
            return self._named[text]
        is_verdict = text.isalpha()
        if is_verdict and ((scale.low, scale.high) != (0, 1) or scale.lower_is_better):
            return None
        value = read_score(label)
        return value if value is not None and scale.low <= value <= scale.high else None
