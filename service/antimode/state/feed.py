"""How workers hand a rollout's events to the guard: numbered entries in a table of its own."""

import msgspec

from antimode.backends.store import Change
from antimode.guard.intake.arrivals import Arrivals, OtherRubric
from antimode.packing import pack, unpack

BREACHES = "breaches"
"""Rollouts whose canary has broken a gate, so that the guard looks now."""
_LIFETIME = 7 * 86400


class _Entry(msgspec.Struct):
    arrivals: Arrivals | None = None
    other_rubric: OtherRubric | None = None


def table(rollout_id: str) -> str:
    return f"feed/{rollout_id}"


def publish(
    change: Change, rollout_id: str, shard: int, sequence: int, entry: Arrivals | OtherRubric
) -> None:
    wrapped = _Entry(entry) if isinstance(entry, Arrivals) else _Entry(None, entry)
    change.put(table(rollout_id), f"{shard}/{sequence}", pack(wrapped))
    # A worker may publish just after the rollout has ended, when nobody else would clear up.
    change.expire(table(rollout_id), _LIFETIME)
    if wrapped.arrivals and wrapped.arrivals.breach:
        change.put(BREACHES, rollout_id, b"")


def place(key: str) -> tuple[int, int]:
    """An entry's shard and sequence number."""
    shard, sequence = key.split("/")
    return int(shard), int(sequence)


def opened(stored: bytes) -> Arrivals | OtherRubric:
    entry = unpack(stored, _Entry)
    found = entry.arrivals or entry.other_rubric
    assert found is not None
    return found
