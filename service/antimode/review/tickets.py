"""An answer that has been drawn for labelling, and what people have said of it."""

import msgspec

from antimode.backends.table import StoredValue, Table
from antimode.examples.retention import ExampleKey
from antimode.examples.store import TICKETS_NAME
from antimode.monitor.agreement import LabelledScore

HOLD_SECONDS = 600
"""For this long a ticket is its reviewer's alone, and their label can be undone."""
_MOST_SKIPS = 2


class Label(msgspec.Struct):
    reviewer: str
    time: float
    value: float | None
    """None for a skip."""
    comment: str | None = None


class Draw(msgspec.Struct):
    """Of its variant's answers that arrived in this span, all up to this priority are drawn."""

    since: float
    until: float
    priority: float


class Match(msgspec.Struct):
    """What ties a ticket to another, of the other arm of a rollout."""

    id: str
    rollout: str
    arm: int
    counts: bool
    """Neither unit was in an earlier match, so this one is independent of them."""
    is_pair: bool
    """Both answer the same request."""


class Ticket(msgspec.Struct):
    id: str
    """Random, so that it says nothing of the answer."""
    answer: str
    """Its example's `answer_key`."""
    criterion: str
    fingerprint: str
    variant: str
    unit: str
    """Both are tags, as in the example's entry."""
    drawn: float
    draw: Draw
    match: Match | None = None
    labels: list[Label] = []
    holder: str = ""
    held_until: float = 0.0
    is_served: bool = False
    """Its holder has been given it as the answer to label, and not only beside its pair."""
    is_set_aside: bool = False
    """It was its first reviewer's tenth, so another may be asked about it too."""
    is_listed: bool = False
    """Its label or its match's has been shown with the variant, so its labels are final."""

    @property
    def key(self) -> str:
        return f"{self.answer}/{self.criterion}"

    @property
    def group(self) -> str:
        """What it shares with its match, and with no other ticket."""
        return self.match.id if self.match else self.id

    @property
    def given(self) -> list[Label]:
        """Without the skips. The first is the one that counts."""
        return [label for label in self.labels if label.value is not None]

    @property
    def is_open(self) -> bool:
        return not self.given and len(self.labels) < _MOST_SKIPS and not self.is_listed

    @property
    def wants_second_opinion(self) -> bool:
        return self.is_set_aside and len(self.given) == 1 and not self.is_listed

    def label_of(self, reviewer: str) -> Label | None:
        return next((label for label in self.labels if label.reviewer == reviewer), None)

    def holder_at(self, now: float) -> str | None:
        return self.holder if now < self.held_until else None

    def give(self, reviewer: str, now: float, is_served: bool) -> None:
        self.holder, self.held_until, self.is_served = reviewer, now + HOLD_SECONDS, is_served


def answer_key(entry: ExampleKey) -> str:
    """The two answers of a pair may have one id."""
    return entry.id + entry.variant


TICKETS = Table(TICKETS_NAME, Ticket, "msgpack")
"""They expire, and are erased, with their examples."""
CANDIDATES = StoredValue(Table("service", list[str]), "review candidates")
"""The answers that are kept because they may yet be drawn."""
COMPARISONS = Table("review/comparisons", LabelledScore, "msgpack")
"""One for each criterion, by ticket. They say nothing of a person, and so outlive the tickets."""
