"""Single events, what of them is safe to keep, and the slice behind their low mode."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import compress
from typing import Self

import msgspec
import numpy as np
from scipy.special import ndtr
from xxhash import xxh3_64_intdigest

from antimode.errors import InputError
from antimode.events.features import DERIVED, Feature
from antimode.events.rules import Rule, rule_text
from antimode.events.slices import TOPIC
from antimode.monitor.discovery.candidates import candidates, design_effect, is_symptom
from antimode.monitor.discovery.columns import MIN_ROWS, WITHHELD, columns_of
from antimode.monitor.discovery.findings import MAX_EXAMPLES, Discovery, FoundSlice
from antimode.monitor.discovery.onset import Onset
from antimode.monitor.discovery.phrases import name_of, phrases_of
from antimode.monitor.distribution import Metric
from antimode.rubric.scored import Scored
from antimode.schema import suggest
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.stats.proportions import excess_z
from antimode.stats.shape import MIN_EVENTS, find_valleys
from antimode.topics.topic import NGRAMS, Encoder, Topic

ALPHA = 0.01
_MIN_ODDS_RATIO = 2.0
_WORST_SHARE = 0.2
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


def column_of(name: str, metrics: Sequence[Metric]) -> int:
    names = [metric.name for metric in metrics]
    if name not in names:
        raise InputError(f"unknown metric '{name}'; {suggest(name, names)}")
    return names.index(name)


def chosen_metric(name: str | None, metrics: Sequence[Metric]) -> str:
    criteria = [metric.name for metric in metrics if metric.kind == "score"]
    if name is None and len(criteria) > 1:
        raise InputError(f"say which metric to explain: {', '.join(criteria)}")
    return metrics[column_of(name or criteria[0], metrics)].name


def check_ignored(ignored: Collection[str], sample: Sequence[Sampled]) -> None:
    """A misspelt name would leave the feature in without a word."""
    if ignored and sample:
        known = {name.casefold() for event in sample for name in event.features} | set(DERIVED)
        for name in ignored:
            if name.casefold() not in known:
                raise InputError(f"no feature '{name}' to ignore; {suggest(name, sorted(known))}")


def discover_in(
    sample: Sequence[Sampled],
    metrics: Sequence[Metric],
    name: str,
    declared: Sequence[str],
    threshold: float | None = None,
    ignored: Collection[str] = (),
    encoder: Encoder = NGRAMS,
    onset: Onset | None = None,
    only: tuple[str, Flags] | None = None,
) -> Discovery:
    """Search half of the units, and test on the other half.

    With an `onset`, only a slice that changed is named. `only` is the name and the rows of a slice
    to test in place of a search.
    """
    metric = metrics[column := column_of(name, metrics)]
    sample = [event for event in sample if math.isfinite(event.values[column])]
    values, ids = np.array([e.values[column] for e in sample]), [e.id for e in sample]
    hashes = [event.unit or xxh3_64_intdigest(b"%d" % row) for row, event in enumerate(sample)]
    units, what = np.array(hashes, dtype=np.uint64), "the low mode"
    if threshold is None:
        threshold, what = _low(metric, values) if len(values) else (0.0, what)
    low = values > threshold if metric.lower_is_better else values < threshold
    onset = onset and onset.checked(low)
    recent = ~onset.earlier if onset else np.ones(len(values), dtype=bool)
    result = Discovery(metric=metric.name, n=int(recent.sum()), summary="Too few events to search.")
    searched = units >> np.uint64(17) & np.uint64(1) == 0
    held_out = recent & ~searched
    if min((searched & recent).sum(), held_out.sum()) < MIN_EVENTS:
        return result
    result.held_out, result.threshold = int(held_out.sum()), threshold
    result.low_share = float(low[recent].mean())
    if min(low[recent].sum(), (~low[recent]).sum()) < MIN_ROWS:
        result.summary = f"There is nothing to explain: {metric.name} has no low mode."
        return result

    # An attribute named like a criterion is an outcome, and so is never a feature.
    ignored = [name, *(other.name for other in metrics if other.kind == "score"), *ignored]
    is_read = "input" not in map(str.casefold, ignored)
    texts = [event.text if is_read and isinstance(event, Quoted) else "" for event in sample]
    frozen: Sequence[tuple[Rule | Topic | str, Flags]] = [only] if only else []
    if not only:
        columns = columns_of([event.features for event in sample], ignored)
        frozen = candidates(columns, texts, low, units, searched, ~recent, encoder)
    tested = ~held_out
    effect = design_effect(low[held_out] - low[held_out].mean(), units[held_out])
    explained = np.zeros(len(low), dtype=bool)
    for candidate, inside in frozen:
        p_value = min(_p_value(inside[~tested], low[~tested], units[~tested]) * len(frozen), 1.0)
        tested |= inside
        if p_value > ALPHA or (onset and not onset.admits(inside, low, held_out, effect)):
            continue
        if onset and metric.kind == "amount" and not onset.spares_the_rest(inside, values):
            continue
        own, rest = inside & held_out, ~inside & held_out
        found = FoundSlice(
            rule=candidate if isinstance(candidate, str) else "",
            n=int(own.sum()),
            mean=float(values[own].mean()),
            rest_mean=float(values[rest].mean()),
            low_share=float(low[own].mean()),
            rest_low_share=float(low[rest].mean()),
            p_value=p_value,
            explains=float((low & own & ~explained).sum() / (low & held_out).sum()),
            examples=_latest(ids, inside & low & recent & ~explained),
        )
        if isinstance(candidate, Topic):
            others = [text for text in compress(texts, ~inside) if text]
            found.phrases = phrases_of(
                list(compress(texts, inside)), units[inside].tolist(), others
            )
            taken = [earlier.rule.removeprefix(TOPIC) for earlier in result.slices]
            found.rule = TOPIC + name_of(found.phrases, taken)
            found.topic = candidate.model_copy(update={"phrases": found.phrases})
        elif not isinstance(candidate, str):
            found.rule, found.symptom = rule_text(candidate), any(map(is_symptom, candidate))
        result.slices.append(found)
        explained |= inside
    result.unexplained_examples = _latest(ids, low & recent & ~explained)
    low = low & held_out
    if not result.slices:
        result.summary = (
            f"Nothing logged separates {'the change' if onset else what} from the rest."
        )
        return result
    result.found, result.unexplained = True, float((low & ~explained).sum() / low.sum())
    result.conclude(declared, what)
    return result


def _latest(ids: Sequence[str | None], rows: Flags) -> list[str]:
    named = filter(None, (ids[row] for row in np.flatnonzero(rows)[::-1]))
    return list(dict.fromkeys(named))[:MAX_EXAMPLES]


def _low(metric: Metric, values: Floats) -> tuple[float, str]:
    """Where the low mode ends, and what to call it. Without one, the worst fifth stands in."""
    grid = metric.grid.values()
    counts = np.bincount(metric.grid.cells(values), minlength=len(grid)).astype(float)
    if not counts[1:-1].any():
        return float(grid[0] + grid[-1]) / 2, "the failures"
    if len(valleys := find_valleys(counts)):
        last = valleys[-1 if metric.lower_is_better else 0]
        return float(grid[last : last + 2].mean()), "the low mode"
    # Ties may put the fifth's edge on the very worst value. Then take all that share it.
    badness = values if metric.lower_is_better else -values
    edge = np.quantile(badness, 1 - _WORST_SHARE, method="lower")
    if edge == badness.max() and (badness < edge).any():
        edge = badness[badness < edge].max()
    return float(edge if metric.lower_is_better else -edge), "the worst values"


def _p_value(inside: Flags, low: Flags, units: Hashes) -> float:
    """A one-sided test on counts reduced for clustering; 1 for a difference too small to use."""
    table = np.bincount(2 * inside + low, minlength=4)
    if table[3] * table[0] <= _MIN_ODDS_RATIO * table[2] * table[1]:
        return 1.0
    effect = design_effect((inside - inside.mean()) * (low - low.mean()), units)
    rest_fine, rest_low, fine, bad = table / effect
    return float(ndtr(-excess_z(bad, bad + fine, rest_low, rest_low + rest_fine)))
