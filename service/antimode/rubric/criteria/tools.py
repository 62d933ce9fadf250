"""Whether the tools that were called are the allowed and the required ones."""

import fnmatch
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from antimode.events.event import Event, attribute_text
from antimode.rubric.criterion import Criterion, PassFailSettings, Texts, excerpt
from antimode.rubric.score import UNSCORED, Score

_OBEYED = Score(1.0, "the tool calls keep to the rules")
_UNANSWERED = Score(UNSCORED, "the event has no output and no tool calls")
_NAMELESS = Score(UNSCORED, "a tool call has no name")
_ONLY_COUNTED = Score(
    UNSCORED, "`tool_calls` is a count; map it to the calls' names under `fields`"
)


class ToolsSettings(PassFailSettings):
    type: Literal["tools"] = "tools"
    forbid: Texts = Field(default_factory=list)
    """Globs that no called tool's name may match."""
    require: Texts = Field(default_factory=list)
    """Globs that must each match a called tool's name."""

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        if not self.forbid and not self.require:
            raise ValueError("give `forbid` or `require`")
        return self

    def build(self, name: str, base_dir: Path) -> Criterion:
        return Tools(self)


class Tools:
    def __init__(self, settings: ToolsSettings) -> None:
        # fnmatch writes its stars as atomic groups, so a glob cannot backtrack for long.
        self._forbidden = [
            (re.compile(fnmatch.translate(glob)), f"a tool that matches '{glob}' was called")
            for glob in settings.forbid
        ]
        self._required = [
            (
                re.compile(fnmatch.translate(glob)),
                Score(0.0, f"no tool that matches '{glob}' was called"),
            )
            for glob in settings.require
        ]

    def score(self, event: Event) -> Score:
        calls = event.tool_calls
        if calls is None:
            count = event.attributes.get("tool_calls")
            if count is not None and attribute_text(count) != "0":
                return _ONLY_COUNTED
            if count is None and event.output is None:
                return _UNANSWERED
            calls = []
        nameless = False
        for call in calls:
            nameless = nameless or not call.name
            for glob, reason in self._forbidden:
                if glob.match(call.name):
                    return Score(0.0, reason, excerpt(call.name), found=True)
        if nameless:
            return _NAMELESS
        for glob, failure in self._required:
            if not any(glob.match(call.name) for call in calls):
                return failure
        return _OBEYED
