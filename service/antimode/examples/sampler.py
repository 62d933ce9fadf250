"""Which events are kept, without their text, for examples and discovery."""

from collections import Counter

import msgspec
from xxhash import xxh32_intdigest

from antimode.config import Config
from antimode.events.event import Event
from antimode.events.features import features
from antimode.examples.sample import bucket_width, retention
from antimode.monitor.discovery.sample import Categories
from antimode.rubric.late import LateScore

_ALL_OF_THE_FIRST = 1000
_LANES = 8


class Sampler:
    """Takes a bucket's first 1,000 events and then its nth with chance 1,000/n.

    That is 8,000 of a million. Variants are counted apart, so that a small canary is seen too,
    and so are the events put to a judge.
    """

    def __init__(self, config: Config) -> None:
        self._width, self._retention = bucket_width(config), retention(config)
        self._categories = Categories(config.slicer.attributes)
        self._seen: Counter[tuple[float, int]] = Counter()

    def features(self, event: Event, arrived: float, judged: bool = False) -> bytes:
        """What may be kept of the event, encoded. Empty unless it is sampled."""
        time = event.time or arrived
        lane = judged * _LANES + xxh32_intdigest(event.variant.encode()) % _LANES
        if not self._draws(event.id, time, lane, arrived, _ALL_OF_THE_FIRST):
            return b""
        unit = event.unit or event.pair or event.id or str(self._seen.total())
        return msgspec.msgpack.encode(self._categories.screen(features(event), unit))

    def wants(self, score: LateScore, arrived: float) -> bool:
        """By the hash that drew its event, with room for the events of every lane."""
        return self._draws(score.subject, arrived, -1, arrived, _LANES * _ALL_OF_THE_FIRST)

    def _draws(self, name: str | None, time: float, lane: int, arrived: float, first: int) -> bool:
        key, oldest = (time // self._width, lane), arrived - self._retention
        if time < oldest:
            return False
        if key not in self._seen:
            live = {key: n for key, n in self._seen.items() if key[0] >= oldest // self._width}
            self._seen = Counter(live)
        self._seen[key] = seen = self._seen[key] + 1
        return seen * xxh32_intdigest((name or f"{key}{seen}").encode()) < first << 32
