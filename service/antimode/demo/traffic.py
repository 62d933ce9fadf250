"""Questions to a documentation assistant, and how each of its versions answers them."""

import random
from dataclasses import dataclass
from typing import Any

_LANGUAGES = {"en": 0.62, "de": 0.12, "es": 0.14, "fr": 0.12}
_TOPICS = {"install": 0.3, "billing": 0.25, "api": 0.45}


@dataclass(frozen=True)
class Version:
    name: str
    skill: float = 0.0
    """Added to how faithful its answers are."""
    lost_in: str | None = None
    """A language in which retrieval finds nothing, so that most answers are made up."""


@dataclass(frozen=True)
class Question:
    id: str
    language: str
    topic: str
    ease: float


class Traffic:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)

    def question(self) -> Question:
        draw = self._random
        language, topic = (
            draw.choices(list(o), list(o.values()))[0] for o in (_LANGUAGES, _TOPICS)
        )
        return Question(f"{draw.getrandbits(48):012x}", language, topic, draw.betavariate(14, 4))

    def answer(self, question: Question, version: Version) -> dict[str, Any]:
        """The event that the application would report."""
        draw = self._random
        faithful = question.ease + version.skill + draw.gauss(0, 0.04)
        if question.language == version.lost_in and draw.random() < 0.95:
            faithful = draw.betavariate(16, 24)
        source = f" [docs/{question.topic}]" if question.ease > 0.55 else ""
        return {
            "id": question.id,
            "pair": question.id,
            "variant": version.name,
            "language": question.language,
            "topic": question.topic,
            "input": f"A question about {question.topic}",
            "output": f"An answer about {question.topic}.{source}",
            "tool_calls": [{"name": "search_docs", "arguments": {"topic": question.topic}}],
            "faithful": round(min(max(faithful, 0), 1), 3),
            "latency_ms": round(draw.lognormvariate(6.4, 0.3)),
            "cost_usd": round(draw.lognormvariate(-6.2, 0.25), 6),
            "escalated": question.ease < 0.6,
        }
