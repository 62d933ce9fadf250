"""A score that comes after its event: how it is read, and on which criteria it counts."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from antimode.errors import InputError
from antimode.events.values import read_flag, read_identifier, read_label, read_score
from antimode.rubric.batch import identities
from antimode.rubric.score import AWAITED, Scale
from antimode.schema import suggest
from antimode.stats.arrays import Flags, Floats, Hashes

_KIND, _MARK = "kind", "late_score"
_REASON = "provided after the event"
_REASON_CHARS = 200
_STORED_UNIT = re.compile("unit-([0-9a-f]{16})")


class LateScore(msgspec.Struct):
    id: str | None
    variant: str | None
    """None stands for the answer that the user saw."""
    scores: dict[str, float]
    reasons: dict[str, str] = {}
    """They are stored, so they must not quote the event's text."""
    said: dict[str, str] = {}
    """The judge's or the evaluator's own words. These and `comment` reach only a kept example."""
    comment: str | None = None
    unit: str | None = None
    """In place of `id`: it is about the unit's latest answer."""
    escalated: bool | None = None

    @property
    def subject(self) -> str:
        return self.id or self.unit or ""

    def without_words(self) -> "LateScore":
        return msgspec.structs.replace(self, said={}, comment=None)

    def as_stored(self, own_reasons: Collection[str]) -> "LateScore":
        """With nothing that may name or quote a person, whoever has put it on the log."""
        reasons = {name: why for name, why in self.reasons.items() if why in own_reasons}
        unit = self.unit and stored_unit(self.unit)
        return LateScore(
            self.id, self.variant, self.scores, reasons, {}, None, unit, self.escalated
        )

    def record(self) -> bytes:
        """As it goes on the log, marked so that it is not taken for an event."""
        return msgspec.json.encode({_KIND: _MARK, **msgspec.structs.asdict(self)})

    def reason(self, criterion: str) -> str:
        return self.reasons.get(criterion, _REASON) if criterion in self.scores else ""


def is_about(named: str | None, variant: str, shadow: bool) -> bool:
    """Whether a score that names this variant, or none, means an event that has its id."""
    return named == variant if named else not shadow


def lacks_score(values: Floats, scales: Sequence[Scale]) -> Flags:
    """Which of events' values a late score may fill. The last axis begins with the criteria.

    It never fills a criterion that does not apply, nor replaces a score that came with the event.
    """
    own = values[..., : len(scales)]
    lacks: Flags = (np.isnan(own) | (own == AWAITED)) & [s.takes_late_scores for s in scales]
    return lacks


def lacking_criteria(values: Sequence[float], scales: Sequence[Scale]) -> list[str]:
    """The names of those that a late score may fill for one event."""
    lacks = lacks_score(np.array(values, float), scales)
    return [scale.name for scale in compress(scales, lacks)]


def claim(lacking: list[str], given: Collection[str], votes: Collection[str]) -> list[str]:
    """The criteria on which a late score counts. The first to come counts, but a vote can change.

    So all but the votes are taken out of `lacking`. `join.py` does the same a column at a time.
    """
    counted = [name for name in lacking if name in given]
    lacking[:] = [name for name in lacking if name in votes or name not in given]
    return counted


def unit_keys(units: Iterable[str | None]) -> Hashes:
    """The keys under which a unit's feedback meets its latest answer."""
    return identities(("\0unit", unit) for unit in units)


def stored_unit(unit: str) -> str:
    """A unit may be an e-mail address, so its key is stored in its place."""
    return f"unit-{unit_keys([unit])[0]:016x}"


def key_of_stored(unit: str | None) -> int:
    """Format 2 stored the unit itself."""
    hashed = _STORED_UNIT.fullmatch(unit or "")
    return int(hashed[1], 16) if hashed else int(unit_keys([unit])[0])


def late_scores_among(records: Iterable[object]) -> list[int]:
    """The rows of those that are marked as one."""
    return [
        row
        for row, record in enumerate(records)
        if isinstance(record, dict) and record.get(_KIND) == _MARK
    ]


def read_late_score(record: Any, scales: Sequence[Scale]) -> LateScore:
    if not isinstance(record, dict):
        raise InputError("expected an object with id and scores")
    try:
        identity, unit = (read_identifier(record.get(name)) for name in ("id", "unit"))
        variant = read_label(record.get("variant"))
    except ValueError as error:
        raise InputError(f"id, unit or variant: {error}") from None
    if identity is None and unit is None:
        raise InputError("id: a late score needs the id of its event, or its unit")
    given, reasons = record.get("scores") or {}, record.get("reasons")
    if not isinstance(given, dict):
        raise InputError("scores: expected an object of criteria and their scores")
    escalated = None if record.get("escalated") is None else read_flag(record["escalated"])
    if escalated is not None and not any(scale.is_feedback for scale in scales):
        raise InputError("escalated: it can follow its event only if the rubric has `feedback`")
    known = {scale.name: scale for scale in scales if scale.takes_late_scores}
    scores = {name: _score(name, v, known) for name, v in given.items() if v is not None}
    if not (scores or record.get("comment") or escalated is not None):
        raise InputError("scores: there is no score in it")
    reasons, comment = _texts(reasons, scores), record.get("comment")
    kept = {name: reason[:_REASON_CHARS] for name, reason in reasons.items()}
    said = reasons | _texts(record.get("said"), scores)
    comment = comment if isinstance(comment, str) else None
    return LateScore(
        identity, variant, scores, kept, said, comment, None if identity else unit, escalated
    )


def _texts(given: object, names: Iterable[str]) -> dict[str, str]:
    texts = given if isinstance(given, dict) else {}
    return {name: str(texts[name]) for name in names if texts.get(name) is not None}


def _score(name: str, given: object, known: Mapping[str, Scale]) -> float:
    if name not in known:
        hint = suggest(name, known) if known else "the rubric has none"
        raise InputError(f"scores.{name[:64]}: not a criterion that takes late scores; {hint}")
    scale, value = known[name], read_score(given)
    if value is None or math.isnan(value):
        raise InputError(f"scores.{name}: not a number")
    if not scale.low <= value <= scale.high:
        raise InputError(f"scores.{name}: outside {scale.low:g} to {scale.high:g}")
    return value
