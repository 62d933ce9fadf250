"""The user's `redact` function in a worker, and the attributes that it lets through."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence

from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.events.event import Event
from antimode.events.features import DERIVED, Feature, features
from antimode.isolation.function import Failure, UserFunction
from antimode.monitor.discovery.columns import WITHHELD
from antimode.monitor.discovery.sample import Categories

logger = logging.getLogger(__name__)

_REDACTING_SECONDS = 3.0
_PAUSE_SECONDS = 60.0
"""After the function has fallen behind, it is not asked about new labels for this long."""
_LABELS_REMEMBERED = 50_000


class Redactor:
    """A slow function costs examples, and must not hold up the verdicts."""

    def __init__(self, function: UserFunction) -> None:
        self._function, self._warned = function, set[str]()
        self.interrupt = function.interrupt

    def redacted(self, texts: Collection[str]) -> dict[str, str | None]:
        """None where the function failed. A text that there was no time for is left out."""
        try:
            results = self._function.map(list(texts), _REDACTING_SECONDS)
        except UnavailableError as error:
            self._warn(f"could not run: {error}")
            return {}
        for result in results:
            if not isinstance(result, str):
                # A failure's detail may quote the text.
                self._warn(result.reason if isinstance(result, Failure) else "returned no text")
        if len(results) < len(texts):
            self._warn("fell behind")
        both = zip(texts, results, strict=False)
        return {text: result if isinstance(result, str) else None for text, result in both}

    def _warn(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            logger.warning("examples.redact %s, so some examples are not kept", reason)


class Screen:
    """Keeps an attribute only if it is a category, and redaction leaves it as it is."""

    def __init__(self, config: Config, redactor: Redactor | None = None) -> None:
        self._categories, self._redactor = Categories(config.slicer.attributes), redactor
        self._declared = {"variant", *config.slices}
        self._is_harmless: dict[str, bool] = dict.fromkeys(DERIVED, True)
        self._paused_until = 0.0

    def features(self, events: Sequence[tuple[Event, str]]) -> list[dict[str, Feature]]:
        """Each event comes with a name that stands in for its unit, if it has none."""
        kept = [self._categories.screen(features(e), e.unit or e.pair or n) for e, n in events]
        if not self._redactor:
            return kept
        if len(self._is_harmless) > _LABELS_REMEMBERED:
            self._is_harmless = dict.fromkeys(DERIVED, True)
        new = {text for each in kept for text in self._labels(each)} - self._is_harmless.keys()
        if new and time.monotonic() >= self._paused_until:
            redacted = self._redactor.redacted(new)
            self._is_harmless |= {text: text == result for text, result in redacted.items()}
            if len(redacted) < len(new):
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
        return [dict(self._harmless(each)) for each in kept]

    def _labels(self, kept: dict[str, Feature]) -> Iterator[str]:
        for name, value in kept.items():
            if name not in self._declared:
                yield name
                values = value if isinstance(value, tuple) else (value,)
                yield from (text for text in values if isinstance(text, str))

    def _harmless(self, kept: dict[str, Feature]) -> Iterator[tuple[str, Feature]]:
        is_harmless = self._is_harmless.get
        for name, value in kept.items():
            if name in self._declared:
                yield name, value
            elif not is_harmless(name):
                continue
            elif isinstance(value, tuple):
                yield name, tuple(filter(is_harmless, value))
            else:
                yield name, WITHHELD if isinstance(value, str) and not is_harmless(value) else value
