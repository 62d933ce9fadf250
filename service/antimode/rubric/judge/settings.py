"""What a user says of a model judge: the criterion, and the limits that all judges share."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, HttpUrl, JsonValue, field_validator, model_validator

from antimode.rubric.criterion import Criterion, Settings
from antimode.rubric.judge.criterion import Judge
from antimode.rubric.judge.presets import PRESETS
from antimode.rubric.judge.prompt import Evidence, Prompt, plain_label
from antimode.schema import Duration, PositiveDuration, Section, suggest

_Text = Annotated[str, Field(min_length=1)]
_EvidenceField = Literal["input", "context", "reference", "tool_calls", "output"]
_YES_OR_NO = {"yes": 1.0, "no": 0.0}


class JudgingConfig(Section):
    concurrency: int = Field(default=8, ge=1, le=256)
    """Requests in flight at once, over all replicas."""
    timeout: PositiveDuration = Field(default=30, le=600)
    """The limit for one attempt, from connecting to the last byte."""
    attempts: int = Field(default=4, ge=1, le=10)
    """Tries for each question after a time-out, a broken connection, 408, 409, 429 or 5xx."""
    daily_usd: float = Field(default=25, ge=0)
    """The spending cap for each UTC day, over all replicas and restarts. Each run of a file command
    has a cap of its own."""
    queue: int = Field(default=2000, ge=1, le=50_000)
    """How many questions may wait in the store. Workers that commit at the same moment can each
    fill the free room."""
    overtime: Duration = Field(default=600, le=86400)
    """How long past its criterion's `wait` a question is kept. Its score then still reaches the
    gate and the profile."""


class JudgeExample(Section):
    """A borderline case, with the answer that the judge should give."""

    input: str | None = None
    context: str | list[str] | None = None
    reference: str | None = None
    tool_calls: list[JsonValue] | None = None
    output: str | None = None
    reason: _Text
    label: str | None = None
    score: float | None = None

    def evidence(self, fields: list[_EvidenceField]) -> Evidence:
        given = {name: getattr(self, name) for name in fields}
        return given | ({"context": [self.context]} if type(given.get("context")) is str else {})


class JudgeSettings(Settings):
    type: Literal["judge"] = "judge"
    url: HttpUrl = Field(repr=False)
    """The base URL of an endpoint that speaks OpenAI's chat completions."""
    key_env: str | None = Field(default=None, repr=False)
    """The environment variable that holds the endpoint's key."""
    model: _Text
    """The model to ask for."""
    preset: str | None = None
    """`faithfulness` or `abstention`. It fills in `question`, `evidence`, `labels` and `examples`,
    unless you write them."""
    question: _Text
    """The one property to judge. A `preset` can supply it."""
    evidence: list[_EvidenceField] = Field(default=["input", "output"], min_length=1)
    """All that the judge sees, from `input`, `output`, `context`, `reference` and `tool_calls`."""
    labels: dict[_Text, float] | None = None
    """What the judge may answer, and each label's score. Unless set, it is `{yes: 1, no: 0}`."""
    range: tuple[float, float] | None = None
    """In place of labels, the judge answers with a number in this range."""
    examples: list[JudgeExample] = Field(default=[], max_length=50)
    """Borderline cases, each with its evidence, a `reason`, and a `label` or `score`."""
    parameters: dict[str, JsonValue] = {}
    """Added to each request. `null` removes a default: `temperature`, `max_completion_tokens` or
    `response_format`."""
    sample: float = Field(default=1.0, gt=0, le=1)
    """The share of units to judge."""
    max_chars: int = Field(default=32_000, ge=1, le=1_000_000)
    """Evidence with more characters than this is unscored, not cut short."""
    wait: PositiveDuration = Field(default=120, le=3600)
    """How long a rollout waits for the judge's score."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("preset") is None:
            return given
        if (name := str(given["preset"])) not in PRESETS:
            raise ValueError(f"unknown preset '{name}'; {suggest(name, PRESETS)}")
        return PRESETS[name] | given

    @field_validator("url")
    @classmethod
    def _without_credentials(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:
            raise ValueError("a key belongs in the environment variable that key_env names")
        return url

    @field_validator("key_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not (name.isascii() and name.isidentifier()):
            raise ValueError("expected the name of an environment variable, not its value")
        return name

    @field_validator("parameters")
    @classmethod
    def _leave_the_question_alone(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted({"model", "messages", "stream", "n"} & parameters.keys()):
            raise ValueError(f"'{taken[0]}' cannot be set here")
        return parameters

    @field_validator("labels")
    @classmethod
    def _tell_answers_apart(cls, labels: dict[str, float] | None) -> dict[str, float] | None:
        if labels is not None and len({*labels.values()}) < 2:
            raise ValueError("expected at least two labels with different scores")
        if labels and len({*map(plain_label, labels)}) < len(labels):
            raise ValueError("labels must differ in more than letter case and spacing")
        return labels

    @model_validator(mode="after")
    def _check_answers(self) -> Self:
        if self.labels is not None and self.range is not None:
            raise ValueError("give either labels or range")
        labels = self.scores_by_label
        low, high = self.bounds
        for number, example in enumerate(self.examples):
            for name, value in example.evidence(self.evidence).items():
                if value is None:
                    raise ValueError(f"examples.{number} lacks `{name}`, which is in evidence")
            if labels and example.label not in labels:
                raise ValueError(f"examples.{number} needs a label from: {', '.join(labels)}")
            if not labels and (example.score is None or not low <= example.score <= high):
                raise ValueError(f"examples.{number} needs a score from {low:g} to {high:g}")
        return self

    @property
    def scores_by_label(self) -> dict[str, float] | None:
        """None for a judge that answers with a number."""
        return None if self.range else self.labels or _YES_OR_NO

    @property
    def bounds(self) -> tuple[float, float]:
        scores = self.range or sorted((self.labels or _YES_OR_NO).values())
        return scores[0], scores[-1]

    @property
    def pass_fail(self) -> bool:
        return len({*(self.scores_by_label or {}).values()}) == 2

    @property
    def late_wait(self) -> float:
        return self.wait

    @property
    def prompt(self) -> Prompt:
        examples = [
            (e.evidence(self.evidence), e.reason, e.label if self.scores_by_label else e.score)
            for e in self.examples
        ]
        return Prompt(
            self.model, self.question, self.scores_by_label, self.bounds, examples, self.parameters
        )

    def build(self, name: str, base_dir: Path) -> Criterion:
        return Judge(self.prompt, self.evidence, self.sample, self.max_chars)

    def definition(self, base_dir: Path) -> dict[str, Any]:
        """The request as it is sent, so that a release that rewords it changes the fingerprint."""
        return {
            "request": self.prompt.request(dict.fromkeys(self.evidence)),
            "labels": self.scores_by_label,
            "sample": self.sample,
            "max_chars": self.max_chars,
        }
