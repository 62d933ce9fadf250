"""Which examples stay. It is decided from their keys alone, so no text is read for it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from antimode.events.event import digest

MAX_RECENT, MAX_FAILING, MAX_HELD, MAX_REMARKS = 10_000, 5000, 5000, 30_000
TAG_CHARS = 16
_REMARK_WAIT = 600


def tag(name: str | None) -> str:
    return digest(name, TAG_CHARS) if name else ""


class ExampleKey(NamedTuple):
    """What a key says of an example or a remark. The texts in it are tags."""

    arrived: float
    expires: float
    time: float
    id: str
    variant: str
    pair: str
    unit: str
    drawn: bool
    """Chosen whatever its scores, so that shares among these are those of the traffic."""
    failing: bool
    chance: float = 1.0
    """For one that is drawn, the probability with which it was."""

    @property
    def names(self) -> set[str]:
        """The hashes by which a late score or comment may name it."""
        return {self.id, self.unit} - {""}

    @property
    def priority(self) -> float:
        """For a drawn one. Those under any small bound are a simple random sample of all events."""
        return self.chance * xxh3_64_intdigest((self.pair or self.id).encode()) / 2**64

    @property
    def key(self) -> str:
        times = "/".join(f"{time:.6f}" for time in self[:3])
        chance = f"@{self.chance!r}" if self.chance < 1 else ""
        return f"{times}/{'/'.join(self[3:7])}/{self.drawn:d}{self.failing:d}{chance}"

    @classmethod
    def of(cls, key: str) -> "ExampleKey":
        arrived, expires, time, name, variant, pair, unit, flags = key.split("/")
        times = float(arrived), float(expires), float(time)
        drawn, failing, chance = flags[0] == "1", flags[1] == "1", float(flags[3:] or 1)
        return cls(*times, name, variant, pair, unit, drawn, failing, chance)


def current(entries: Collection[ExampleKey], now: float, keep: float) -> list[ExampleKey]:
    """Those that have not expired, latest first, and of a resent event only the first."""
    first: dict[tuple[str, str], ExampleKey] = {}
    for entry in sorted(entries):
        if now < min(entry.expires, entry.arrived + keep):
            first.setdefault((entry.id, entry.variant), entry)
    return list(first.values())[::-1]


def recent(latest_first: Sequence[ExampleKey]) -> list[ExampleKey]:
    """An older one that stays because it failed is no longer a fair draw."""
    return [entry for entry in latest_first if entry.drawn][:MAX_RECENT]


def survivors(
    examples: Sequence[ExampleKey],
    remarks: Sequence[ExampleKey],
    held: Collection[str],
    now: float,
    candidates: Collection[str] = (),
) -> tuple[set[ExampleKey], set[ExampleKey]]:
    """Both are given latest first. `held` is the ids and pairs that something points to.

    `candidates` is the ids that the review queue may yet draw.
    """
    failed_later = {remark.id for remark in remarks if remark.failing}
    failing = [entry for entry in examples if entry.failing or entry.names & failed_later]
    pointed_to = [entry for entry in examples if entry.id in held or entry.pair in held]
    kept = {
        *recent(examples),
        *_with_mates(failing, examples)[:MAX_FAILING],
        *_with_mates(pointed_to, examples)[:MAX_HELD],
        *_with_mates([entry for entry in examples if entry.id in candidates], examples)[:MAX_HELD],
    }
    ids = {name for entry in kept for name in entry.names}
    # A score may come before its event.
    wanted = [r for r in remarks if r.id in ids or now < r.arrived + _REMARK_WAIT]
    wanted.sort(
        key=lambda remark: (remark.id not in held, remark.id not in ids, not remark.failing)
    )
    return kept, set(wanted[:MAX_REMARKS])


def _with_mates(chosen: Sequence[ExampleKey], examples: Sequence[ExampleKey]) -> list[ExampleKey]:
    own, pairs = set(chosen), {entry.pair for entry in chosen if entry.pair}
    return [entry for entry in examples if entry in own or entry.pair in pairs]
