"""How workers hand a rollout's events to the guard: numbered entries in a table of its own."""

from antimode.backends.store import Change
from antimode.guard.intake.arrivals import Arrivals, OtherRubric
from antimode.state.tables import BREACHES, FEED, FeedEntry

_LIFETIME = 7 * 86400


def publish(
    change: Change, rollout_id: str, shard: int, sequence: int, entry: Arrivals | OtherRubric
) -> None:
    wrapped = FeedEntry(entry) if isinstance(entry, Arrivals) else FeedEntry(None, entry)
    FEED.part(rollout_id).put(change, f"{shard}/{sequence}", wrapped)
    # A worker may publish just after the rollout has ended, when nobody else would clear up.
    change.expire(FEED.part(rollout_id).name, _LIFETIME)
    if wrapped.arrivals and wrapped.arrivals.breach:
        # So that the guard looks now.
        change.put(BREACHES, rollout_id, b"")


def place(key: str) -> tuple[int, int]:
    """An entry's shard and sequence number."""
    shard, sequence = key.split("/")
    return int(shard), int(sequence)
