"""A kept request, and what is said of it later."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from xxhash import xxh3_64_intdigest

from antimode.events.features import DERIVED, Feature
from antimode.late_scores.score import claim, is_about
from antimode.monitor.discovery.columns import WITHHELD
from antimode.monitor.discovery.sample import Quoted
from antimode.monitor.distribution import OPERATIONAL, Metric
from antimode.rubric.score import SKIPPED, UNSCORED, Scale
from antimode.topics.ngrams import excerpt

_OPERATIONAL = {metric.name for metric in OPERATIONAL}
_EVENT_FIELDS = {"id", "time", "variant", "pair", "unit", "input", "output", "reference"}


class Remark(BaseModel):
    """A late score, with the judge's reason or the user's comment."""

    variant: str | None
    scores: dict[str, float]
    reasons: dict[str, str] = {}
    comment: str | None = None
    votes: list[str] = []
    """The criteria on which a later score replaces an earlier one."""


class Example(BaseModel):
    """All of its text has been redacted."""

    id: str
    time: datetime
    variant: str
    pair: str | None = None
    unit: str | None = None
    """A hash, where redaction would change it."""
    input: str | None = None
    output: str | None = None
    reference: str | None = None
    context: list[str] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    clipped: list[str] = []
    """The fields that were too long to keep whole."""
    slices: list[str] = []
    features: dict[str, Feature] = {}
    scores: dict[str, float | None] = {}
    """By metric. None is unscored, and a criterion that does not apply is left out."""
    reasons: dict[str, str] = {}
    comments: list[str] = []

    def event(self) -> dict[str, Any]:
        """In the format that the file commands read."""
        fields = _EVENT_FIELDS | {"context", "tool_calls"}
        scores = {name: score for name, score in self.scores.items() if score is not None}
        event = self.model_dump(mode="json", include=fields, exclude_none=True)
        event["scores"] = {
            name: score for name, score in scores.items() if name not in _OPERATIONAL
        }
        event["attributes"] = {
            name: value
            for name, value in self.features.items()
            if name not in DERIVED and value != WITHHELD
        } | ({"clipped": True} if self.clipped else {})
        event |= {"error": bool(scores.get("errors")), "escalated": bool(scores.get("escalation"))}
        amounts = {"latency_ms": scores.get("latency_ms"), "cost_usd": scores.get("cost")}
        return event | {name: value for name, value in amounts.items() if value is not None}


class StoredExample(Example):
    fingerprints: list[int] = []
    """Of its unit, audiences and attributes, also those not kept. They are never served."""
    rubric: str = ""
    """The fingerprint of the one that scored it."""
    assigned_by: tuple[str, str | None, bool] | None = None
    """The name, attempt and fallback of its `Assignment`."""
    shadow: bool = False
    lacking: list[str] | None = None
    """The criteria that a late score may fill. Format 2 did not store them."""

    def add(self, remark: Remark) -> None:
        if not is_about(remark.variant, self.variant, self.shadow):
            return
        if self.lacking is None:
            unscored = [name for name, score in self.scores.items() if score is None]
            self.lacking = unscored + [name for name in remark.votes if name not in self.scores]
        for name in claim(self.lacking, remark.scores, remark.votes):
            self.scores[name] = remark.scores[name]
            self.reasons[name] = remark.reasons.get(name, "")
        if remark.comment and remark.comment not in self.comments:
            self.comments.append(remark.comment)

    def sampled(self, metrics: Sequence[Metric]) -> Quoted:
        scores = (self.scores.get(metric.name, SKIPPED) for metric in metrics)
        return Quoted(
            id=self.id,
            time=self.time.timestamp(),
            variant=self.variant,
            unit=xxh3_64_intdigest((self.unit or self.pair or self.id).encode()),
            slices=[*self.slices],
            values=[UNSCORED if score is None else score for score in scores],
            features=self.features,
            fingerprints=self.fingerprints,
            text=excerpt(self.input or ""),
        )

    @property
    def is_answer(self) -> bool:
        return not self.scores.get("errors") and bool(self.output is not None or self.tool_calls)


class ExampleList(BaseModel):
    examples: list[Example]


class Erased(BaseModel):
    erased: int
    flags: list[str] = []
    """The rollouts whose flags name an erased person as an audience, until their splits end."""


def fails(scale: Scale, score: float | None) -> bool:
    """It is in the worse half of its range, or breaks a gate."""
    if score is None or not math.isfinite(score):
        return False
    middle = (scale.low + scale.high) / 2
    limits = (middle, middle if scale.gate_at is None else scale.gate_at)
    return score > min(limits) if scale.lower_is_better else score < max(limits)


def fails_any(scales: Sequence[Scale], scores: Mapping[str, float | None]) -> bool:
    operational = scores.get("errors") or scores.get("escalation")
    return bool(operational) or any(fails(scale, scores.get(scale.name)) for scale in scales)
