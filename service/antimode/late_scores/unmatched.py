"""For the status: the latest scores whose event has not come, and the likely reason for each."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from antimode.backends.store import Store
from antimode.events.event import DEFAULT_VARIANT
from antimode.late_scores.inbox import TIME, alias_keys
from antimode.late_scores.score import LateScore, key_of_stored
from antimode.late_scores.tables import UnmatchedScore
from antimode.rubric.batch import identities
from antimode.schema import moment
from antimode.state.counts.runs import Recent
from antimode.state.tables import LABELS

_MOST_UNMATCHED = 20


def recent_unmatched(
    store: Store,
    rows: Recent,
    aliases: Recent,
    earlier: Sequence[UnmatchedScore],
    new: Sequence[LateScore],
) -> list[UnmatchedScore]:
    """`rows` and `aliases` are the join's. A score leaves the list once its event is in them."""
    now = store.now()
    recent = {(s.variant, s.id): s.time for s in earlier}
    recent |= {(s.variant or DEFAULT_VARIANT, s.subject): moment(now) for s in new}
    if not recent:
        return []
    variants = [*LABELS.read(store).variants(now - 86400).values()][-_MOST_UNMATCHED:]
    listed = [*recent][-_MOST_UNMATCHED:]
    tried = [(variant, name) for own, name in listed for variant in (own, *variants)]
    have_come = ~np.isnan(rows.get(identities(tried), now)[:, TIME])
    names = [name for _, name in listed]
    keys = alias_keys(names, [*map(key_of_stored, names)])
    aliased = ~np.isnan(aliases.get(keys.ravel(), now)[:, 0]).reshape(-1, 2).all(axis=1)
    have_come = have_come.reshape(len(listed), -1)
    have_come[:, 0] |= np.logical_and(aliased, [own == DEFAULT_VARIANT for own, _ in listed])
    return [
        UnmatchedScore(
            id=name,
            variant=own,
            time=recent[own, name],
            likely_cause=_likely_cause(own, variants, [*compress(variants, found[1:])]),
        )
        for (own, name), found in zip(listed, have_come, strict=True)
        if not found[0]
    ]


def _likely_cause(variant: str, seen: list[str], with_that_id: list[str]) -> str:
    if with_that_id:
        return f"its `variant` is {variant}, and the event with this id has {with_that_id[0]}"
    if variant not in (*seen, DEFAULT_VARIANT):
        return f"no recent event has the variant {variant}; give the event's own as `variant`"
    return (
        "no event that lacks a score has this id: it is spelled differently, came with its own "
        "scores, is older than limits.late_window, or has yet to come"
    )
