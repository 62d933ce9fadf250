"""Scored events as columns, which is how everything after scoring sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from antimode.rubric.scored import ERRORS, Scored
from antimode.stats.arrays import Flags, Floats, Hashes, Ints, hash_rows

NO_SLICE = -1
OVERFLOW = "(other)"
SHADOW = " (shadow)"
"""Added to a variant's name in the counts of answers that nobody saw."""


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
    source: Ints
    """Each row's index in `records`."""
    records: Sequence[Scored]

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Flags | Ints | slice) -> "Batch":
        columns: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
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


def columns_of(records: Sequence[Scored], origin: str = "") -> Batch:
    """A batch from one or more records.

    An event with no unit, pair or id is a unit of its own, told apart by `origin` and its row.
    """
    count = len(records)
    identity = identities([(r.variant, r.id) for r in records])
    pair = _hashes([r.pair for r in records], seed=2)
    given = _hashes([r.unit for r in records], seed=3)
    unit = np.where(given > 0, given, np.where(pair > 0, pair, identity))
    nameless = np.flatnonzero(unit == 0)
    unit[nameless] = _hashes([f"{origin}\0{row}" for row in nameless.tolist()], seed=4)
    variant, variant_names = _coded([r.variant for r in records])
    dimensions = [_coded(names) for names in zip(*[r.slices for r in records], strict=True)]
    values = np.fromiter(chain.from_iterable([r.values for r in records]), float)
    return Batch(
        time=np.array([r.time for r in records], dtype=float),
        identity=identity,
        pair=pair,
        unit=unit,
        has_unit=given > 0,
        variant=variant,
        variant_names=variant_names,
        slices=np.array([codes for codes, _ in dimensions], np.int64).reshape(-1, count).T,
        slice_names=[names for _, names in dimensions],
        values=values.reshape(count, -1),
        duration=np.array([r.duration for r in records], dtype=float),
        delay=np.array([r.delay for r in records], dtype=float),
        refused=np.array([r.refused for r in records], dtype=bool),
        shadow=np.array([r.shadow for r in records], dtype=bool),
        source=np.arange(count),
        records=records,
    )


def concatenated(parts: list[Batch], records: Sequence[Scored]) -> Batch:
    """It empties `parts` a column at a time, so that a long file is never held twice."""
    columns = [vars(part) for part in parts]
    parts.clear()
    variants = list(dict.fromkeys(name for c in columns for name in c["variant_names"]))
    by_dimension = zip(*[c["slice_names"] for c in columns], strict=True)
    slices = [
        {name: code for code, name in enumerate(dict.fromkeys(chain(*d)))} for d in by_dimension
    ]
    for c in columns:
        c["variant"] = np.array([variants.index(name) for name in c["variant_names"]])[c["variant"]]
        codes = (
            [known[name] for name in names]
            for known, names in zip(slices, c["slice_names"], strict=True)
        )
        c["slices"] = recoded(c["slices"], codes)
    arrays = [name for name, value in columns[0].items() if isinstance(value, np.ndarray)]
    joined: dict[str, Any] = {
        name: np.concatenate([c.pop(name) for c in columns]) for name in arrays
    }
    joined["source"] = np.arange(len(records))
    return Batch(
        **joined, variant_names=variants, slice_names=[*map(list, slices)], records=records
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
    row, dimension = np.nonzero(with_all != NO_SLICE)
    member_of = with_all[row, dimension]
    order = np.argsort(member_of, kind="stable")
    return row[order], member_of[order]


def _hashes(texts: list[str | None], seed: int) -> Hashes:
    return np.array(
        [xxh3_64_intdigest(text.encode(), seed) if text else 0 for text in texts], np.uint64
    )


def _coded(names: Sequence[str | None]) -> tuple[Ints, list[str]]:
    distinct = [name for name in dict.fromkeys(names) if name is not None]
    codes: dict[str | None, int] = {name: code for code, name in enumerate(distinct)}
    codes[None] = NO_SLICE
    return np.fromiter(map(codes.__getitem__, names), np.int64, len(names)), distinct
