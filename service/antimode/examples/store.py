"""Kept examples in the store. Each is a record of its own, so that it can be erased."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from antimode.backends.store import Change, Store
from antimode.backends.table import StoredValue, Table
from antimode.config import Config
from antimode.examples.erasure import Erasure
from antimode.examples.example import Example, Remark, StoredExample
from antimode.examples.retention import TAG_CHARS, ExampleKey, current, recent, survivors, tag
from antimode.monitor.discovery.sample import Sampled

EXAMPLES, REMARKS = Table("examples", StoredExample), Table("examples/remarks", Remark)
HELD_EXAMPLES = StoredValue(Table("service", list[str]), "held examples")
"""The tags of the ids and pairs that an alert or a verdict has pointed to."""
TICKETS_NAME = "review/tickets"
ATTACHED = (TICKETS_NAME,)
"""The names of the tables whose keys begin with an example's `ExampleKey.id`.

Such a record holds its example as an alert does, and goes when the example expires or is erased.
"""

_READ_AT_ONCE = 200
_MAX_EMBEDDED = 4000


class Kept(NamedTuple):
    """Encoded ahead of its commit, which a record that cannot be must not hold up."""

    table: str
    entry: ExampleKey
    value: bytes

    @classmethod
    def of(cls, entry: ExampleKey, record: StoredExample | Remark) -> "Kept":
        if isinstance(record, StoredExample):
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
        # These are read first, so that none seems to lack an example that has only just come.
        self._attached = [(table, key) for table in ATTACHED for key in store.keys(table)]
        self._stored = {
            table.name: [ExampleKey.of(key) for key in store.keys(table.name)]
            for table in (EXAMPLES, REMARKS)
        }
        self.entries = current(self._stored[EXAMPLES.name], now, keep)
        self._remarks = current(self._stored[REMARKS.name], now, keep)
        self._remarks_on: dict[str, list[str]] = defaultdict(list)
        for remark in reversed(self._remarks):
            self._remarks_on[remark.id].append(remark.key)

    def read(self, entries: Iterable[ExampleKey]) -> Iterator[Example]:
        return (example for _, example in self.by_entry(entries))

    def by_entry(self, entries: Iterable[ExampleKey]) -> Iterator[tuple[ExampleKey, StoredExample]]:
        """With their late scores. A few at a time, since a reader often wants only the first."""
        entries = iter(entries)
        while some := {entry.key: entry for entry in islice(entries, _READ_AT_ONCE)}:
            keys = {key for entry in some.values() for key in self._remarks_of(entry)}
            remarks = REMARKS.get(self._store, keys) if keys else {}
            for key, example in EXAMPLES.get(self._store, some).items():
                for remark in self._remarks_of(some[key]):
                    if remark in remarks:
                        example.add(remarks[remark])
                yield some[key], example

    def _remarks_of(self, entry: ExampleKey) -> list[str]:
        return sorted(key for name in entry.names for key in self._remarks_on.get(name, ()))

    def named(
        self, ids: Iterable[str | None] = (), pairs: Iterable[str | None] = ()
    ) -> list[ExampleKey]:
        wanted_ids, wanted_pairs = {*map(tag, ids)} - {""}, {*map(tag, pairs)} - {""}
        return [e for e in self.entries if e.id in wanted_ids or e.pair in wanted_pairs]

    def prune(
        self, change: Change, held: Collection[str], candidates: Collection[str] = ()
    ) -> None:
        attached = {key[:TAG_CHARS] for _, key in self._attached}
        held = {*held, *attached}
        self._keep(change, *survivors(self.entries, self._remarks, held, self._now, candidates))

    @cached_property
    def sampled(self) -> dict[ExampleKey, Sampled]:
        """Every stored example, expired or not, as an erasure sees it."""
        stored = self.by_entry(self._stored[EXAMPLES.name])
        return {entry: example.sampled(()) for entry, example in stored}

    def search(self, erasure: Erasure) -> None:
        """Adds the examples that the erasure covers to its tags."""
        entries = self._stored[EXAMPLES.name]
        own = {entry for entry, event in self.sampled.items() if erasure.covers(event)}
        # The other answer of a pair repeats the question.
        pairs = {entry.pair for entry in own if entry.pair}
        erasure.tags.update(*(e.names for e in entries if e in own or e.pair in pairs))

    def erase(self, change: Change, erasure: Erasure) -> int:
        """Deletes what has one of the erasure's tags, and counts the examples among that."""
        examples, remarks = (
            {entry for entry in entries if entry.id not in erasure.tags}
            for entries in self._stored.values()
        )
        self._keep(change, examples, remarks)
        return sum(entry not in examples for entry in self.entries)

    def _keep(self, change: Change, examples: set[ExampleKey], remarks: set[ExampleKey]) -> None:
        """Deletes all others, with whatever is attached to them."""
        for table, staying in ((EXAMPLES.name, examples), (REMARKS.name, remarks)):
            for entry in set(self._stored[table]) - staying:
                change.delete(table, entry.key)
        ids = {entry.id for entry in examples}
        for table, key in self._attached:
            if key[:TAG_CHARS] not in ids:
                change.delete(table, key)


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
    sample = (example.sampled(config.metrics) for _, example in index.by_entry(entries))
    return sorted(sample, key=lambda event: event.time)
