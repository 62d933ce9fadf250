"""Scored events as columns, which is how everything after scoring sees them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from antimode.events.event import Assignment
from antimode.rubric.scored import ERRORS, Scored
from antimode.stats.arrays import (
    Flags,
    Floats,
    Hashes,
    Ints,
    distinct,
    hash_rows,
    run_starts,
    stable_order,
)

NO_SLICE = -1
OVERFLOW = "(other)"
SHADOW = " (shadow)"
"""Added to a variant's name in the counts of answers that nobody saw."""
PACKED_AT_ONCE = 512
"""Each packing has a fixed cost, but more records would not stay in the processor's cache."""

_TIMES = ("time", "duration", "delay")
"""Packed rows may leave these out, and then they are zero."""
Packed = NDArray[np.void]
"""A row of numbers for each event, with hashes in place of names. See `packed`."""


class Tags(NamedTuple):
    """The fields of a record that most of a batch has in common. `Scored` explains them."""

    assigned_by: Assignment | None = None
    audiences: tuple[str, ...] = ()
    lists_tools: bool = False
    outside: tuple[int, ...] = ()


@dataclass(frozen=True)
class Batch:
    time: Floats
    identity: Hashes
    """Of variant and id together. Zero for an event with no id."""
    pair: Hashes
    """Zero for an event with no pair."""
    unit: Hashes
    has_unit: Flags
    """The unit was given, so it may span several requests."""
    variant: Ints
    variant_names: list[str]
    slices: Ints
    """One column a dimension: an index into that dimension's names, or NO_SLICE."""
    slice_names: list[list[str]]
    values: Floats
    duration: Floats
    delay: Floats
    refused: Flags
    shadow: Flags
    sampled: Flags
    """Its record has features."""
    tag: Ints
    """An index into `tags`."""
    tags: list[Tags]
    source: Ints
    """Each row's index in `records`."""
    records: Sequence[Scored]
    """For looking up a few rows' ids, reasons and features. They may be on disk."""

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Flags | Ints | slice) -> "Batch":
        at = np.flatnonzero(rows) if isinstance(rows, np.ndarray) and rows.dtype == bool else rows
        columns: dict[str, Any] = {
            k: v[at] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **columns)

    @property
    def attempts(self) -> Hashes:
        """The identity, but a failed request's is its own, so that a retry is no repeat of it."""
        failed = np.flatnonzero((self.values[:, ERRORS] == 1) & (self.identity > 0))
        content = np.column_stack([self.values[failed], self.duration[failed]])
        attempts = self.identity.copy()
        attempts[failed] = hash_rows(content, attempts[failed])
        return attempts

    def with_shadows_apart(self) -> "Batch":
        variant, names = self.variant.copy(), [*self.variant_names]
        for code in np.unique(variant[self.shadow]).tolist():
            variant[self.shadow & (self.variant == code)] = len(names)
            names.append(names[code] + SHADOW)
        return replace(self, variant=variant, variant_names=names)

    def of_variant(self, name: str) -> Flags:
        code = self.variant_names.index(name) if name in self.variant_names else -1
        found: Flags = self.variant == code
        return found

    def by_tags(self, function: Callable[[Tags], object]) -> NDArray[Any]:
        """What the function says of each row's tags."""
        return np.array([*map(function, self.tags)])[self.tag]


def columns_of(records: Sequence[Scored], origin: str = "") -> Batch:
    """A batch from one or more records.

    An event with no unit, pair or id is a unit of its own, told apart by `origin` and its row.
    """
    starts = range(0, len(records), PACKED_AT_ONCE)
    rows = np.concatenate([packed(records[start : start + PACKED_AT_ONCE]) for start in starts])
    return unpacked(rows, np.arange(len(records)), records, origin)


def packed(records: Sequence[Scored], zeroed: Collection[str] = ()) -> Packed:
    """Rows that can be stored, joined and reordered freely, but only within this process."""
    count, tags = (
        len(records),
        [(r.assigned_by, r.audiences, r.lists_tools, r.outside) for r in records],
    )
    slices = chain.from_iterable([r.slices for r in records])
    values = chain.from_iterable([r.values for r in records])
    columns: dict[str, NDArray[Any]] = {
        "time": np.array([r.time for r in records], float),
        "identity": identities([(r.variant, r.id) for r in records]),
        "pair": _hashes([r.pair for r in records], seed=2),
        "unit": _hashes([r.unit for r in records], seed=3),
        "variant": _keys([r.variant for r in records]),
        "slices": _keys(slices).reshape(count, -1),
        "values": np.fromiter(values, float).reshape(count, -1),
        "duration": np.fromiter([r.duration for r in records], float),
        "delay": np.fromiter([r.delay for r in records], float),
        "tag": _keys(tags),
        "refused": np.fromiter([r.refused for r in records], bool),
        "shadow": np.fromiter([r.shadow for r in records], bool),
        "sampled": np.fromiter([r.features != b"" for r in records], bool),
    }
    columns = {name: column for name, column in columns.items() if name not in zeroed}
    layout = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    rows = np.empty(count, np.dtype(layout, align=True))
    for name, column in columns.items():
        rows[name] = column
    return rows


def unpacked(rows: Packed, source: Ints, records: Sequence[Scored], origin: str = "") -> Batch:
    """The batch takes over the memory of `rows`. `source` has each one's index in `records`."""
    columns: dict[str, Any] = dict.fromkeys(_TIMES, np.broadcast_to(0.0, len(rows)))
    columns |= {name: rows[name] for name in rows.dtype.names or ()}
    unit, has_unit = columns["unit"], columns["unit"] > 0
    for stand_in in (columns["pair"], columns["identity"]):
        np.copyto(unit, stand_in, where=unit == 0)
    nameless = np.flatnonzero(unit == 0)
    unit[nameless] = _hashes([f"{origin}\0{row}" for row in nameless.tolist()], seed=4)

    def holders(keys: Ints) -> list[Scored]:
        return [records[index] for index in source[_number(keys)].tolist()]

    return Batch(
        **columns,
        has_unit=has_unit,
        variant_names=[record.variant for record in holders(columns["variant"])],
        slice_names=[
            [record.slices[dimension] or "" for record in holders(keys)]
            for dimension, keys in enumerate(columns["slices"].T)
        ],
        tags=[
            Tags(r.assigned_by, r.audiences, r.lists_tools, r.outside)
            for r in holders(columns["tag"])
        ],
        source=source,
        records=records,
    )


def identities(events: Iterable[tuple[str, str | None]]) -> Hashes:
    """From each event's variant and id."""
    return _hashes([name and f"{variant}\0{name}" for variant, name in events], seed=1)


def overflow_slice(dimension: str) -> str:
    """The slice of all the values past a dimension's cap."""
    return f"{dimension}={OVERFLOW}"


def first_sightings(identity: Hashes) -> Flags:
    """False for each row that repeats an earlier row's identity."""
    first: Flags = identity == 0
    # Most files have no repeat, which a plain sort shows in a tenth of the time.
    if run_starts(np.sort(identity[~first])).all():
        return np.ones_like(first)
    first[np.unique(identity, return_index=True)[1]] = True
    return first


def recoded(slices: Ints, codes: Iterable[Sequence[int]]) -> Ints:
    """Slice columns with each dimension's indices replaced by its `codes`."""
    result = np.empty_like(slices)
    for dimension, table in enumerate(codes):
        result[:, dimension] = np.array([*table, NO_SLICE])[slices[:, dimension]]
    return result


def memberships(slices: Ints) -> tuple[Ints, Ints]:
    """Each (row, slice) pair, by slice and then by row. Every row is in slice 0, of everything."""
    with_all = np.column_stack([np.zeros(len(slices), np.int64), slices])
    at = np.flatnonzero(with_all != NO_SLICE)
    at = at[stable_order(with_all.take(at))]
    return at // with_all.shape[1], with_all.take(at)


def _hashes(texts: list[str | None], seed: int) -> Hashes:
    return np.array(
        [xxh3_64_intdigest(text.encode(), seed) if text else 0 for text in texts], np.uint64
    )


def _keys(names: Iterable[Hashable]) -> Ints:
    return np.fromiter(map(hash, names), np.int64)


def _number(keys: Ints) -> Ints:
    """Replaces keys with indices, in order of appearance, and gives the first row of each.

    The key of None becomes NO_SLICE.
    """
    used = distinct(keys)
    index, first = used.searchsorted(keys), np.full(len(used), len(keys))
    np.minimum.at(first, index, np.arange(len(keys)))
    order = np.argsort(first)
    order = order[used[order] != hash(None)]
    numbers = np.full(len(used), NO_SLICE)
    numbers[order] = np.arange(len(order))
    keys[:] = numbers[index]
    rows: Ints = first[order]
    return rows
