"""Questions to a documentation assistant, and how each of its versions answers them."""

import random
import uuid
from dataclasses import dataclass
from typing import Any

_MIX = {
    "language": {"en": 0.62, "de": 0.12, "es": 0.14, "fr": 0.12},
    "topic": {"install": 0.3, "billing": 0.25, "api": 0.45},
    "channel": {"web": 0.5, "widget": 0.5},
}


@dataclass(frozen=True)
class Version:
    name: str
    skill: float = 0.0
    """Added to how faithful its answers are."""
    effort: float = 1.0
    """Multiplies its latency and cost."""
    lost_in: frozenset[str] = frozenset()
    """Where a question has all these traits, retrieval finds nothing and the answer is made up."""


@dataclass(frozen=True)
class Question:
    id: str
    traits: dict[str, str]
    ease: float


class Traffic:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)

    def question(self) -> Question:
        draw = self._random
        traits = {name: draw.choices(list(o), list(o.values()))[0] for name, o in _MIX.items()}
        # The id is not seeded, or a service would take a second run for resends of the first.
        return Question(uuid.uuid4().hex[:12], traits, draw.betavariate(14, 4))

    def answer(self, question: Question, version: Version) -> dict[str, Any]:
        """The event that the application would report."""
        draw, topic = self._random, question.traits["topic"]
        faithful = question.ease + version.skill + draw.gauss(0, 0.04)
        lost = version.lost_in and version.lost_in <= set(question.traits.values())
        if lost and draw.random() < 0.95:
            faithful = draw.betavariate(12, 28)
        source = f" [docs/{topic}]" if question.ease > 0.55 else ""
        return {
            "id": question.id,
            "pair": question.id,
            "variant": version.name,
            **question.traits,
            "input": f"A question about {topic}",
            "output": f"An answer about {topic}.{source}",
            "tool_calls": [{"name": "search_docs", "arguments": {"topic": topic}}],
            "faithful": round(min(max(faithful, 0), 1), 3),
            "latency_ms": round(version.effort * draw.lognormvariate(6.4, 0.3)),
            "cost_usd": round(version.effort * draw.lognormvariate(-6.2, 0.25), 6),
            "escalated": question.ease < 0.6,
        }
