"""What discovery finds: the slices behind a low mode, as people and hooks see them."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints

from antimode.events.rules import Clause, Rule, parse_rule, rule_text
from antimode.events.slices import TOPIC, TOPIC_NAME, WITHHELD_VALUE, without_values
from antimode.topics.topic import Topic

MAX_EXAMPLES = 10


class FoundSlice(BaseModel):
    """Every figure is from the held-out half."""

    rule: str
    n: int
    mean: float
    rest_mean: float
    low_share: float
    """The share of its events that are in the low mode."""
    rest_low_share: float
    p_value: float
    """Corrected for the number of rules tested."""
    explains: float
    """The share of the low mode that it holds, beyond the slices before it."""
    symptom: bool = False
    """It rests on the answer, so it may be a result of the failure and not its cause."""
    phrases: list[str] = []
    """For a topic: what its requests say and others don't."""
    examples: list[str] = []
    """Ids of its events in the low mode, from both halves."""
    topic: Topic | None = Field(default=None, exclude=True, repr=False)
    """For a topic that has just been found: what `save_topic` writes."""

    @property
    def values(self) -> list[tuple[str, str]]:
        """All that it quotes of the requests, each with the feature in which it was found."""
        quoted = [(condition.feature, condition.value) for condition in self._conditions]
        return quoted + [("input", phrase) for phrase in self.phrases]

    @property
    def _conditions(self) -> Rule:
        if self.rule.startswith(TOPIC):
            return ()
        try:
            return parse_rule(self.rule)
        except ValueError:
            # A declared slice's name holds its value as it was sent, which need not read as a rule.
            attribute, _, value = self.rule.partition("=")
            return (Clause(attribute, "=", value),)

    def withheld(self, declared: Collection[str]) -> Self:
        """With no value but those of declared slices, and none of the requests' words."""
        if self.rule in declared or not self.rule.startswith(TOPIC):
            rule = without_values(self._conditions, declared)
            name = self.rule if rule == self._conditions else rule_text(rule)
        else:
            name = TOPIC + WITHHELD_VALUE
        return self.model_copy(update={"rule": name, "phrases": [], "topic": None})


class Discovery(BaseModel):
    metric: str
    found: bool = False
    summary: str
    n: int
    held_out: int = 0
    threshold: float | None = None
    """The low mode is the values on the worse side of this."""
    low_share: float | None = None
    unexplained: float = 1.0
    """The share of the low mode in none of the slices."""
    unexplained_examples: list[str] = []
    slices: list[FoundSlice] = []
    configuration: str | None = None
    """The slices as a section of the configuration file, with those already declared."""

    @property
    def causes(self) -> list[FoundSlice]:
        return [found for found in self.slices if not found.symptom]

    def conclude(self, declared: Sequence[str], what: str = "the bad events") -> None:
        """Write the summary and the configuration from the slices, if there are any."""
        if not self.slices:
            return
        first, more = self.slices[0], len(self.slices) - 1
        subject = f"{first.rule}, a symptom," if first.symptom else first.rule
        self.summary = f"{subject} holds {first.explains:.0%} of {what}" + (
            f"; with {more} more, {self.unexplained:.0%} stays unexplained." if more else "."
        )
        entries = dict.fromkeys([*declared, *(found.rule for found in self.slices)])
        lines = [f"  - {json.dumps(entry, ensure_ascii=False)}" for entry in entries]
        self.configuration = "\n".join(["slices:", *lines])

    def withheld(
        self, declared: Collection[str], chosen: Callable[[FoundSlice], bool] = bool
    ) -> Self:
        """As it may leave the service. With `chosen`, only some of its slices are withheld."""
        slices = [found.withheld(declared) if chosen(found) else found for found in self.slices]
        if slices == self.slices:
            return self
        summary = slices[0].rule + self.summary.removeprefix(self.slices[0].rule)
        return self.model_copy(update={"slices": slices, "summary": summary, "configuration": None})

    @property
    def has_topics(self) -> bool:
        return any(found.rule.startswith(TOPIC) for found in self.slices)


class WithTopics(BaseModel):
    """A discovery with its topics' weights, which are too large to send with every alert."""

    discovery: Discovery
    topics: dict[Annotated[str, StringConstraints(pattern=f"^{TOPIC_NAME}$")], Topic]
    """By name, which is also that of a file."""

    @classmethod
    def of(cls, discovery: Discovery) -> Self:
        topics = {s.rule.removeprefix(TOPIC): s.topic for s in discovery.slices if s.topic}
        return cls(discovery=discovery, topics=topics)
