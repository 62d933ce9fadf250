"""The rubric: its section of the configuration, its fingerprint, and the scoring function."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, SerializeAsAny, TypeAdapter

from antimode.events.event import Event, Scalar, attribute_text, digest
from antimode.events.slices import ALL
from antimode.rubric.criteria.contains import ContainsSettings
from antimode.rubric.criteria.feedback import FeedbackSettings
from antimode.rubric.criteria.json_output import JsonSettings
from antimode.rubric.criteria.match import MatchSettings
from antimode.rubric.criteria.provided import ProvidedSettings
from antimode.rubric.criteria.python import DUE, PythonScorer, PythonSettings
from antimode.rubric.criteria.regex import RegexSettings
from antimode.rubric.criteria.tools import ToolsSettings
from antimode.rubric.criterion import Criterion, PassFailSettings, Settings
from antimode.rubric.judge.criterion import PENDING, Judge
from antimode.rubric.judge.prompt import Evidence
from antimode.rubric.judge.settings import JudgeSettings
from antimode.rubric.score import SKIPPED, UNSCORED, Scale, Score
from antimode.schema import plain_errors, suggest

TYPES: dict[str, type[Settings]] = {
    "provided": ProvidedSettings,
    "feedback": FeedbackSettings,
    "match": MatchSettings,
    "contains": ContainsSettings,
    "regex": RegexSettings,
    "json": JsonSettings,
    "tools": ToolsSettings,
    "python": PythonSettings,
    "judge": JudgeSettings,
}
RESERVED = (
    "latency_ms",
    "latency_p50",
    "latency_p95",
    "latency_p99",
    "cost",
    "escalation",
    "errors",
    ALL,
)
MAX_NAME_CHARS = 64


def _choose_type(given: Any) -> Settings:
    if isinstance(given, Settings):
        return given
    if not isinstance(given, dict) or "type" not in given:
        raise ValueError(f"a criterion needs a `type`, one of: {', '.join(TYPES)}")
    kind = str(given["type"])
    if kind not in TYPES:
        raise ValueError(f"unknown type '{kind}'; {suggest(kind, TYPES)}")
    return TYPES[kind].model_validate(given)


def _check_names(criteria: dict[str, Settings]) -> dict[str, Settings]:
    if not criteria:
        raise ValueError("the rubric needs at least one criterion")
    for name in criteria:
        if name in RESERVED:
            raise ValueError(f"'{name}' is the name of a built-in metric or slice; choose another")
        if name.endswith("_per_unit"):
            raise ValueError(f"the name '{name}' ends in _per_unit, which marks a unit's totals")
        if "." in name:
            raise ValueError(f"the name '{name}' has a dot, which marks checks such as NAME.low")
        if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_CHARS:
            raise ValueError(
                f"a criterion's name must be 1 to {MAX_NAME_CHARS} printable characters"
            )
    return criteria


RubricConfig = Annotated[
    dict[str, Annotated[SerializeAsAny[Settings], BeforeValidator(_choose_type)]],
    AfterValidator(_check_names),
]
_CONFIG: TypeAdapter[dict[str, Settings]] = TypeAdapter(RubricConfig)


def _fingerprint(definition: Any) -> str:
    return digest(json.dumps(definition, sort_keys=True), 12)


def _comparable(value: Scalar) -> str:
    """Whatever the letter case, so that `Pro` in a log does not slip past a gate on `pro`."""
    return attribute_text(value).casefold()


def _conditions(settings: Settings) -> dict[str, list[str]]:
    return {name: sorted({*map(_comparable, values)}) for name, values in settings.when.items()}


def _scale(name: str, settings: Settings, criterion: Criterion, base_dir: Path) -> Scale:
    low, high = settings.bounds
    meaning: dict[str, Any] = {
        "low": low,
        "high": high,
        "lower_is_better": settings.lower_is_better,
        "gate_at": settings.gate_threshold,
    }
    own = (
        criterion.definition
        if isinstance(criterion, PythonScorer)
        else settings.definition(base_dir)
    )
    definition = [settings.type, meaning, _conditions(settings), own]
    return Scale(
        name=name,
        fingerprint=_fingerprint(definition),
        weight=settings.weight,
        pass_fail=isinstance(settings, PassFailSettings)
        or (isinstance(settings, JudgeSettings) and settings.pass_fail),
        reads_tool_calls=isinstance(settings, ToolsSettings),
        takes_late_scores=settings.late_wait is not None,
        is_feedback=isinstance(settings, FeedbackSettings),
        wait=settings.late_wait or 0,
        **meaning,
    )


class _Negated:
    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion

    def score(self, event: Event) -> Score:
        score = self._criterion.score(event)
        return Score(1 - score.value, score.reason, score.detail, score.outside, score.found)


class _Conditional:
    """A criterion that applies only where every attribute has one of its values."""

    def __init__(self, criterion: Criterion, when: dict[str, list[str]]) -> None:
        self._criterion = criterion
        self._conditions = [
            (name, frozenset(texts), Score(SKIPPED, f"does not apply at this value of `{name}`"))
            for name, texts in when.items()
        ]

    def score(self, event: Event) -> Score:
        for name, texts, skipped in self._conditions:
            value = event.attributes.get(name)
            if value is None or _comparable(value) not in texts:
                return skipped
        return self._criterion.score(event)


_ABANDONED = Score(SKIPPED, "the user left before the answer was whole")


def _of_half(criterion: Criterion, scale: Scale, is_given: bool, event: Event) -> Score:
    """Half an answer has no score, unless what is in it breaks a gate or someone gave it one."""
    score = criterion.score(event)
    breaks = score.found and scale.breaks_gate(np.array([score.value]))[0]
    return score if breaks or (is_given and not math.isnan(score.value)) else _ABANDONED


def _column(scorer: Callable[[Event], Score], events: Iterable[Event]) -> list[Score]:
    scores = []
    for event in events:
        try:
            scores.append(scorer(event))
        except Exception as error:
            scores.append(Score(UNSCORED, f"scoring failed with {type(error).__name__}"))
    return scores


class Rubric:
    """`base_dir` is where schema files and scorers are looked for: the configuration's folder."""

    def __init__(self, criteria: RubricConfig, base_dir: Path | None = None) -> None:
        criteria = _CONFIG.validate_python(criteria)
        base_dir = base_dir or Path.cwd()
        self.scales: list[Scale] = []
        self._scorers: list[Callable[[Event], Score]] = []
        self._half_scorers: list[Callable[[Event], Score]] = []
        self.judges: dict[int, Judge] = {}
        """By column."""
        self.functions: dict[int, PythonScorer] = {}
        for name, settings in criteria.items():
            with plain_errors(f"rubric.{name}"):
                criterion = settings.build(name, base_dir)
                self.scales.append(_scale(name, settings, criterion, base_dir))
            if isinstance(criterion, Judge):
                self.judges[len(self._scorers)] = criterion
            if isinstance(criterion, PythonScorer):
                self.functions[len(self._scorers)] = criterion
            if isinstance(settings, PassFailSettings) and settings.negate:
                criterion = _Negated(criterion)
            if settings.when:
                criterion = _Conditional(criterion, _conditions(settings))
            self._scorers.append(criterion.score)
            is_given = isinstance(settings, ProvidedSettings | FeedbackSettings)
            self._half_scorers.append(partial(_of_half, criterion, self.scales[-1], is_given))
        self.fingerprint = _fingerprint({scale.name: scale.fingerprint for scale in self.scales})
        self.provided = {name for name, s in criteria.items() if isinstance(s, ProvidedSettings)}
        self.attributes = {name for settings in criteria.values() for name in settings.when}

    def _scorers_of(self, event: Event) -> list[Callable[[Event], Score]]:
        return self._half_scorers if event.abandoned else self._scorers

    def questions(self, event: Event) -> dict[int, Evidence]:
        """By column, what to show each judge that wants to be asked about this event."""
        asking = [c for c in self.judges if self._scorers_of(event)[c](event) is PENDING]
        return {column: self.judges[column].evidence(event) for column in asking}

    def call_functions(
        self, events: Sequence[Event], seconds: float = math.inf
    ) -> list[dict[int, Score]]:
        """By column, what users' functions say of the first events: as many as there is time for.

        The slowest goes first, so that little is scored in vain.
        """
        found: list[dict[int, Score]] = [{} for _ in events]
        for column in sorted(self.functions, key=lambda c: -self.functions[c].seconds_an_event):
            asked = enumerate(events[: len(found)])
            due = [row for row, e in asked if self._scorers_of(e)[column](e) is DUE]
            scores = self.functions[column].call([events[row] for row in due], seconds)
            for row, score in zip(due, scores, strict=False):
                found[row][column] = score
            if len(scores) < len(due):
                del found[due[len(scores)] :]
        return found

    def interrupt(self) -> None:
        """End the calls that are under way, so that a shutdown need not wait for them."""
        for scorer in self.functions.values():
            scorer.function.interrupt()

    def score(
        self, events: Sequence[Event], known: Sequence[Mapping[int, Score]] = ()
    ) -> list[list[Score]]:
        """A column of scores for each scale, whatever the events hold: none may stop a stream.

        `known` has what `call_functions` and the judges said of each event. A function that it
        lacks is called now.
        """
        columns = []
        abandoned = [row for row, event in enumerate(events) if event.abandoned]
        for scorer, half_scorer in zip(self._scorers, self._half_scorers, strict=True):
            scores = _column(scorer, events)
            for row in abandoned:
                [scores[row]] = _column(half_scorer, [events[row]])
            columns.append(scores)
        for row, found in enumerate(known):
            for column, score in found.items():
                columns[column][row] = score
        for column, function in self.functions.items():
            if due := [row for row, score in enumerate(columns[column]) if score is DUE]:
                called = function.call([events[row] for row in due], math.inf)
                for row, score in zip(due, called, strict=True):
                    columns[column][row] = score
        return columns
