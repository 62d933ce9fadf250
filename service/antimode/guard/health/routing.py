"""Traffic that is routed by an attribute, such as the tenant, which is not sent as `unit`.

Its events are not independent, and a few unlike tenants would pass for a worse canary.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import msgspec
import numpy as np
from xxhash import xxh32_intdigest

from antimode.guard.concern import Concern
from antimode.guard.intake.arms import CANARY, Arms
from antimode.rubric.batch import NO_SLICE
from antimode.stats.arrays import summed

Attributes = dict[str, dict[int, list[int]]]
"""By attribute, by the hash of its value and by arm: the units that began."""

CAUSE = "routing"
_OF_THE_VARIANT = re.compile(
    r"(?<![a-z])(variant|model|provider|prompt|version|build|commit|release|revision|deployment|"
    r"image|host(name)?|pod|node|server|instance|replica|container|worker|machine)(?![a-z])"
)
_OF_THE_ANSWER = re.compile(
    r"(^|& )([\w.]+\.)?(output_chars|tools|(finish|stop)_reasons?|(output|completion)_tokens|"
    r"error[._](type|code))($|[ =!<>])"
)
"""Exact names, since `output_format` or `reply_to` may well describe the request."""
_MOST_KNOWN = 20_000
_FEWEST_VALUES, _FEWEST_ON_CANARY = 8, 2
_STRAY, _SHOWN = 0.05, 14.0
"""The share of a routed value's units that may still stray, and the log likelihood ratio needed."""


def describes_variant(attribute: str) -> bool:
    """Such an attribute says what answered, not who asked, so its values keep to one arm."""
    return bool(_OF_THE_VARIANT.search(attribute.lower()))


def describes_answer(slice_name: str) -> bool:
    """The variant decides how many events fall in such a slice, and a better one may empty it."""
    return bool(_OF_THE_ANSWER.search(slice_name.lower()))


def values_of(slices: Iterable[str | None], features: Mapping[str, object]) -> set[tuple[str, int]]:
    """Each attribute, with its value's hash."""
    named = [f"{name}={value}" for name, value in features.items() if isinstance(value, str)]
    return {
        (name.partition("=")[0], xxh32_intdigest(name.encode()))
        for name in (*slices, *named)
        if name and "=" in name
    }


def attributes_of(arms: Arms) -> Attributes:
    """The declared ones of every unit, and the others of those that were sampled."""
    batch = arms.batch
    rows = np.flatnonzero((batch.pair == 0) & (batch.time == arms.began))
    found: Attributes = defaultdict(dict)
    for codes, names in zip(batch.slices[rows].T, batch.slice_names, strict=True):
        known = codes != NO_SLICE
        units = summed((codes * 2 + arms.canary[rows])[known], None, len(names), 2).astype(int)
        for code in np.unique(codes[known]).tolist():
            for attribute, value in values_of([names[code]], {}):
                found[attribute][value] = units[code].tolist()
    declared = set(found)
    for row in rows.tolist() if batch.records else ():
        if features := batch.records[batch.source[row]].features:
            for attribute, value in values_of((), msgspec.msgpack.decode(features)):
                if attribute not in declared:
                    found[attribute].setdefault(value, [0, 0])[int(arms.canary[row])] += 1
    return dict(found)


class Routing(msgspec.Struct):
    served_before: set[int] = set()
    """Values that the baseline served before the start."""
    units: Attributes = {}

    def know(self, values: Iterable[int]) -> None:
        if len(self.served_before) < _MOST_KNOWN:
            self.served_before.update(values)

    def add(self, attributes: Attributes) -> None:
        # Until the canary has traffic, every value is on the baseline.
        if not self.units and not any(n[CANARY] for by in attributes.values() for n in by.values()):
            return
        for attribute, values in attributes.items():
            for value in values.keys() & self.served_before:
                units = self.units.setdefault(attribute, {}).setdefault(value, [0, 0])
                units[:] = units[0] + values[value][0], units[1] + values[value][1]

    def concerns(self) -> Iterator[Concern]:
        for attribute, values in self.units.items():
            if len(values) < _FEWEST_VALUES or describes_variant(attribute):
                continue
            baseline, canary = np.array([*values.values()]).T
            on_canary = int(((canary > 1) & (canary >= 4 * baseline)).sum())
            share = (canary.sum() + 1) / (canary.sum() + baseline.sum() + 2)
            as_canary, as_baseline, at_random = (
                canary * np.log(chance) + baseline * np.log1p(-chance)
                for chance in (1 - _STRAY * (1 - share), _STRAY * share, share)
            )
            routed = np.logaddexp(np.log(share) + as_canary, np.log1p(-share) + as_baseline)
            if on_canary >= _FEWEST_ON_CANARY and (routed - at_random).sum() >= _SHOWN:
                yield Concern(
                    CAUSE,
                    f"traffic is routed by {attribute}: each of its values keeps to one arm, "
                    f"{on_canary} of {len(values)} to the canary, so events are not independent. "
                    f"Send {attribute} as `unit`",
                )
                return
