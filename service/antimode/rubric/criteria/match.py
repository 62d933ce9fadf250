"""Whether the answer, or the part of it that a pattern picks out, equals the reference."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from antimode.events.event import Event
from antimode.rubric.criteria.patterns import Pattern, PatternSource
from antimode.rubric.criterion import (
    NO_OUTPUT,
    NO_REFERENCE,
    Criterion,
    PassFailSettings,
    Texts,
    accepted_answers,
    excerpt,
)
from antimode.rubric.score import Score

_EQUAL = Score(1.0, "the answer equals the reference")
_NOTHING_FOUND = Score(0.0, "the pattern finds no answer in the output")


class MatchSettings(PassFailSettings):
    type: Literal["match"] = "match"
    extract: PatternSource | None = None
    """A pattern whose last non-empty match, or its first group, is the answer. Without it, the
    whole output is."""
    ignore: Texts = Field(default_factory=list)
    """Texts to remove from both the answer and the reference."""
    ignore_case: bool = False
    """Whether upper and lower case count as the same."""
    trim: bool = True
    """Whether surrounding space is removed from both."""

    def build(self, name: str, base_dir: Path) -> Criterion:
        return ReferenceMatch(self)


class ReferenceMatch:
    def __init__(self, settings: MatchSettings) -> None:
        self._fold, self._trim = settings.ignore_case, settings.trim
        self._pattern = Pattern(settings.extract, self._fold) if settings.extract else None
        self._ignored = [text.casefold() if self._fold else text for text in settings.ignore]

    def score(self, event: Event) -> Score:
        if event.output is None:
            return NO_OUTPUT
        if event.reference is None:
            return NO_REFERENCE
        answer = self._pattern.last(event.output) if self._pattern else event.output
        if answer is None:
            return _NOTHING_FOUND
        if answer == event.reference or self._plain(answer) in map(
            self._plain, accepted_answers(event.reference)
        ):
            return _EQUAL
        detail = f"{excerpt(answer)!r} is not {excerpt(event.reference)!r}"
        return Score(0.0, "the answer differs from the reference", detail)

    def _plain(self, text: str) -> str:
        if self._fold:
            text = text.casefold()
        for ignored in self._ignored:
            text = text.replace(ignored, "")
        return text.strip() if self._trim else text
