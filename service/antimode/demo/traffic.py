"""Questions to a documentation assistant, and how each of its versions answers them."""

import random
import uuid
from dataclasses import dataclass
from typing import Any

_MIX = {
    "language": {"en": 0.62, "de": 0.12, "es": 0.14, "fr": 0.12},
    "channel": {"web": 0.5, "widget": 0.5},
}
# What a question is about shows only in its text. No event says it.
_SUBJECTS = {
    "billing": ["invoice PDF", "invoice address", "refund policy", "refund status", "payment card"],
    "install": ["Docker image", "Helm chart", "Windows installer", "proxy setup", "upgrade guide"],
    "api": ["API token", "rate limit", "webhook secret", "Python SDK", "pagination cursor"],
    "teams": ["team roles", "single sign-on", "guest access", "audit log", "invite link"],
    "data": ["CSV export", "backup schedule", "data region", "import wizard", "archive view"],
    "alerts": ["Slack alerts", "quiet hours", "weekly digest", "mobile push", "status page"],
}
_WORDINGS = {
    "en": ["Where do I find the {}?", "Can you explain the {}?", "I need help with our {}."],
    "de": ["Wo finde ich {}?", "Wie funktioniert {}?", "Ich brauche Hilfe mit {}."],
    "es": ["¿Dónde encuentro {}?", "¿Cómo funciona {}?", "Necesito ayuda con {}."],
    "fr": ["Où trouver {} ?", "Comment fonctionne {} ?", "J'ai besoin d'aide pour {}."],
}


@dataclass(frozen=True)
class DemoVariant:
    name: str
    skill: float = 0.0
    """Added to how faithful its answers are."""
    effort: float = 1.0
    """Multiplies its latency and cost."""
    lost_in: frozenset[str] = frozenset()
    """With all these traits or this subject, retrieval finds nothing and the answer is made up."""


@dataclass(frozen=True)
class DemoQuestion:
    id: str
    traits: dict[str, str]
    ease: float
    subject: str
    thing: str
    text: str


class DemoTraffic:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)

    def question(self) -> DemoQuestion:
        draw = self._random
        traits = {name: draw.choices(list(o), list(o.values()))[0] for name, o in _MIX.items()}
        subject = draw.choice(list(_SUBJECTS))
        thing = draw.choice(_SUBJECTS[subject])
        text = draw.choice(_WORDINGS[traits["language"]]).format(thing)
        if draw.random() < 0.1:
            text += f" (user{draw.randrange(1000)}@example.com)"
        # The id is not seeded, or a service would take a second run for resends of the first.
        return DemoQuestion(
            uuid.uuid4().hex[:12], traits, draw.betavariate(14, 4), subject, thing, text
        )

    def answer(self, question: DemoQuestion, version: DemoVariant) -> dict[str, Any]:
        """The event that the application would report."""
        draw, thing = self._random, question.thing
        faithful = question.ease + version.skill + draw.gauss(0, 0.04)
        lost = version.lost_in and version.lost_in <= {question.subject, *question.traits.values()}
        said = f'Open Settings and choose "{thing}". The guide has every step.'
        if lost and draw.random() < 0.95:
            faithful = draw.betavariate(12, 28)
            said = f'We dropped "{thing}" last year, so there is nothing to set up.'
        source = f" [docs/{question.subject}]" if question.ease > 0.55 else ""
        return {
            "id": question.id,
            "pair": question.id,
            "variant": version.name,
            **question.traits,
            "input": question.text,
            "output": said + source,
            "tool_calls": [{"name": "search_docs", "arguments": {"query": thing}}],
            "faithful": round(min(max(faithful, 0), 1), 3),
            "latency_ms": round(version.effort * draw.lognormvariate(6.4, 0.3)),
            "cost_usd": round(version.effort * draw.lognormvariate(-6.2, 0.25), 6),
            "escalated": question.ease < 0.6,
        }
