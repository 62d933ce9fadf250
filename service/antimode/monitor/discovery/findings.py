"""The slice behind a low mode: searched for on half of the units, and tested on the other half."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, StringConstraints
from scipy.special import ndtr

from antimode.events.features import Feature
from antimode.events.rules import Clause, Rule, parse_rule, rule_text
from antimode.events.slices import TOPIC, TOPIC_NAME, WITHHELD_VALUE, without_values
from antimode.monitor.discovery.candidates import candidates, design_effect, is_symptom
from antimode.monitor.discovery.columns import MIN_ROWS, columns_of
from antimode.monitor.discovery.onset import Onset
from antimode.monitor.discovery.phrases import name_of, phrases_of
from antimode.monitor.distribution import Metric
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.stats.proportions import excess_z
from antimode.stats.shape import MIN_EVENTS, find_valleys
from antimode.topics.topic import Encoder, Topic

ALPHA = 0.01
MAX_EXAMPLES = 10
_MIN_ODDS_RATIO = 2.0
_WORST_SHARE = 0.2


class FoundSlice(BaseModel):
    """Every figure is from the held-out half."""

    rule: str
    n: int
    mean: float
    rest_mean: float
    low_share: float
    """The share of its events that are in the low mode."""
    rest_low_share: float
    p_value: float
    """Corrected for the number of rules tested."""
    explains: float
    """The share of the low mode that it holds, beyond the slices before it."""
    symptom: bool = False
    """It rests on the answer, so it may be a result of the failure and not its cause."""
    phrases: list[str] = []
    """For a topic: what its requests say and others don't."""
    examples: list[str] = []
    """Ids of its events in the low mode, from both halves."""
    topic: Topic | None = Field(default=None, exclude=True, repr=False)
    """For a topic that has just been found: what `save_topic` writes."""

    @property
    def values(self) -> list[tuple[str, str]]:
        """All that it quotes of the requests, each with the feature in which it was found."""
        quoted = [(condition.feature, condition.value) for condition in self._conditions]
        return quoted + [("input", phrase) for phrase in self.phrases]

    @property
    def _conditions(self) -> Rule:
        if self.rule.startswith(TOPIC):
            return ()
        try:
            return parse_rule(self.rule)
        except ValueError:
            # A declared slice's name holds its value as it was sent, which need not read as a rule.
            attribute, _, value = self.rule.partition("=")
            return (Clause(attribute, "=", value),)

    def withheld(self, declared: Collection[str]) -> Self:
        """With no value but those of declared slices, and none of the requests' words."""
        if self.rule in declared or not self.rule.startswith(TOPIC):
            rule = without_values(self._conditions, declared)
            name = self.rule if rule == self._conditions else rule_text(rule)
        else:
            name = TOPIC + WITHHELD_VALUE
        return self.model_copy(update={"rule": name, "phrases": [], "topic": None})


class Discovery(BaseModel):
    metric: str
    found: bool = False
    summary: str
    n: int
    held_out: int = 0
    threshold: float | None = None
    """The low mode is the values on the worse side of this."""
    low_share: float | None = None
    unexplained: float = 1.0
    """The share of the low mode in none of the slices."""
    unexplained_examples: list[str] = []
    slices: list[FoundSlice] = []
    configuration: str | None = None
    """The slices as a section of the configuration file, with those already declared."""

    @property
    def causes(self) -> list[FoundSlice]:
        return [found for found in self.slices if not found.symptom]

    def conclude(self, declared: Sequence[str], what: str = "the bad events") -> None:
        """Write the summary and the configuration from the slices, if there are any."""
        if not self.slices:
            return
        first, more = self.slices[0], len(self.slices) - 1
        subject = f"{first.rule}, a symptom," if first.symptom else first.rule
        self.summary = f"{subject} holds {first.explains:.0%} of {what}" + (
            f"; with {more} more, {self.unexplained:.0%} stays unexplained." if more else "."
        )
        entries = dict.fromkeys([*declared, *(found.rule for found in self.slices)])
        lines = [f"  - {json.dumps(entry, ensure_ascii=False)}" for entry in entries]
        self.configuration = "\n".join(["slices:", *lines])

    def withheld(
        self, declared: Collection[str], chosen: Callable[[FoundSlice], bool] = bool
    ) -> Self:
        """As it may leave the service. With `chosen`, only some of its slices are withheld."""
        slices = [found.withheld(declared) if chosen(found) else found for found in self.slices]
        if slices == self.slices:
            return self
        summary = slices[0].rule + self.summary.removeprefix(self.slices[0].rule)
        return self.model_copy(update={"slices": slices, "summary": summary, "configuration": None})

    @property
    def has_topics(self) -> bool:
        return any(found.rule.startswith(TOPIC) for found in self.slices)


class WithTopics(BaseModel):
    """A discovery with its topics' weights, which are too large to send with every alert."""

    discovery: Discovery
    topics: dict[Annotated[str, StringConstraints(pattern=f"^{TOPIC_NAME}$")], Topic]
    """By name, which is also that of a file."""

    @classmethod
    def of(cls, discovery: Discovery) -> Self:
        topics = {s.rule.removeprefix(TOPIC): s.topic for s in discovery.slices if s.topic}
        return cls(discovery=discovery, topics=topics)


def find_slices(
    metric: Metric,
    values: Floats,
    units: Hashes,
    rows: Sequence[Mapping[str, Feature]],
    threshold: float | None = None,
    declared: Sequence[str] = (),
    ignored: Collection[str] = (),
    *,
    ids: Sequence[str | None],
    texts: Sequence[str],
    encoder: Encoder,
    onset: Onset | None = None,
    only: tuple[str, Flags] | None = None,
) -> Discovery:
    """`values` are finite, `units` well-mixed hashes, and `rows` each event's features.

    A text is empty where the request's is not known. With an `onset`, only a slice that changed
    is named. `only` is the name and the rows of a slice to test in place of a search.
    """
    name = "the low mode"
    if threshold is None:
        threshold, name = _low(metric, values) if len(values) else (0.0, name)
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

    if "input" in {name.casefold() for name in ignored}:
        texts = [""] * len(texts)
    frozen: Sequence[tuple[Rule | Topic | str, Flags]] = [only] if only else []
    if not only:
        columns = columns_of(rows, ignored)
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
            f"Nothing logged separates {'the change' if onset else name} from the rest."
        )
        return result
    result.found, result.unexplained = True, float((low & ~explained).sum() / low.sum())
    result.conclude(declared, name)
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
