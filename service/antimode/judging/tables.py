"""What the store holds for the live judge."""

import msgspec

from antimode.backends.table import StoredValue, Table


class Question(msgspec.Struct):
    criterion: str
    id: str
    variant: str
    time: float
    draw: float = msgspec.field(name="lot")
    """Its unit's number from 0 to 1. When the judge is behind, the low ones go first."""
    evidence: str
    """What the judge is shown, as JSON."""
    fingerprints: tuple[int, ...] = ()
    """The hashes by which an erasure finds it."""


class JudgeTally(msgspec.Struct):
    judged: int = 0
    unscored: dict[str, int] = {}
    models: dict[str, str] = {}
    first_models: dict[str, dict[str, str]] = {}
    """The model that first judged each running rollout, for each criterion."""


class Spending(msgspec.Struct):
    day: int = -1
    usd: float = 0.0
    reached: float = -1.0
    """The cap that was reached. It then refuses all requests, or short answers would get ahead."""


QUESTIONS = Table("judge/queue", Question, "msgpack")
JUDGE_TALLY = StoredValue(Table("service", JudgeTally, "json"), "judge")
SPENDING = StoredValue(Table("service", Spending, "json"), "judge spending")
