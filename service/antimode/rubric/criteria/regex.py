"""Whether a pattern occurs in the output."""

from pathlib import Path
from typing import Literal

from antimode.events.event import Event
from antimode.rubric.criteria.patterns import Pattern, PatternSource
from antimode.rubric.criterion import NO_OUTPUT, Criterion, PassFailSettings
from antimode.rubric.score import Score

_FOUND = Score(1.0, "the pattern occurs in the output", found=True)
_NOT_FOUND = Score(0.0, "the pattern does not occur in the output")


class RegexSettings(PassFailSettings):
    type: Literal["regex"] = "regex"
    pattern: PatternSource
    """The pattern to look for in the output, in RE2 syntax."""
    ignore_case: bool = False
    """Whether upper and lower case count as the same."""

    def build(self, name: str, base_dir: Path) -> Criterion:
        return Regex(Pattern(self.pattern, self.ignore_case))


class Regex:
    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern

    def score(self, event: Event) -> Score:
        if event.output is None:
            return NO_OUTPUT
        return _FOUND if self._pattern.is_in(event.output) else _NOT_FOUND
