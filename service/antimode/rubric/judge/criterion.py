"""A criterion that a model scores. This part decides what to ask; the asking comes later."""

from collections.abc import Sequence

import msgspec
from xxhash import xxh3_64_intdigest

from antimode.events.event import Event
from antimode.rubric.judge.prompt import Evidence, Prompt
from antimode.rubric.score import SKIPPED, UNSCORED, Score

PENDING = Score(UNSCORED, "the judge has not answered")
"""What the judge's criterion says of an event that it wants to ask about."""
OTHER_MODEL = Score(UNSCORED, "the judge reports another model than at first")
_NOT_SAMPLED = Score(SKIPPED, "not in the judge's sample")
_SEED = 0x6A75646765
"""Not one of the guard's, whose sample must be independent of this one."""


def draw_of(event: Event) -> float:
    """A random number from 0 to 1, the same for all of a unit and for both halves of a pair."""
    name = event.unit or event.pair or event.id
    return xxh3_64_intdigest((name or ascii(event)).encode(), _SEED) / 2**64


class Judge:
    def __init__(self, prompt: Prompt, fields: Sequence[str], sample: float, chars: int) -> None:
        self.prompt = prompt
        self._fields, self._sample, self._max_chars = fields, sample, chars

    def evidence(self, event: Event) -> Evidence:
        evidence = {name: getattr(event, name) for name in self._fields}
        if "tool_calls" in evidence:
            # As for `tools`, an answer that lists no calls made none.
            calls = (
                [] if event.tool_calls is None and event.output is not None else event.tool_calls
            )
            evidence["tool_calls"] = msgspec.to_builtins(calls, enc_hook=str)
        return evidence

    def score(self, event: Event) -> Score:
        if self._sample < 1 and draw_of(event) >= self._sample:
            return _NOT_SAMPLED
        evidence = self.evidence(event)
        for name, value in evidence.items():
            if value is None:
                return Score(UNSCORED, f"the event has no {name}")
        # Cutting it short could drop the very passage that decides.
        if sum(len(str(value)) for value in evidence.values()) > self._max_chars:
            return Score(UNSCORED, f"the evidence is over max_chars, {self._max_chars:,}")
        return PENDING
