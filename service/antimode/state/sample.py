"""A bounded sample of recent live events, with no text, for examples and discovery."""

import math
from collections import defaultdict

from antimode.backends.store import Change, Store
from antimode.backends.table import Table
from antimode.config import Config
from antimode.monitor.discovery.sample import Sampled
from antimode.rubric.batch import Batch
from antimode.state.tables import SAMPLE

MAX_READ = 50_000


def retention(config: Config) -> float:
    return max(2 * config.drift.window, 3600)


def bucket_width(config: Config) -> float:
    return max(config.drift.step, 300)


def _table(config: Config, bucket: float) -> Table[list[Sampled]]:
    # Values are stored by position, so they mean nothing under another rubric.
    return SAMPLE.part(config.criteria.fingerprint, int(bucket))


def write_sample(change: Change, config: Config, key: str, batch: Batch, clock: float) -> None:
    width = bucket_width(config)
    buckets: dict[float, list[Sampled]] = defaultdict(list)
    for row in batch.source.tolist():
        if batch.records[row].features:
            sampled = Sampled.carried_by(batch.records[row])
            buckets[sampled.time // width].append(sampled)
    for bucket, sample in buckets.items():
        _table(config, bucket).put(change, key, sample)
        lifetime = (bucket + 1) * width + retention(config) - clock
        change.expire(_table(config, bucket).name, max(lifetime, 0))


def read_sample(store: Store, config: Config, start: float, end: float) -> list[Sampled]:
    """Sampled events that started in the span: the latest 50,000 at most."""
    width, start = bucket_width(config), max(start, end - retention(config))
    sample: list[Sampled] = []
    for bucket in range(math.floor(end / width), math.floor(start / width) - 1, -1):
        for stored in _table(config, bucket).read(store).values():
            sample += [event for event in stored if start <= event.time < end]
        if len(sample) >= MAX_READ:
            break
    return sorted(sample, key=lambda event: event.time)[-MAX_READ:]
