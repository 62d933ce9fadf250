"""What the searched half suggests, causes before symptoms. Nothing here is evidence yet."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from antimode.events.rules import Clause, Rule
from antimode.monitor.discovery.columns import Column
from antimode.monitor.discovery.search import RuleSearch, packed
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.topics.topic import Encoder, Topic, members

_OF_THE_ANSWER = re.compile(
    r"^tools$|(^|[._ -])(output|answer|response|reply|completion|finish|stop[._ -]reason|refus)",
    re.IGNORECASE,
)


def is_symptom(condition: Clause) -> bool:
    return bool(_OF_THE_ANSWER.search(condition.feature))


def design_effect(residuals: Floats, units: Hashes) -> float:
    totals = np.bincount(np.unique(units, return_inverse=True)[1], residuals)
    return max(float(totals @ totals) / max(float(residuals @ residuals), 1e-12), 1.0)


def candidates(
    columns: Mapping[str, Column],
    texts: Sequence[str],
    low: Flags,
    units: Hashes,
    searched: Flags,
    earlier: Flags,
    encoder: Encoder,
) -> list[tuple[Rule | Topic, Flags]]:
    """Rules on the request, then topics where the text tells more, then rules on the answer.

    Each comes with its rows. `earlier` rows are from before a change that is to be explained.
    """
    recent = searched & ~earlier
    conditions = [c for column in columns.values() for c in column.conditions(recent, low)]
    half = np.flatnonzero(searched)
    bits = [packed(columns[c.feature].rows(c).take(half)) for c in conditions]
    # Conditions on a whole unit are the ones that clustering flatters most.
    effect = design_effect(low[recent] - low[recent].mean(), units[recent])
    search = RuleSearch(conditions, bits, low[searched], earlier[searched], effect)
    own = [
        "" if old else text for text, old in compress(zip(texts, earlier, strict=True), searched)
    ]
    causes = [not is_symptom(condition) for condition in conditions]
    found: list[Rule | Topic] = []
    if any(own):
        from antimode.monitor.discovery.topics import TextModel

        model = TextModel(own, low[searched], units[searched], encoder)
        found += search.rules(causes, rival=model.inside)
        if found and search.is_worthwhile(model.inside):
            left = search.left()
            own = [text if wanted else "" for text, wanted in zip(own, left, strict=True)]
            model = TextModel(own, low[searched], units[searched], encoder)
        if search.is_worthwhile(model.inside):
            found += model.topics()
            search.remove(model.inside)
            # Single words would only pick at the topic's edges.
            causes = [not is_symptom(c) and c.feature != "input" for c in conditions]
    found += search.rules(causes)
    found += search.rules([ok or is_symptom(c) for ok, c in zip(causes, conditions, strict=True)])
    topics = [candidate for candidate in found if isinstance(candidate, Topic)]
    in_topics = iter(members(topics, texts, encoder) if topics else ())
    return [
        (candidate, next(in_topics))
        if isinstance(candidate, Topic)
        else (candidate, np.logical_and.reduce([columns[c.feature].rows(c) for c in candidate]))
        for candidate in found
    ]
