"""Single events as discovery sees them, and what of them is safe to keep."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Self

import msgspec
from xxhash import xxh3_64_intdigest

from antimode.events.features import DERIVED, Feature
from antimode.monitor.discovery.columns import WITHHELD
from antimode.rubric.scored import Scored

_MAX_FEATURES = 64
_MAX_TOOLS = 16
_MAX_TRACKED = 20_000
_MIN_UNITS = 5
_NAME = re.compile(r"[\w.:/-]{1,64}( [\w()]{1,16})?", re.ASCII)
_LABEL = re.compile(r"(?=.{1,40}$)[\w.:/+-]+( [\w.()-]+)?", re.ASCII)
_LONG_NUMBER = re.compile(r"[ +]*([0-9][ ./-]*){6,}")
_MONTH_OR_DAY = re.compile(r"20[2-9][0-9][.-][0-9.-]{1,6}")
"""As versions are often named."""
_SHORT_WORD = re.compile(r"\w{1,10}")
_PRIVATE = re.compile(
    "prompt|question|query|request|instruction|answer|response|reply|completion|prediction|"
    "generat|message|text|content|body|comment|input|output|target|expected|extract|"
    "key|token|secret|passw|passphrase|credential|auth|cookie|mail|phone|birth|salary|passport|"
    "(?<![a-z])(card|dob|ssn|iban|pin|cvv|cvc|pwd|pw|otp|jwt|search)(?![a-z])"
)
_ABOUT_TEXT = re.compile(
    r"[._ -](chars|tokens|length|len|count|version|type|kind|class|category|language|lang|format|"
    r"template|mode|method|source|status)$"
)
decode_features = msgspec.msgpack.Decoder(dict[str, Feature]).decode


class Sampled(msgspec.Struct, array_like=True, gc=False):
    id: str | None
    time: float
    variant: str
    unit: int
    """A hash, or zero for an event that is a unit of its own."""
    slices: list[str | None]
    values: list[float]
    features: dict[str, Feature]
    fingerprints: Sequence[int] = ()
    shadow: bool = False

    @classmethod
    def of(cls, record: Scored, features: dict[str, Feature]) -> Self:
        name = record.unit or record.pair or record.id
        unit = xxh3_64_intdigest(name.encode()) if name else 0
        time, slices, values = record.time or 0.0, [*record.slices], [*record.values]
        return cls(
            record.id, time, record.variant, unit, slices, values, features, record.fingerprints
        )

    @classmethod
    def carried_by(cls, record: Scored) -> "Sampled":
        return cls.of(record, decode_features(record.features))


class Quoted(Sampled, gc=False):
    """With the request's text, which only a file or a kept example has."""

    text: str = ""


class Categories:
    """Withholds whatever is not demonstrably a category, since any column may hold a prompt.

    Text is kept only if the attribute is declared, or else if its name does not suggest content or
    a credential, its values nearly all look like labels, and this one recurs in several units.
    A number that is not such a label keeps two digits, which serve a threshold and name nobody.
    """

    def __init__(self, declared: Collection[str]) -> None:
        self._declared = declared
        self._label_credit: Counter[str] = Counter()
        self._units: dict[tuple[str, str], set[str]] = {}

    def screen(self, features: dict[str, Feature], unit: str) -> dict[str, Feature]:
        if len(self._units) + len(self._label_credit) > _MAX_TRACKED:
            recurring = [item for item in self._units.items() if len(item[1]) >= _MIN_UNITS]
            self._units = dict(recurring[-_MAX_TRACKED // 2 :])
            self._label_credit = Counter({n: self._label_credit[n] for n, _ in self._units})
        kept: dict[str, Feature] = {}
        for name, value in features.items():
            if name in self._declared or name == "variant":
                kept[name] = value
            elif len(kept) >= _MAX_FEATURES or not _is_public(name):
                continue
            elif isinstance(value, tuple):
                kept[name] = tuple(t for t in value[:_MAX_TOOLS] if self._recurs(name, t, unit))
            elif isinstance(value, str):
                kept[name] = value if self._recurs(name, value, unit) else WITHHELD
            else:
                kept[name] = value if name in DERIVED else self._number(name, value, unit)
        return kept

    def _number(self, name: str, value: float, unit: str) -> float:
        if (rounded := float(f"{value:.2g}")) == value:
            return value
        is_code = isinstance(value, int) and abs(value) < 100_000
        return value if is_code and self._recurs(name, str(value), unit) else rounded

    def _recurs(self, name: str, value: str, unit: str) -> bool:
        personal = _LONG_NUMBER.fullmatch(value) and not _MONTH_OR_DAY.fullmatch(value)
        if personal or not (_LABEL.fullmatch(value) or _SHORT_WORD.fullmatch(value)):
            self._label_credit[name] -= 10
            return False
        self._label_credit[name] += 1
        units = self._units.setdefault((name, value), set())
        if len(units) < _MIN_UNITS:
            units.add(unit)
        return len(units) >= _MIN_UNITS and self._label_credit[name] > 0


@lru_cache(maxsize=4096)
def _is_public(name: str) -> bool:
    lower = name.lower()
    return bool(_NAME.fullmatch(name) and (_ABOUT_TEXT.search(lower) or not _PRIVATE.search(lower)))
