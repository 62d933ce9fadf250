"""Whether the output holds, or avoids, fixed texts. With none given, it must hold the reference."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from antimode.events.event import Event
from antimode.rubric.criterion import (
    NO_OUTPUT,
    NO_REFERENCE,
    Criterion,
    PassFailSettings,
    Texts,
    accepted_answers,
)
from antimode.rubric.score import Score

_SATISFIED = "the output meets every condition on its text"
_NONE_OF_ANY = Score(0.0, "the output has none of the texts under `any`")
_HAS_REFERENCE = Score(1.0, "the output contains the reference", found=True)
_LACKS_REFERENCE = Score(0.0, "the output does not contain the reference")


class ContainsSettings(PassFailSettings):
    type: Literal["contains"] = "contains"
    all: Texts = Field(default_factory=list)
    """Texts that must all be in the output."""
    any: Texts = Field(default_factory=list)
    """Texts of which at least one must be in the output."""
    none: Texts = Field(default_factory=list)
    """Texts that must not be in the output."""
    ignore_case: bool = False
    """Whether upper and lower case count as the same."""

    def build(self, name: str, base_dir: Path) -> Criterion:
        return Contains(self)


class Contains:
    def __init__(self, settings: ContainsSettings) -> None:
        self._fold = fold = str.casefold if settings.ignore_case else str
        self._any = [fold(text) for text in settings.any]
        self._satisfied = Score(1.0, _SATISFIED, found=not settings.none)
        # Reasons give positions, because the texts under `none` are often secrets.
        self._conditions = [
            (
                fold(text),
                wanted,
                Score(0.0, f"the output {fault} text {n} under `{key}`", text, found=not wanted),
            )
            for key, wanted, fault in (("none", False, "has"), ("all", True, "lacks"))
            for n, text in enumerate(getattr(settings, key), 1)
        ]

    def score(self, event: Event) -> Score:
        if event.output is None:
            return NO_OUTPUT
        output = self._fold(event.output)
        if not self._conditions and not self._any:
            if event.reference is None:
                return NO_REFERENCE
            accepted = accepted_answers(event.reference)
            found = any(self._fold(answer.strip()) in output for answer in accepted)
            return _HAS_REFERENCE if found else _LACKS_REFERENCE
        for text, wanted, failure in self._conditions:
            if (text in output) is not wanted:
                return failure
        if self._any and not any(map(output.__contains__, self._any)):
            return _NONE_OF_ANY
        return self._satisfied
