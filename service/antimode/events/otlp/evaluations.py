"""Evaluation events, and which request each is about."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from antimode.events.event import shorten
from antimode.events.otlp.conventions import RESPONSE_ID
from antimode.events.otlp.dialects import first
from antimode.events.otlp.piece import Piece

_GRADES = {"correct": 1.0, "incorrect": 0.0}


class RequestIds(msgspec.Struct, array_like=True):
    """The ids by which an evaluation may refer to a request."""

    trace: str
    spans: list[str]
    responses: list[str]

    @property
    def keys(self) -> list[str]:
        return [self.trace, *(f"response/{name}" for name in dict.fromkeys(self.responses))]


class Evaluation(NamedTuple):
    trace: str
    span: str
    response: str
    name: str
    score: str | float | None
    """None where the evaluator failed."""

    @classmethod
    def of(cls, piece: Piece) -> "Evaluation":
        given = piece.attributes
        score = first(given, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
        if isinstance(score, str):
            score = _GRADES.get(score.lower(), score)
        response, name = (str(given.get(k, "")) for k in (RESPONSE_ID, "gen_ai.evaluation.name"))
        is_usable = isinstance(score, str | int | float) and "error.type" not in given
        return cls(piece.trace, piece.span, shorten(response), name, score if is_usable else None)

    @property
    def keys(self) -> list[str]:
        """The keys under which to look for its request, the likelier first."""
        return [key for key in (self.trace, self.response and f"response/{self.response}") if key]

    def about(self, candidates: Sequence[RequestIds]) -> int | None:
        """The index of the one request that it is about, if there is just one."""
        fitting = [
            index
            for index, ids in enumerate(candidates)
            # An evaluator's own trace may hold its judge's call, which has another response.
            if not (self.response and ids.responses) or self.response in ids.responses
        ]
        if len(fitting) > 1:
            fitting = [index for index in fitting if self.span in candidates[index].spans]
        return fitting[0] if len(fitting) == 1 else None

    def add_to(self, record: dict[str, Any]) -> None:
        """The first score of a name counts, as it does among late scores."""
        if not isinstance(record.get("scores"), dict):
            record["scores"] = {}
        if self.name and record["scores"].get(self.name) is None:
            record["scores"][self.name] = self.score
