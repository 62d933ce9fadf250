"""Which events are kept with their text: a fair draw of all, and a draw of those that fail."""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from xxhash import xxh32_intdigest

from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.events.event import Event
from antimode.events.features import features
from antimode.examples.example import Example, Remark, fails_any
from antimode.examples.redaction import Redact, add_text, add_words, texts_of
from antimode.examples.retention import Entry, tag
from antimode.examples.store import Kept
from antimode.isolation.function import Failure, UserFunction
from antimode.monitor.discovery.sample import Categories
from antimode.monitor.examples_config import ExamplesConfig
from antimode.rubric.late import LateScore
from antimode.rubric.scored import Scored
from antimode.schema import moment

logger = logging.getLogger(__name__)

_A_WINDOW = {"any": 5000, "failing": 2500, "remarks": 20_000}
_STRATA = 8
_UNENCODABLE = ValueError, OverflowError, RecursionError
_REDACTING_SECONDS = 3.0
_OPEN_PAIRS, _OPEN_PAIR_CHARS = 2000, 20_000

_Answer = tuple[Event, Scored, str, float]
_Chosen = tuple[Entry, Example | Remark, Callable[[Redact], None]]
"""A record without its text, and what fills that in."""


class Collector:
    """All events of a kind while a window has few of them, and beyond that a share, by hash."""

    def __init__(self, config: Config, settings: ExamplesConfig) -> None:
        self._config, self._scales = config, config.criteria.scales
        self._keep = settings.keep
        self._redact = UserFunction(settings.redact, config.base_dir) if settings.redact else None
        self._chosen: list[_Chosen] = []
        self._span = max(config.drift.window, 60)
        self._categories = Categories(config.slicer.attributes)
        self._loads: dict[tuple[str, int], tuple[float, float]] = {}
        self._pairs: OrderedDict[str, _Answer | None] = OrderedDict()
        """The first answer of a pair, in case the second is kept. None once either has been."""
        self._warned: set[str] = set()

    def add(self, event: Event, scored: Scored, name: str, arrived: float, judged: bool) -> None:
        """`name` is its id, or stands in for one. Those put to a judge are drawn apart."""
        time, pair = event.time or arrived, scored.shown_pair
        stratum = judged * _STRATA + (
            0 if pair else xxh32_intdigest(event.variant.encode()) % _STRATA
        )
        drawn = self._draws("any", stratum, pair or name, time)
        failing = fails_any(self._scales, self._scores(scored))
        wanted = (failing and self._draws("failing", stratum, pair or name, time)) or drawn
        answer = event, scored, name, arrived
        if pair:
            mate = self._pairs.get(pair)
            wanted |= pair in self._pairs and mate is None
            if wanted and mate:
                self._choose(*mate, drawn=False)
            texts = (event.input, event.output, *(event.context or ()))
            if wanted or sum(len(text or "") for text in texts) <= _OPEN_PAIR_CHARS:
                self._pairs[pair] = None if wanted else answer
            if len(self._pairs) > _OPEN_PAIRS:
                self._pairs.popitem(last=False)
        if wanted:
            self._choose(*answer, drawn=drawn)

    def add_score(self, score: LateScore, arrived: float) -> None:
        if self._draws("remarks", 0, score.subject, arrived):
            votes = [scale.name for scale in self._scales if scale.is_feedback]
            remark = Remark(variant=score.variant, scores=score.scores, votes=votes)
            told = sorted((name, name in votes and value) for name, value in score.scores.items())
            what = tag(f"{score.variant}{told}{bool(score.comment)}")
            times, failing = (
                (arrived, arrived + self._keep, arrived),
                fails_any(self._scales, score.scores),
            )
            entry = Entry(*times, tag(score.subject), what, "", "", False, failing)
            self._chosen.append((entry, remark, partial(add_words, remark, score)))

    def take(self) -> list[Kept]:
        """What was chosen since the last call, redacted. Where that fails, nothing is kept."""
        chosen, self._chosen = self._chosen, []
        redact: Redact = self._redacted(chosen).__getitem__ if self._redact else str
        kept = []
        for entry, record, fill in chosen:
            with suppress(KeyError, *_UNENCODABLE):
                fill(redact)
                kept.append(Kept.of(entry, record))
        return kept

    def interrupt(self) -> None:
        if self._redact:
            self._redact.interrupt()

    def _redacted(self, chosen: list[_Chosen]) -> dict[str, str]:
        """A slow function costs examples, and must not hold up the verdicts."""
        assert self._redact
        texts: dict[str, None] = {}
        for *_, fill in chosen:
            with suppress(*_UNENCODABLE):
                texts |= dict.fromkeys(texts_of(fill))
        try:
            results = self._redact.map(list(texts), _REDACTING_SECONDS)
        except UnavailableError as error:
            results = [Failure(f"could not run: {error}")]
        # A failure's detail may quote the text.
        reasons = {
            r.reason if isinstance(r, Failure) else "returned no text"
            for r in results
            if not isinstance(r, str)
        }
        if len(results) < len(texts):
            reasons.add("fell behind")
        for reason in reasons - self._warned:
            logger.warning("examples.redact %s, so some examples are not kept", reason)
        self._warned |= reasons
        return {text: r for text, r in zip(texts, results, strict=False) if isinstance(r, str)}

    def _draws(self, kind: str, stratum: int, name: str, time: float) -> bool:
        load, latest = self._loads.get((kind, stratum), (0.0, time))
        load = load * math.exp(min(latest - time, 0) / self._span) + 1
        self._loads[kind, stratum] = load, max(latest, time)
        return load * xxh32_intdigest(name.encode()) < _A_WINDOW[kind] << 32

    def _scores(self, scored: Scored) -> dict[str, float | None]:
        return {
            metric.name: None if math.isnan(value) else value
            for metric, value in zip(self._config.metrics, scored.values, strict=True)
            if not math.isinf(value)
        }

    def _choose(self, event: Event, scored: Scored, name: str, arrived: float, drawn: bool) -> None:
        time, scores = event.time or arrived, self._scores(scored)
        unit = event.unit or event.pair or name
        example = Example(
            id=name,
            time=moment(time),
            variant=event.variant,
            pair=scored.shown_pair,
            slices=[label for label in scored.slices if label],
            features=self._categories.screen(features(event), unit),
            scores=scores,
            # Of a score that was simply provided there is nothing to say.
            reasons={
                scale.name: why
                for scale, why in zip(self._scales, scored.reasons, strict=True)
                if not scale.takes_late_scores or scores.get(scale.name, 0) is None
            },
        )
        tags = tag(name), tag(event.variant), tag(scored.shown_pair), tag(event.unit)
        failing = fails_any(self._scales, scores)
        entry = Entry(arrived, arrived + self._keep, time, *tags, drawn, failing)
        self._chosen.append((entry, example, partial(add_text, example, event)))
