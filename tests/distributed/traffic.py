"""Events of about 1 KB, and a ledger of what their counts must come to."""

import json
import random
from collections import Counter

CONFIG = {
    "rubric": {
        "correct": {"type": "match", "extract": r"Answer: (\w+)"},
        "helpful": {"type": "provided", "range": [1, 10]},
        "no_write": {"type": "tools", "forbid": ["delete_*"], "gate": True},
    },
    "slices": ["language", "topic", "plan"],
    # So that a rollout goes on taking evidence for as long as the traffic lasts.
    "guard": {"min_units": 10**9},
}
ARMS = {"baseline": "v1", "canary": "v2"}
BREACH = {"variant": "v2", "output": "Answer: yes", "tool_calls": [{"name": "delete_user"}]}
SECRET = "a-private-remark"
_VALUES = {
    "language": ["en", "de", "fr", "ja", "es"],
    "topic": ["billing", "setup", "api", "legal", "search", "export", "login", "limits"],
    "plan": ["free", "pro", "team"],
}
_WORDS = "the a model account key token limit request invoice page export team user plan".split()  # noqa: SIM905


class Traffic:
    def __init__(self, seed=0):
        self._random, self._number = random.Random(seed), 0
        self._texts = [" ".join(self._random.choices(_WORDS, k=58)) for _ in range(500)]
        self.events, self._counts, self._sums = 0, Counter(), Counter()

    def event(self, **fields):
        """One of a conversation's four. A field given as None is left out."""
        pick, self._number = self._random.choice, self._number + 1
        unit = self._number // 4
        event = {
            "id": f"{self._random.getrandbits(96):024x}",
            "unit": f"conversation-{unit}",
            "variant": "v2" if unit % 2 else "v1",
            "input": f"{SECRET} {pick(self._texts)}",
            "output": f"{pick(self._texts)} Answer: {pick(['yes'] * 9 + ['no'])}",
            "reference": "yes",
            "tool_calls": [{"name": "search_docs", "arguments": {"query": pick(_WORDS)}}],
            "attributes": {name: pick(values) for name, values in _VALUES.items()},
            "scores": {"helpful": pick(range(5, 11))},
            "latency_ms": round(self._random.lognormvariate(6, 0.4), 1),
            "cost_usd": round(self._random.uniform(0.001, 0.004), 6),
        }
        event = {name: value for name, value in (event | fields).items() if value is not None}
        self.events += 1
        for label in ["all", *[f"{name}={value}" for name, value in event["attributes"].items()]]:
            self._counts[event["variant"], label] += 1
            self._sums[event["variant"], label] += event["scores"]["helpful"]
        return event

    def lines(self, count, **fields):
        return [json.dumps(self.event(**fields)).encode() for _ in range(count)]

    def ledger(self):
        """For each variant and slice, the number of `helpful` scores and their sum."""
        return {place: (count, self._sums[place]) for place, count in self._counts.items()}


def ledger_of(service):
    rows = service.get("/v1/profile", metric="helpful", window="1d")["rows"]
    return {(r["variant"], r["slice"]): (r["n"], round(r["n"] * r["mean"])) for r in rows}
