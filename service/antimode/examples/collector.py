"""Which events are kept with their text: a fair draw of all, and a draw of those that fail."""

import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from xxhash import xxh32_intdigest

from antimode.config import Config
from antimode.events.event import Event
from antimode.events.features import Feature
from antimode.events.owners import audience_hash, fingerprints
from antimode.examples.example import Remark, StoredExample, fails_any
from antimode.examples.redaction import Redact, add_text, add_words, texts_of
from antimode.examples.retention import ExampleKey, tag
from antimode.examples.sampler import STRATA, stratum_of
from antimode.examples.screen import Redactor, Screen
from antimode.examples.store import Kept
from antimode.late_scores.score import LateScore, lacking_criteria
from antimode.monitor.discovery.sample import decode_features
from antimode.rubric.scored import Scored
from antimode.schema import moment

_A_WINDOW = {"any": 5000, "failing": 2500, "remarks": 20_000}
_ROOM, _ROOMY_A_DRAW = 8, 10
"""With `review`, this many examples for each that is drawn get this many times the room."""
_UNENCODABLE = ValueError, OverflowError, RecursionError
_OPEN_PAIRS, _OPEN_PAIR_CHARS = 2000, 20_000

_Chosen = tuple[ExampleKey, StoredExample | Remark, Callable[[Redact], None]]
"""A record without its text, and what fills that in."""


class _Candidate(NamedTuple):
    event: Event
    scored: Scored
    name: str
    arrived: float
    sent: bytes
    chance: float | None = None
    """With which it was drawn. None for one that is kept because it or its pair failed."""
    a_day: float = 0.0
    """How many events like it were coming."""


class Collector:
    """All events of a kind while a window has few of them, and beyond that a share, by hash."""

    def __init__(self, config: Config, screen: Screen, redactor: Redactor | None) -> None:
        assert config.examples
        self._scales, self._keep = config.criteria.scales, config.examples.keep
        self._metrics = [metric.name for metric in config.metrics]
        self._screen, self._redactor = screen, redactor
        self._rubric = config.criteria.fingerprint
        self._roomy_a_day = _ROOMY_A_DRAW * config.review.per_day if config.review else 0
        self._answers: list[_Candidate] = []
        self._remarks: list[_Chosen] = []
        self._span = max(config.drift.window, 60)
        self._loads: dict[tuple[str, int], tuple[float, float]] = {}
        self._pairs: OrderedDict[str, _Candidate | None] = OrderedDict()
        """The first answer of a pair, in case the second is kept. None once either has been."""

    def add(
        self, event: Event, scored: Scored, name: str, arrived: float, judged: bool, sent: bytes
    ) -> None:
        """`name` is its id, or stands in for one. Those put to a judge are drawn apart."""
        time, pair = event.time or arrived, scored.pair_label
        stratum = judged * STRATA + (0 if pair else stratum_of(event.variant))
        chance = self._draw("any", stratum, pair or name, time)
        a_day = self._loads["any", stratum][0] * 86400 / self._span
        failing = fails_any(self._scales, self._scores(scored))
        wanted = bool((failing and self._draw("failing", stratum, pair or name, time)) or chance)
        if pair:
            mate = self._pairs.get(pair)
            wanted |= pair in self._pairs and mate is None
            if wanted and mate:
                self._answers.append(mate)
            texts = (event.input, event.output, *(event.context or ()))
            if wanted or sum(len(text or "") for text in texts) <= _OPEN_PAIR_CHARS:
                # The record of one that waits may be large for other fields than its texts.
                if not wanted and len(sent) > _OPEN_PAIR_CHARS:
                    scored.fingerprints = scored.fingerprints or fingerprints(event, sent)
                    sent = b""
                self._pairs[pair] = (
                    None if wanted else _Candidate(event, scored, name, arrived, sent)
                )
            if len(self._pairs) > _OPEN_PAIRS:
                self._pairs.popitem(last=False)
        if wanted:
            self._answers.append(_Candidate(event, scored, name, arrived, sent, chance, a_day))

    def add_score(self, score: LateScore, arrived: float) -> None:
        if self._draw("remarks", 0, score.subject, arrived):
            votes = [scale.name for scale in self._scales if scale.is_feedback]
            remark = Remark(variant=score.variant, scores=score.scores, votes=votes)
            told = sorted((name, name in votes and value) for name, value in score.scores.items())
            what = tag(f"{score.variant}{told}{bool(score.comment)}")
            times, failing = (
                (arrived, arrived + self._keep, arrived),
                fails_any(self._scales, score.scores),
            )
            entry = ExampleKey(*times, tag(score.subject), what, "", "", False, failing)
            self._remarks.append((entry, remark, partial(add_words, remark, score)))

    def take(self) -> list[Kept]:
        """What was chosen since the last call, redacted. Where that fails, nothing is kept."""
        answers, chosen = self._answers, self._remarks
        self._answers, self._remarks = [], []
        # Those in the discovery sample have been screened already.
        others = [(a.event, a.name) for a in answers if not a.scored.features]
        screened = iter(self._screen.features(others))
        for answer in answers:
            known = answer.scored.features
            with suppress(*_UNENCODABLE):
                features = decode_features(known) if known else next(screened)
                chosen.append(self._example(answer, features))
        redact: Redact = self._redacted(chosen).__getitem__ if self._redactor else str
        kept = []
        for entry, record, fill in chosen:
            with suppress(KeyError, *_UNENCODABLE):
                fill(redact)
                kept.append(Kept.of(entry, record))
        return kept

    def _redacted(self, chosen: list[_Chosen]) -> dict[str, str]:
        assert self._redactor
        texts: dict[str, None] = {}
        for *_, fill in chosen:
            with suppress(*_UNENCODABLE):
                texts |= dict.fromkeys(texts_of(fill))
        return {text: r for text, r in self._redactor.redacted(texts).items() if r is not None}

    def _draw(self, kind: str, stratum: int, name: str, time: float) -> float | None:
        """The chance that it had of being drawn, or None if it is not."""
        load, latest = self._loads.get((kind, stratum), (0.0, time))
        load = load * math.exp(min(latest - time, 0) / self._span) + 1
        self._loads[kind, stratum] = load, max(latest, time)
        chance = min(_A_WINDOW[kind] / load, 1.0)
        return chance if xxh32_intdigest(name.encode()) < chance * 2**32 else None

    def _scores(self, scored: Scored) -> dict[str, float | None]:
        return {
            name: None if math.isnan(value) else value
            for name, value in zip(self._metrics, scored.values, strict=True)
            if not math.isinf(value)
        }

    def _example(self, answer: _Candidate, features: dict[str, Feature]) -> _Chosen:
        event, scored, name, arrived, sent, chance, a_day = answer
        time, scores = event.time or arrived, self._scores(scored)
        by = scored.assigned_by
        example = StoredExample(
            id=name,
            time=moment(time),
            variant=event.variant,
            pair=scored.pair_label,
            slices=[label for label in scored.slices if label],
            features=features,
            # Given, since pydantic's copy of a default is slow.
            clipped=[],
            comments=[],
            fingerprints=[
                *(scored.fingerprints or fingerprints(event, sent)),
                *map(audience_hash, scored.audiences),
            ],
            rubric=self._rubric,
            assigned_by=(by.name, by.attempt, by.fallback) if by else None,
            shadow=scored.shadow,
            scores=scores,
            lacking=lacking_criteria(scored.values, self._scales),
            # Of a score that was simply provided there is nothing to say.
            reasons={
                scale.name: why
                for scale, why in zip(self._scales, scored.reasons, strict=True)
                if not scale.takes_late_scores or scores.get(scale.name, 0) is None
            },
        )
        tags = tag(name), tag(event.variant), tag(scored.pair_label), tag(event.unit)
        draw = bool(chance), fails_any(self._scales, scores), chance or 1.0
        entry = ExampleKey(arrived, arrived + self._keep, time, *tags, *draw)
        # People must see all that the judge saw, so what they may be given is kept more fully.
        is_roomy = chance and entry.priority * a_day < self._roomy_a_day
        return entry, example, partial(add_text, example, event, _ROOM if is_roomy else 1)
