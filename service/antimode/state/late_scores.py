"""The inbox in which late scores wait for their events, and events for their late scores.

A late score names only an id, so it cannot be sent to its event's shard. Workers put both the
events that still lack a score and the late scores in an inbox, and one replica at a time files it.
"""

import math
import uuid

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.monitor.counts import Labelled
from antimode.rubric.late import LateScore
from antimode.state.tables import LATE_INBOX, LateEntry, UnscoredEvents

_INBOX_LIFETIME = 7 * 86400
# One row an event: these, then its slice ids, which criteria it lacks, and their late scores.
TIME, VARIANT, VARIANT_HASH, UNIT_HIGH, UNIT_LOW, HAS_UNIT, SLICES = range(7)


def layout_of(config: Config) -> str:
    """Rows made under another rubric or other slices have other columns, and are never read."""
    scales = [(scale.name, scale.fingerprint) for scale in config.plan.scales]
    return xxh3_64_hexdigest(msgspec.json.encode([scales, config.plan.dimensions]))


def post_events(change: Change, config: Config, labelled: Labelled, since: float) -> None:
    """Those of a batch that a late score could complete. None reached the log before `since`."""
    batch, scales = labelled.batch, config.plan.scales
    lacks = np.isnan(batch.values[:, : len(scales)]) & [s.takes_late_scores for s in scales]
    rows = np.flatnonzero(lacks.sum(axis=1) * (batch.identity > 0))
    if len(rows):
        hashes = np.array([xxh32_intdigest(name.encode()) for name in batch.variant_names])
        unit = np.divmod(batch.unit[rows], np.uint64(2**32))
        who = labelled.variant[rows], hashes[batch.variant[rows]], *unit, batch.has_unit[rows]
        columns = np.column_stack([batch.time[rows], *who, labelled.slices[rows], lacks[rows]])
        _post(
            change,
            LateEntry(UnscoredEvents(layout_of(config), batch.identity[rows], columns)),
            since,
        )


def post_scores(change: Change, scores: list[LateScore], since: float) -> None:
    if scores:
        _post(change, LateEntry(scores=scores), since)


def _post(change: Change, entry: LateEntry, since: float) -> None:
    LATE_INBOX.put(change, f"{max(since, 0):.6f}/{uuid.uuid4().hex}", entry)
    change.expire(LATE_INBOX.name, _INBOX_LIFETIME)


def filed_through(store: Store) -> float:
    """Late scores that reached the log before this time have been passed on to the guard."""
    return min(map(since_of, store.keys(LATE_INBOX.name)), default=math.inf)


def since_of(key: str) -> float:
    return float(key.partition("/")[0])
