"""Finds the slice behind a sample's low mode, and confirms it on held-out units."""

import math
from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np
from scipy.special import ndtr
from xxhash import xxh3_64_intdigest

from antimode.errors import InputError
from antimode.events.features import DERIVED
from antimode.events.rules import Rule, rule_text
from antimode.events.slices import TOPIC
from antimode.monitor.discovery.candidates import candidates, design_effect, is_symptom
from antimode.monitor.discovery.columns import MIN_ROWS, columns_of
from antimode.monitor.discovery.findings import MAX_EXAMPLES, Discovery, FoundSlice
from antimode.monitor.discovery.onset import Onset
from antimode.monitor.discovery.phrases import name_of, phrases_of
from antimode.monitor.discovery.sample import Quoted, Sampled
from antimode.monitor.distribution import Metric
from antimode.schema import suggest
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.stats.proportions import excess_z
from antimode.stats.shape import MIN_EVENTS, find_valleys
from antimode.topics.topic import NGRAMS, Encoder, Topic

ALPHA = 0.01
_MIN_ODDS_RATIO = 2.0
_WORST_SHARE = 0.2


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
