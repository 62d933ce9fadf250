"""Judging a finite set of events: many at once, and given back in their order."""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

from antimode.backends.memory import MemoryStore
from antimode.config import Config
from antimode.errors import ConflictError
from antimode.guard.cause import Cause, Kind, Objection
from antimode.judging.budget import Budget
from antimode.judging.client import JudgeAnswer, JudgeClient
from antimode.rubric.judge.criterion import OTHER_MODEL
from antimode.rubric.judge.prompt import Evidence
from antimode.rubric.score import Score

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
_ITEMS_AHEAD = 1024
_FAILED_SHARE = 0.1
"""If a judge fails on more than this, a comparison does not promote on what is left."""


class JudgePanel:
    """The rubric's judges for one run, under one spending cap and with one model each.

    With `strict`, a change of model raises. Otherwise the new model's answers are unscored.
    """

    def __init__(self, config: Config, strict: bool = True) -> None:
        self._config, self._budget = config, Budget(MemoryStore(), config.judging.daily_usd)
        self._names, self._strict = list(config.rubric), strict
        self.models: dict[str, str] = {}
        self._change: str | None = None
        self._asked: Counter[str] = Counter()
        self._failures: Counter[tuple[str, str]] = Counter()

    def answered(
        self, items: Iterable[tuple[Item, dict[int, Evidence]]]
    ) -> Iterator[tuple[Item, dict[int, Score]]]:
        """Questions and scores are by their criterion's column."""
        ahead: deque[tuple[Item, dict[int, Future[JudgeAnswer]]]] = deque()
        before = self._failures.copy()
        with closing(JudgeClient(self._config, self._budget)) as client:
            for item, asked in items:
                ahead.append((item, {c: client.ask(self._names[c], e) for c, e in asked.items()}))
                while ahead and (
                    len(ahead) > _ITEMS_AHEAD or all(f.done() for f in ahead[0][1].values())
                ):
                    yield self._collect(*ahead.popleft())
            while ahead:
                yield self._collect(*ahead.popleft())
        for (name, reason), count in (self._failures - before).most_common():
            logger.warning("%s: %s unscored, because %s", name, f"{count:,}", reason)

    def _collect(
        self, item: Item, futures: dict[int, Future[JudgeAnswer]]
    ) -> tuple[Item, dict[int, Score]]:
        return item, {c: self._accept(self._names[c], f.result()) for c, f in futures.items()}

    def _accept(self, name: str, answer: JudgeAnswer) -> Score:
        score, model = answer
        if model and model != (first := self.models.setdefault(name, model)):
            score = OTHER_MODEL
            self._change = (
                f"the judge of {name} reported the model {first} and then {model}, whose scores "
                "do not compare. Name a fixed version of the model, and run again"
            )
            if self._strict:
                raise ConflictError(f"stopped, because {self._change}")
        self._asked[name] += 1
        if math.isnan(score.value):
            self._failures[name, score.reason] += 1
        return score

    def objections(self) -> Iterator[Objection]:
        """A judge's trouble makes a comparison stop."""
        if self._change:
            yield Objection(Cause(Kind.RUBRIC), self._change)
        for name, asked in self._asked.items():
            failures = [(n, why) for (judge, why), n in self._failures.items() if judge == name]
            if (failed := sum(n for n, _ in failures)) > _FAILED_SHARE * asked:
                share = f"{name} has no score for {failed:,} of {asked:,} answers"
                yield Objection(Cause(Kind.UNSCORED, name), f"{share}: {max(failures)[1]}")
