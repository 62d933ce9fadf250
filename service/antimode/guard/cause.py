"""Why a rollout is halted or held. Code decides by these values, and only people read sentences."""

from collections.abc import Collection, Iterable
from enum import StrEnum, auto
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.guard.intake.arms import CANARY


class Kind(StrEnum):
    # Harm that the guard has seen.
    FAILED = auto()
    WORSE = auto()
    HIDDEN_SLICE = auto()
    HEAVY_UNITS = auto()
    HANGS = auto()
    RUNAWAY_COSTS = auto()
    COMPLAINTS = auto()
    ABANDONED = auto()
    GATE_BROKEN = auto()
    GATE_SHARED = auto()
    GATE_RATE = auto()
    GATE_MISDATED = auto()

    DEADLINE = auto()

    # Events that are missing or unusable, so that the guard cannot judge.
    SILENT = auto()
    UNANSWERED = auto()
    TOO_FEW = auto()
    TOO_MANY = auto()
    DROPPED_SLICE = auto()
    NOT_STICKY = auto()
    LATE = auto()
    MISDATED = auto()
    REFUSED = auto()
    ID_REUSED = auto()
    UNREPORTED = auto()
    SELDOM_SCORED = auto()
    UNSCORED = auto()
    OUT_OF_RANGE = auto()
    GATE_UNREAD = auto()
    TOOLS_UNSEEN = auto()
    ROUTING = auto()
    RUBRIC = auto()
    LOSS = auto()


BLINDING = frozenset([*Kind][[*Kind].index(Kind.SILENT) :])
"""The kinds for which the guard cannot judge: `SILENT`, and all that are listed after it."""
FINAL = frozenset({Kind.RUBRIC, Kind.LOSS})
"""After one of these, only a new attempt can be promoted."""
OUTLASTS_A_RESUME = FINAL | {Kind.SILENT, Kind.GATE_RATE}
"""Nobody can accept these. They hold a step for as long as they last."""


class Cause(NamedTuple):
    kind: Kind
    subject: str = ""
    """The criterion or field that it is about."""
    slice: str = ALL
    arm: int = CANARY
    occasion: int = 0
    """Tells a new occurrence from one that a person has already accepted."""

    def __str__(self) -> str:
        return ":".join(part for part in self[:3] if part not in ("", ALL))

    def is_among(self, accepted: Collection["Cause"]) -> bool:
        """Accepting a check that is worse overall also accepts it in each slice."""
        overall = self.kind == Kind.WORSE and self._replace(slice=ALL) in accepted
        return overall or self in accepted


def names_of(causes: Iterable[Cause]) -> list[str]:
    return sorted({*map(str, causes)})


class Objection(NamedTuple):
    """A reason, other than a failed check, to hold a step or to stop the rollout."""

    cause: Cause
    sentence: str
    stops: bool = True
    """It is sure enough to stop the rollout. Otherwise it only holds the step."""

    def holds(self, accepted: Collection[Cause]) -> bool:
        return self.cause.kind in OUTLASTS_A_RESUME or not self.cause.is_among(accepted)
