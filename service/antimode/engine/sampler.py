"""Which events are kept, without their text, for examples and discovery."""

from collections import Counter

import msgspec
from xxhash import xxh32_intdigest

from antimode.config import Config
from antimode.events.event import Event
from antimode.events.features import features
from antimode.monitor.discovery.sample import Categories
from antimode.state.sample import bucket_width, retention

_ALL_OF_THE_FIRST = 1000
_LANES = 8


class Sampler:
    """Takes a bucket's first 1,000 events and then its nth with chance 1,000/n.

    That is 8,000 of a million. Variants are counted apart, so that a small canary is seen too.
    """

    def __init__(self, config: Config) -> None:
        self._width, self._retention = bucket_width(config), retention(config)
        self._categories = Categories(config.slicer.attributes)
        self._seen: Counter[tuple[float, int]] = Counter()

    def features(self, event: Event, arrived: float) -> bytes:
        """What may be kept of the event, encoded. Empty unless it is sampled."""
        time = event.time or arrived
        lane = time // self._width, xxh32_intdigest(event.variant.encode()) % _LANES
        oldest = arrived - self._retention
        if time < oldest:
            return b""
        if lane not in self._seen:
            live = {key: n for key, n in self._seen.items() if key[0] >= oldest // self._width}
            self._seen = Counter(live)
        self._seen[lane] = seen = self._seen[lane] + 1
        if seen * xxh32_intdigest(f"{lane}{seen}".encode()) >= _ALL_OF_THE_FIRST << 32:
            return b""
        unit = event.unit or event.pair or event.id or f"{lane}{seen}"
        return msgspec.msgpack.encode(self._categories.screen(features(event, words=False), unit))
