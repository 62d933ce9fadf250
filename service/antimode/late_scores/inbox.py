"""The inbox in which late scores wait for their events, and events for their late scores.

A late score names only an id, so it cannot be sent to its event's shard. Workers put both the
events that still lack a score and the late scores in an inbox, and one replica at a time files it.
"""

import uuid
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from antimode.backends.store import Change
from antimode.config import Config
from antimode.events.event import DEFAULT_VARIANT
from antimode.guard.plan import Plan
from antimode.late_scores.score import LateScore, lacks_score, unit_keys
from antimode.late_scores.tables import LATE_INBOX, LateEntry, UnscoredEvents
from antimode.monitor.counts import Labelled
from antimode.rubric.batch import NO_SLICE, identities
from antimode.rubric.scored import ESCALATION
from antimode.state.rubrics import criteria_of
from antimode.stats.arrays import Floats, Hashes

_INBOX_LIFETIME = 7 * 86400
# One row an event: these, then its slice ids, which criteria it lacks, and their late scores.
TIME, VARIANT, ORIGIN, UNIT_HIGH, UNIT_LOW, HAS_UNIT, SLICES = range(7)


def layout_of(config: Config) -> str:
    """Rows made under another rubric or other slices have other columns."""
    scales = [(scale.name, scale.fingerprint) for scale in config.plan.scales]
    return xxh3_64_hexdigest(msgspec.json.encode([scales, config.plan.dimensions]))


def column_names(config: Config) -> list[str]:
    """The columns of a row in the join. A row in the inbox stops before the scores."""
    late = criteria_of(config) + ["escalation"] * bool(config.plan.feedback)
    return [
        *(f"own:{column}" for column in range(SLICES)),
        *(f"slice:{name}" for name in config.plan.dimensions),
        *(f"{kind}:{name}" for kind in ("lacks", "score") for name in late),
    ]


def rearranged(rows: Floats, theirs: Sequence[str], ours: Sequence[str]) -> Floats:
    """Rows in another rubric's layout, in ours. They are in no new slice, and lack no new score."""
    blank = {"slice": NO_SLICE, "lacks": 0.0}
    result = np.tile([blank.get(name.partition(":")[0], np.nan) for name in ours], (len(rows), 1))
    for column, name in enumerate(ours):
        if name in theirs:
            result[:, column] = rows[:, theirs.index(name)]
    return result


def post_events(change: Change, config: Config, labelled: Labelled, since: float) -> None:
    """Posts the events that a late score could complete. None reached the log before `since`."""
    batch, plan = labelled.batch, config.plan
    lacks = lacks_score(batch.values, plan.scales)
    if plan.feedback:
        lacks = np.column_stack([lacks, (batch.values[:, ESCALATION] == 0) & ~batch.shadow])
    rows = np.flatnonzero(lacks.sum(axis=1) * (batch.identity > 0))
    if len(rows):
        records = [batch.records[row] for row in batch.source[rows].tolist()]
        hashes = [origin_hash(r.variant, r.assigned_by and r.assigned_by.name) for r in records]
        unit = np.divmod(batch.unit[rows], np.uint64(2**32))
        who = labelled.variant[rows], hashes, *unit, batch.has_unit[rows]
        columns = np.column_stack([batch.time[rows], *who, labelled.slices[rows], lacks[rows]])
        keys = alias_keys([r.id for r in records], unit_keys(r.unit for r in records))
        keys[batch.shadow[rows]] = 0
        events = UnscoredEvents(
            layout_of(config), batch.identity[rows], columns, keys, column_names(config)
        )
        _post(change, LateEntry(events), since)


@lru_cache(maxsize=1024)
def origin_hash(variant: str, rollout: str | None) -> int:
    """The variant's hash in the low 32 bits, and above them that of the rollout which chose it."""
    chosen_by = xxh32_intdigest(rollout.encode()) % 2**20 + 1 if rollout else 0
    return chosen_by << 32 | xxh32_intdigest(variant.encode())


def late_columns(plan: Plan) -> list[int]:
    """The values that a row can lack, in its order."""
    return [*range(len(plan.scales)), *[ESCALATION] * bool(plan.feedback)]


def alias_keys(ids: Sequence[str | None], units: Hashes | Sequence[int]) -> Hashes:
    """An id alone has the key of the default variant's event, which so needs no alias."""
    by_id = identities((DEFAULT_VARIANT, name) for name in ids)
    return np.column_stack([by_id, np.array(units, np.uint64)])


def post_scores(change: Change, scores: list[LateScore], since: float) -> None:
    if scores:
        _post(change, LateEntry(scores=scores), since)


def _post(change: Change, entry: LateEntry, since: float) -> None:
    LATE_INBOX.put(change, f"{max(since, 0):.6f}/{uuid.uuid4().hex}", entry)
    change.expire(LATE_INBOX.name, _INBOX_LIFETIME)
