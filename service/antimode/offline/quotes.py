"""With `examples` on, the service's discovery reads the requests' text. So does a replay's."""

from collections.abc import Sequence
from itertools import count

import msgspec

from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.event import Event
from antimode.examples.sample import read_sample
from antimode.examples.sampler import Sampler
from antimode.examples.screen import Screen
from antimode.isolation.function import UserFunction
from antimode.monitor.discovery.sample import Quoted, Sampled
from antimode.rubric.scored import Scored
from antimode.topics.ngrams import excerpt

_TEXT = "\0input"
"""The text travels among a sampled event's features, under a name that no feature can have."""
_MAX_CHARS, _MAX_QUOTED = 20_000, 10_000


class QuotingSampler:
    def __init__(self, config: Config) -> None:
        self._sampler, self._quotes = Sampler(config, Screen(config)), config.examples is not None
        self._untimed = count()

    def add_features(self, events: Sequence[Event], records: Sequence[Scored]) -> None:
        """Gives the record of each sampled event what may be kept of it."""
        arrivals = [event.time or next(self._untimed) for event in events]
        for row, kept in self._sampler.features(events, arrivals):
            text = events[row].input
            if self._quotes and text and len(text) <= _MAX_CHARS:
                text = text.encode(errors="replace").decode()
                kept = msgspec.msgpack.encode(msgspec.msgpack.decode(kept) | {_TEXT: text})
            records[row].features = kept


def read_quoted(store: Store, config: Config, start: float, end: float) -> list[Sampled]:
    """The text is redacted as it is read, since a topic's name is made from it."""
    sample = read_sample(store, config, start, end)
    if not config.examples:
        return sample
    quoted = [Quoted(**msgspec.structs.asdict(event)) for event in sample[-_MAX_QUOTED:]]
    texts = [str(event.features.pop(_TEXT, "")) for event in quoted]
    path = config.examples.redact
    redacted = UserFunction(path, config.base_dir).map(texts) if path else texts
    for event, text in zip(quoted, redacted, strict=True):
        event.text = excerpt(text) if isinstance(text, str) else ""
    return [*quoted]
