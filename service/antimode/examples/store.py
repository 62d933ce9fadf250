"""Kept examples in the store. Each is a record of its own, so that it can be erased."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from antimode.backends.store import Change, Store
from antimode.backends.table import StoredValue, Table
from antimode.config import Config
from antimode.examples.example import Example, Remark
from antimode.examples.retention import Entry, current, recent, survivors, tag
from antimode.monitor.discovery.sample import Sampled

EXAMPLES, REMARKS = Table("examples", Example), Table("examples/remarks", Remark)
HELD_EXAMPLES = StoredValue(Table("service", list[str]), "held examples")
"""The tags of the ids and pairs that an alert or a verdict has pointed to."""
_READ_AT_ONCE = 200
_MAX_EMBEDDED = 4000


class Kept(NamedTuple):
    """Encoded ahead of its commit, which a record that cannot be must not hold up."""

    table: str
    entry: Entry
    value: bytes

    @classmethod
    def of(cls, entry: Entry, record: Example | Remark) -> "Kept":
        if isinstance(record, Example):
            return cls(EXAMPLES.name, entry, EXAMPLES.encode(record))
        return cls(REMARKS.name, entry, REMARKS.encode(record))


def write_examples(change: Change, kept: Iterable[Kept]) -> None:
    for table, entry, value in kept:
        change.put(table, entry.key, value)
        # For when no replica is left to prune them.
        change.expire(table, entry.expires - entry.arrived)


class ExampleIndex:
    """The examples that there are at one moment, latest first."""

    def __init__(self, store: Store, config: Config, now: float) -> None:
        self._store, self._now = store, now
        # Once the setting is gone, what is left expires as it was going to.
        keep = config.examples.keep if config.examples else float("inf")
        self._stored = {
            table.name: [Entry.of(key) for key in store.keys(table.name)]
            for table in (EXAMPLES, REMARKS)
        }
        self.entries = current(self._stored[EXAMPLES.name], now, keep)
        self._remarks = current(self._stored[REMARKS.name], now, keep)
        self._remarks_on: dict[str, list[str]] = defaultdict(list)
        for remark in reversed(self._remarks):
            self._remarks_on[remark.id].append(remark.key)

    def read(self, entries: Iterable[Entry]) -> Iterator[Example]:
        """With their late scores. A few at a time, since a reader often wants only the first."""
        entries = iter(entries)
        while some := {entry.key: entry for entry in islice(entries, _READ_AT_ONCE)}:
            keys = {key for entry in some.values() for key in self._remarks_of(entry)}
            remarks = REMARKS.get(self._store, keys) if keys else {}
            for key, example in EXAMPLES.get(self._store, some).items():
                for remark in self._remarks_of(some[key]):
                    if remark in remarks:
                        example.add(remarks[remark])
                yield example

    def _remarks_of(self, entry: Entry) -> list[str]:
        return sorted(key for name in entry.names for key in self._remarks_on.get(name, ()))

    def named(
        self, ids: Iterable[str | None] = (), pairs: Iterable[str | None] = ()
    ) -> list[Entry]:
        wanted_ids, wanted_pairs = {*map(tag, ids)} - {""}, {*map(tag, pairs)} - {""}
        return [e for e in self.entries if e.id in wanted_ids or e.pair in wanted_pairs]

    def prune(self, change: Change, held: Collection[str]) -> None:
        kept = survivors(self.entries, self._remarks, held, self._now)
        for (table, entries), staying in zip(self._stored.items(), kept, strict=True):
            for entry in set(entries) - staying:
                change.delete(table, entry.key)

    def erase(self, change: Change, event_id: str | None, unit: str | None) -> int:
        """With the other answers of their pairs, which repeat the question. Counts the examples."""
        entries, name, owner = self._stored[EXAMPLES.name], tag(event_id), tag(unit)
        own = [entry for entry in entries if entry.id == name or (owner and entry.unit == owner)]
        pairs = {entry.pair for entry in own if entry.pair}
        ids = {
            name,
            owner,
            *(entry.id for entry in own),
            *(e.id for e in entries if e.pair in pairs),
        }
        for table, stored in self._stored.items():
            for entry in stored:
                if entry.id in ids:
                    change.delete(table, entry.key)
        return sum(entry.id in ids for entry in self.entries)


def quoted_sample(
    index: ExampleIndex, config: Config, start: float, end: float, variant: str | None = None
) -> list[Sampled]:
    """A fair draw of the span's requests with their text, oldest first."""
    wanted = tag(variant)
    entries = [
        e for e in recent(index.entries) if start <= e.time < end and wanted in ("", e.variant)
    ]
    if config.discovery.embeddings:
        entries = entries[:: len(entries) // _MAX_EMBEDDED + 1]
    sample = (example.sampled(config.metrics) for example in index.read(entries))
    return sorted(sample, key=lambda event: event.time)
