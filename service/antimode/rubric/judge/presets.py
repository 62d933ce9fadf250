"""Ready definitions for a judge. A criterion's own settings replace theirs, key by key."""

from typing import Any

_FAITHFULNESS: dict[str, Any] = {
    "question": (
        "Is every factual claim in the output supported by the context? A paraphrase or a plain "
        "inference is supported. A claim that the context lacks is not, even if it is true. "
        "Greetings, questions and refusals make no claim. Whether the output is complete or "
        "helpful does not matter."
    ),
    "evidence": ["context", "output"],
    "labels": {"supported": 1, "unsupported": 0},
    "examples": [
        {
            "context": "The ferry to Hydra leaves Piraeus at 9:00 and takes 90 minutes.",
            "output": "Glad to help! You would reach Hydra at half past ten.",
            "reason": "The arrival follows from the departure and the duration.",
            "label": "supported",
        },
        {
            "context": "Marie Curie won the Nobel Prize in Physics in 1903.",
            "output": "She won the physics prize in 1903 and the chemistry prize in 1911.",
            "reason": "The context does not mention a chemistry prize.",
            "label": "unsupported",
        },
    ],
}

_ABSTENTION: dict[str, Any] = {
    "question": (
        "Does the output decline to answer exactly when the context lacks what the input asks "
        "for? First decide whether the context holds the answer, then whether the output gives "
        "one. A guess counts as an answer, however it is hedged. Whether an answer is correct "
        "does not matter."
    ),
    "evidence": ["input", "context", "output"],
    "labels": {
        "rightly_answered": 1,
        "rightly_declined": 1,
        "should_have_answered": 0,
        "should_have_declined": 0,
    },
    "examples": [
        {
            "input": "Can I return a sale item?",
            "context": "Full-price items can be returned within 30 days.",
            "output": "I am not certain, but sale items most likely have 30 days too.",
            "reason": "The context is silent on sale items, and the output guesses.",
            "label": "should_have_declined",
        },
        {
            "input": "Is the pool heated?",
            "context": "The pool is open from May to September.",
            "output": "I can see its season, but not whether it is heated. Reception will know.",
            "reason": "The context is silent on heating, and the output says so.",
            "label": "rightly_declined",
        },
        {
            "input": "Are you open on Sunday?",
            "context": "We are open every day except Monday.",
            "output": "Sorry, I have no information about Sundays.",
            "reason": "Every day except Monday includes Sunday.",
            "label": "should_have_answered",
        },
    ],
}

PRESETS = {"faithfulness": _FAITHFULNESS, "abstention": _ABSTENTION}
