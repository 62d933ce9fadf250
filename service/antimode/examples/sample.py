"""A bounded sample of recent events, with no text, and the scores that come for them later."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from antimode.backends.store import Change, Store
from antimode.backends.table import StoredValue, Table
from antimode.config import Config
from antimode.examples.store import ExampleIndex, quoted_sample
from antimode.late_scores.score import LateScore, claim, is_about, lacks_score
from antimode.monitor.discovery.sample import Sampled
from antimode.rubric.batch import Batch
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import rearranged
from antimode.state.rubrics import criteria_of, other_rubrics

SAMPLE = Table("sample", list[Sampled])
SAMPLE_SCORES = Table("sample/scores", list[LateScore])
_SPANS = StoredValue(Table("service", list[tuple[float, float]], "json"), "sample spans")
"""The buckets' width and the retention, under each recent configuration."""
_SPANS_REMEMBERED = 8
MAX_READ = 50_000
_ENOUGH_EXAMPLES = 2000


def retention(config: Config) -> float:
    wait = max(scale.wait for scale in config.criteria.scales)
    return max(2 * config.drift.window, 3600) + wait


def bucket_width(config: Config) -> float:
    return max(config.drift.step, 300)


def _table(config: Config, bucket: float) -> Table[list[Sampled]]:
    # Values are stored by position, so each rubric has tables of its own.
    return SAMPLE.part(config.criteria.fingerprint, int(bucket))


def sample_tables(store: Store, config: Config) -> list[Table[list[Sampled]]]:
    """All that may hold anything, under any rubric."""
    rubrics = config.criteria.fingerprint, *other_rubrics(store, config)
    return [SAMPLE.part(name, bucket) for bucket in _buckets(store, config) for name in rubrics]


def score_tables(store: Store, config: Config) -> list[Table[list[LateScore]]]:
    """Oldest first, for each width of bucket."""
    return [SAMPLE_SCORES.part(bucket) for bucket in _buckets(store, config)]


def note_span(store: Store, config: Config) -> None:
    """So that an erasure still finds these tables once `drift` has been changed."""

    def note(spans: list[tuple[float, float]], _: Change) -> None:
        ours = bucket_width(config), retention(config)
        spans[:] = [*(span for span in spans if span != ours), ours][-_SPANS_REMEMBERED:]

    _SPANS.update(store, note)


def _buckets(store: Store, config: Config) -> list[int]:
    """With one to spare at each end, since the clocks of the log and the replicas may differ."""
    now, found = store.now(), set[int]()
    for width, kept in (*_SPANS.read(store), (bucket_width(config), retention(config))):
        found.update(range(int((now - kept) // width) - 1, int(now // width) + 2))
    return sorted(found)


def write_sample(change: Change, config: Config, key: str, batch: Batch, clock: float) -> None:
    width = bucket_width(config)
    buckets: dict[float, list[Sampled]] = defaultdict(list)
    drawn = batch.take(batch.sampled)
    columns = drawn.source.tolist(), drawn.time.tolist(), drawn.shadow.tolist()
    for index, time, shadow in zip(*columns, strict=True):
        sampled = Sampled.carried_by(batch.records[index])
        sampled.time, sampled.shadow = time, shadow
        buckets[time // width].append(sampled)
    for bucket, sample in buckets.items():
        _table(config, bucket).put(change, key, sample)
        lifetime = (bucket + 1) * width + retention(config) - clock
        change.expire(_table(config, bucket).name, max(lifetime, 0))


def write_scores(
    change: Change, config: Config, key: str, scores: Sequence[LateScore], clock: float
) -> None:
    """They are filed by their arrival, since their events' times are not known here."""
    if scores:
        table = SAMPLE_SCORES.part(int(clock // bucket_width(config)))
        table.put(change, f"{clock:.3f}/{key}", list(scores))
        change.expire(table.name, retention(config))


def read_sample(store: Store, config: Config, start: float, end: float) -> list[Sampled]:
    """Events that started in the span, oldest first: kept examples if there are enough of them."""
    quoted = []
    if config.examples:
        quoted = quoted_sample(ExampleIndex(store, config, store.now()), config, start, end)
    if len(quoted) >= _ENOUGH_EXAMPLES:
        return quoted
    sample = _without_text(store, config, start, end)
    if len(quoted) > len(sample) / 2:
        return quoted
    if sample and any(scale.takes_late_scores for scale in config.criteria.scales):
        _add_late_scores(store, config, sample)
    return sample


def _add_late_scores(store: Store, config: Config, sample: list[Sampled]) -> None:
    scales = config.criteria.scales
    columns = {scale.name: column for column, scale in enumerate(scales)}
    votes = {scale.name for scale in scales if scale.is_feedback}
    named: dict[str, list[tuple[Sampled, list[str]]]] = defaultdict(list)
    lacks = lacks_score(np.array([event.values for event in sample], float), scales)
    for event, own in zip(sample, lacks.tolist(), strict=True):
        if event.id and any(own):
            named[event.id].append((event, [*compress(columns, own)]))
    for table in score_tables(store, config):
        for _, scores in sorted(table.read(store).items()):
            for late in scores:
                for event, lacking in named.get(late.id or "", ()):
                    if is_about(late.variant, event.variant, event.shadow):
                        for name in claim(lacking, late.scores, votes):
                            event.values[columns[name]] = late.scores[name]


def _without_text(store: Store, config: Config, start: float, end: float) -> list[Sampled]:
    """The latest 50,000 at most."""
    width, start = bucket_width(config), max(start, end - retention(config))
    sample: list[Sampled] = []
    ours, others = criteria_of(config), other_rubrics(store, config)
    for bucket in range(math.floor(end / width), math.floor(start / width) - 1, -1):
        for stored in _table(config, bucket).read(store).values():
            sample += [event for event in stored if start <= event.time < end]
        for fingerprint, theirs in others.items():
            for stored in SAMPLE.part(fingerprint, bucket).read(store).values():
                for event in stored:
                    event.values = rearranged(event.values, theirs, ours, SKIPPED)
                sample += [event for event in stored if start <= event.time < end]
        if len(sample) >= MAX_READ:
            break
    return sorted(sample, key=lambda event: event.time)[-MAX_READ:]
