"""A discovery with its topics' weights, which are too large to go wherever it goes."""

from typing import Annotated, Self

from pydantic import BaseModel, StringConstraints

from antimode.events.slices import TOPIC, TOPIC_NAME
from antimode.monitor.discovery.findings import Discovery
from antimode.topics.topic import Topic


class WithTopics(BaseModel):
    discovery: Discovery
    topics: dict[Annotated[str, StringConstraints(pattern=f"^{TOPIC_NAME}$")], Topic]
    """By name, which is also that of a file."""

    @classmethod
    def of(cls, discovery: Discovery) -> Self:
        topics = {s.rule.removeprefix(TOPIC): s.topic for s in discovery.slices if s.topic}
        return cls(discovery=discovery, topics=topics)
