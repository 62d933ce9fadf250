"""How workers hand a rollout's events to the guard: numbered entries in a table of its own."""

from antimode.backends.store import Change, Store
from antimode.guard.cause import Cause, Kind
from antimode.guard.intake.arrivals import Arrivals, OtherRubric
from antimode.guard.rollout import Rollout
from antimode.state.tables import BREACHES, FEED, FeedEntry

_LIFETIME = 7 * 86400


def publish(
    change: Change, rollout: Rollout, shard: int, sequence: int, entry: Arrivals | OtherRubric
) -> None:
    wrapped = FeedEntry(entry) if isinstance(entry, Arrivals) else FeedEntry(None, entry)
    if isinstance(entry, Arrivals):
        # The guard asks only about its own exceptions, and knows them by their placeholders.
        seen, excepted = entry.audiences, rollout.spec.excepted
        entry.audiences = [name for name in excepted if rollout.withheld.get(name, name) in seen]
    FEED.part(rollout.id).put(change, f"{shard}/{sequence}", wrapped)
    # A worker may publish just after the rollout has ended, when nobody else would clear up.
    change.expire(FEED.part(rollout.id).name, _LIFETIME)
    gates = wrapped.arrivals.gates if wrapped.arrivals else {}
    # So that the guard looks now, unless it already compares the arms' rates on that gate.
    if any(
        gate.is_broken and Cause(Kind.GATE_SHARED, name) not in rollout.causes
        for name, gate in gates.items()
    ):
        change.put(BREACHES, f"{rollout.id}/{shard}/{sequence}", b"")


def breaches(store: Store) -> dict[str, str]:
    """Each mark of a violation that the guard has yet to see, with its attempt."""
    return {key: key.partition("/")[0] for key in store.keys(BREACHES)}


def place(key: str) -> tuple[int, int]:
    """An entry's shard and sequence number."""
    shard, sequence = key.split("/")
    return int(shard), int(sequence)
