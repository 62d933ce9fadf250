"""What is known of a request besides its outcomes, whether or not it is declared as a slice."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from antimode.events.event import attribute_text
from antimode.events.features import LENGTHS, fingerprint
from antimode.events.rules import Clause
from antimode.events.slices import is_public
from antimode.guard.plan import Plan
from antimode.rubric.batch import Batch
from antimode.stats.arrays import Codes

NO_TRAIT = 0


class Trait(NamedTuple):
    attribute: str
    value: str | float
    """A length is rounded down to a half-octave."""
    is_private: bool = False
    """No sentence may name its value, and if that was a text it has been taken out."""


@lru_cache(maxsize=16_384, typed=True)
def _coded(attribute: str, value: str | float) -> tuple[int, Trait]:
    if attribute in LENGTHS and not isinstance(value, str) and value > 0:
        value = round(2 ** (math.floor(2 * math.log2(value)) / 2))
    kept = attribute_text(value) if isinstance(value, str | bool) else float(value)
    return fingerprint(attribute, value), Trait(attribute, kept)


def without_private_values(
    traits: Mapping[int, Trait], plan: Plan
) -> tuple[dict[int, Trait], dict[int, str]]:
    """The traits as the service's guard gets them, and the values that it is not to know."""
    public, private = dict(traits), {}
    for code, (attribute, value, _) in traits.items():
        condition = Clause(attribute, "=", attribute_text(value))
        if not is_public(condition, plan.dimensions):
            # The search needs a number for its ranges.
            public[code] = Trait(attribute, "" if isinstance(value, str) else value, True)
            private[code] = condition.value
    return public, private


def traits_in(features: Mapping[str, object], plan: Plan) -> dict[int, Trait]:
    """An event's traits, by their codes. An empty text stands for a value that was withheld."""
    return dict(
        _coded(name, value)
        for name, value in features.items()
        if isinstance(value, str | int | float) and value != "" and name not in plan.outcomes
    )


def traits_of(batch: Batch, plan: Plan) -> tuple[Codes, dict[int, Trait]]:
    """A row of codes for each event, padded with NO_TRAIT. Only sampled events have any."""
    if not batch.records:
        return np.zeros((len(batch), 0), np.uint32), {}
    distinct, rows = {b"": 0}, np.zeros(len(batch), np.int64)
    features = (batch.records[row].features for row in batch.source[batch.sampled].tolist())
    rows[batch.sampled] = [distinct.setdefault(encoded, len(distinct)) for encoded in features]
    found = [traits_in(msgspec.msgpack.decode(e), plan) if e else {} for e in distinct]
    codes = np.zeros((len(found), max(map(len, found), default=0)), np.uint32)
    for row, traits in zip(codes, found, strict=True):
        row[: len(traits)] = [*traits]
    return codes[rows], {code: trait for traits in found for code, trait in traits.items()}
