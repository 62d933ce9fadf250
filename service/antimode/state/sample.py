"""A bounded sample of recent live events, with no text, for examples and discovery."""

import math
import random
from collections import Counter, defaultdict

import msgspec

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.events.event import Event
from antimode.events.features import features
from antimode.monitor.discovery.sample import Categories, Sampled
from antimode.packing import pack, unpack
from antimode.rubric.batch import Batch

MAX_READ = 50_000
_ALL_OF_THE_FIRST = 1000
_LANES = 8


def retention(config: Config) -> float:
    return max(2 * config.drift.window, 3600)


def _width(config: Config) -> float:
    return max(config.drift.step, 300)


def _table(config: Config, bucket: float) -> str:
    # Values are stored by position, so they mean nothing under another rubric.
    return f"sample/{config.criteria.fingerprint}/{bucket:.0f}"


class Sampler:
    """Takes a bucket's first 1,000 events and then its nth with chance 1,000/n.

    That is 8,000 of a million. Variants are counted apart, so that a small canary is seen too.
    """

    def __init__(self, config: Config) -> None:
        self._width, self._retention = _width(config), retention(config)
        self._categories = Categories(config.slicer.attributes)
        self._seen: Counter[tuple[float, int]] = Counter()

    def features(self, event: Event, arrived: float) -> bytes:
        """What may be kept of the event, encoded. Empty unless it is sampled."""
        time = event.time or arrived
        lane = time // self._width, hash(event.variant) % _LANES
        oldest = arrived - self._retention
        if time < oldest:
            return b""
        if lane not in self._seen:
            live = {key: n for key, n in self._seen.items() if key[0] >= oldest // self._width}
            self._seen = Counter(live)
        self._seen[lane] = seen = self._seen[lane] + 1
        if seen * random.random() >= _ALL_OF_THE_FIRST:
            return b""
        unit = event.unit or event.pair or event.id or f"{lane}{seen}"
        return msgspec.msgpack.encode(self._categories.screen(features(event, words=False), unit))


class FileSampler:
    """For a replay, which stores nothing: a bucket's first 8,000 events, then one in eleven."""

    def __init__(self, config: Config) -> None:
        self._width = _width(config)
        self._seen: Counter[tuple[float, str]] = Counter()

    def features(self, event: Event) -> bytes:
        if event.time is not None:
            lane = event.time // self._width, event.variant
            self._seen[lane] = seen = self._seen[lane] + 1
            if seen > 8000 and seen % 11:
                return b""
        return msgspec.msgpack.encode(features(event, words=False))


def write_sample(change: Change, config: Config, key: str, batch: Batch, clock: float) -> None:
    width = _width(config)
    buckets: dict[float, list[Sampled]] = defaultdict(list)
    for row in batch.source.tolist():
        if batch.records[row].features:
            sampled = Sampled.carried_by(batch.records[row])
            buckets[sampled.time // width].append(sampled)
    for bucket, sample in buckets.items():
        change.put(_table(config, bucket), key, pack(sample))
        lifetime = (bucket + 1) * width + retention(config) - clock
        change.expire(_table(config, bucket), max(lifetime, 0))


def read_sample(store: Store, config: Config, start: float, end: float) -> list[Sampled]:
    """Sampled events that started in the span: the latest 50,000 at most."""
    width, start = _width(config), max(start, end - retention(config))
    sample: list[Sampled] = []
    for bucket in range(math.floor(end / width), math.floor(start / width) - 1, -1):
        for stored in store.read(_table(config, bucket)).values():
            sample += [
                event for event in unpack(stored, list[Sampled]) if start <= event.time < end
            ]
        if len(sample) >= MAX_READ:
            break
    return sorted(sample, key=lambda event: event.time)[-MAX_READ:]
