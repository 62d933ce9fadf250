"""Whose data is to be erased. It is told by hashes alone, so that it can itself be stored."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap

import msgspec
from xxhash import xxh3_64_intdigest

from antimode.events.event import Scalar
from antimode.events.features import fingerprint
from antimode.events.owners import hashes_sought, owner_hash
from antimode.examples.retention import tag
from antimode.late_scores.score import stored_unit
from antimode.monitor.discovery.sample import Sampled


class Erasure(msgspec.Struct):
    """It grows as the requests that it covers are found."""

    tags: set[str] = set()
    """Of ids, and of the units by which a comment or a late score may name those requests."""
    owners: set[int] = set()
    """The `owner_hash` of the attribute and the unit whose requests go."""
    units: set[int] = set()
    """The units of the owners' requests, as the sample hashes them."""
    values: set[int] = set()
    """The fingerprints of values and phrases that no finding may name any more."""
    until: float = math.inf
    """An owner's requests that start after this time stay."""
    grew: float = -math.inf
    """When a repeat last found further requests."""

    @classmethod
    def of(cls, event_id: str | None, unit: str | None, where: tuple[str, str] | None) -> "Erasure":
        erasure = cls({tag(event_id), tag(unit)} - {""})
        if unit:
            erasure.owners.add(owner_hash("unit", unit))
            erasure.values.add(fingerprint("unit", unit))
            # An example has the unit's tag where redaction would have changed it.
            erasure.units |= {xxh3_64_intdigest(name.encode()) for name in (unit, tag(unit))}
            erasure.tags.add(tag(stored_unit(unit)))
        if where:
            erasure.owners |= hashes_sought(*where)
            erasure.values.add(fingerprint(*where))
        return erasure

    @classmethod
    def joined(cls, erasures: Sequence["Erasure"]) -> "Erasure":
        return cls(
            {name for each in erasures for name in each.tags},
            {owner for each in erasures for owner in each.owners},
            {unit for each in erasures for unit in each.units},
            {value for each in erasures for value in each.values},
            max(each.until for each in erasures),
        )

    def names(self, name: str | None) -> bool:
        return tag(name) in self.tags

    def owns(self, fingerprints: Iterable[int], time: float) -> bool:
        return time <= self.until and not self.owners.isdisjoint(fingerprints)

    def covers(self, event: Sampled) -> bool:
        if self.names(event.id) or (event.unit in self.units and event.time <= self.until):
            return True
        return self.is_of_an_owner(event)

    def is_of_an_owner(self, event: Sampled) -> bool:
        # Formats 1 and 2 stored no hashes.
        return self.owns(event.fingerprints or starmap(owner_hash, _in_clear(event)), event.time)

    def withholds(self, attribute: str, value: Scalar) -> bool:
        return (
            fingerprint(attribute, value) in self.values
            or owner_hash(attribute, value) in self.owners
        )


def values_of(event: Sampled) -> Iterator[int]:
    """The fingerprints of what it holds in the clear."""
    return starmap(fingerprint, _in_clear(event))


def _in_clear(event: Sampled) -> Iterator[tuple[str, Scalar]]:
    for name, feature in event.features.items():
        for value in feature if isinstance(feature, tuple) else (feature,):
            yield name, value
