"""The live judge: it answers the queue's questions and puts the scores on the log, as late ones."""

import json
import logging
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from functools import partial

from pydantic import BaseModel

from antimode.backends.log import Log
from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.guard.intake.arrivals import OtherRubric
from antimode.guard.rollout import Rollout
from antimode.judging import questions as judging_queue
from antimode.judging.budget import Budget
from antimode.judging.client import JudgeAnswer, JudgeClient
from antimode.judging.questions import UNSCORED_PREFIX, QuestionKey
from antimode.judging.tables import JUDGE_TALLY, JudgeTally, Question
from antimode.late_scores.score import LateScore
from antimode.loop import Loop
from antimode.rollouts import feed
from antimode.rubric.judge.criterion import OTHER_MODEL
from antimode.rubric.score import UNSCORED, Score
from antimode.state.lease import LEASE_SECONDS, Lease, is_free

logger = logging.getLogger(__name__)

EXPIRED = "the judge did not get to it in time"
_NAMES_REMEMBERED = 100_000
_FEED_PLACE = -2, 1
"""A shard of its own, and a sequence number that puts it before all other entries."""


class JudgeStatus(BaseModel):
    waiting: int
    judged: int
    unscored: dict[str, int]
    """By reason."""
    spent_usd: float
    """Since midnight UTC."""
    daily_usd: float
    over_cap: bool
    models: dict[str, str]
    """By criterion, as its endpoint last reported it."""


class LiveJudge:
    """One replica at a time asks, so the bound on concurrency holds over all of them."""

    def __init__(
        self, config: Config, log: Log, store: Store, running: Callable[[], Sequence[Rollout]]
    ) -> None:
        self._config, self._log, self._store, self._running = config, log, store, running
        self._queue = judging_queue.table(config)
        self._lease = Lease(store, self._queue.name)
        self._budget = Budget(store, config.judging.daily_usd)
        self._client = JudgeClient(config, self._budget)
        self._asked: dict[str, tuple[Question, Future[JudgeAnswer]]] = {}
        self._judged: OrderedDict[str, None] = OrderedDict()
        """Recent questions' names, so that a resent event is not paid for again."""
        self._warned: set[str] = set()
        self._took_over = -math.inf
        self.loop = Loop("the judge", self.run_once, 0.2)

    def close(self) -> None:
        """Questions in flight stay in the queue, for whoever comes next."""
        self._client.close()

    def run_once(self) -> None:
        self._deliver()
        self._take_over()
        keys = self._store.keys(self._queue.name)
        if not keys or not self._lease.hold():
            return
        now, limits = self._store.now(), self._config.judging
        tickets = {key: QuestionKey.of(key) for key in keys if key not in self._asked}
        expired = {key for key, ticket in tickets.items() if ticket.due + limits.overtime <= now}
        resent = {key for key, ticket in tickets.items() if ticket.name in self._judged}
        self._finish(dict.fromkeys(expired - resent, Score(UNSCORED, EXPIRED)), resent)
        # Ordered by draw and not by age, a slow judge still scores whole units of both arms.
        order = sorted(
            tickets.keys() - expired - resent,
            key=lambda key: (tickets[key].due < now, tickets[key].draw),
        )
        chosen = order[: limits.concurrency - len(self._asked)]
        for key, question in self._queue.get(self._store, chosen).items():
            evidence, until = json.loads(question.evidence), tickets[key].due + limits.overtime
            answer = self._client.ask(question.criterion, evidence, until)
            self._asked[key] = question, answer
            answer.add_done_callback(lambda _: self.loop.wake())

    def _take_over(self) -> None:
        """What was asked under an earlier rubric, once no replica that runs it is left."""
        if 0 <= self._store.now() - self._took_over < LEASE_SECONDS:
            return
        self._took_over = self._store.now()
        for queue, judges in judging_queue.left_by_others(self._store, self._config):
            if is_free(self._store, queue.name):
                judging_queue.take_over(self._store, self._config, queue, judges)

    def _deliver(self) -> None:
        """To the log before the question is dropped: a crash can repeat a score, not lose it."""
        done = {}
        for key, (question, answer) in list(self._asked.items()):
            if answer.done():
                if answer.exception():
                    # The store was away when it was to be paid for. It is still in the queue.
                    del self._asked[key]
                done[key] = question, answer.result()
        if not done:
            return
        scores = JUDGE_TALLY.update(self._store, partial(self._check_models, done))
        judged = [key for key, score in scores.items() if not math.isnan(score.value)]
        if judged:
            # A question that has left the queue meanwhile may have been erased.
            quotable = set(self._store.keys(self._queue.name) if self._config.examples else ())
            self._log.append([_late_score(done[k][0], scores[k], k in quotable) for k in judged])
        self._finish(scores)
        for key in done:
            del self._asked[key]
        self._judged.update((QuestionKey.of(key).name, None) for key in judged)
        while len(self._judged) > _NAMES_REMEMBERED:
            self._judged.popitem(last=False)

    def _check_models(
        self, done: dict[str, tuple[Question, JudgeAnswer]], tally: JudgeTally, change: Change
    ) -> dict[str, Score]:
        """Stop each rollout whose judge has changed, and keep the new model's scores from it."""
        rollouts = self._running()
        tally.first_models = {r.id: tally.first_models.get(r.id, {}) for r in rollouts}
        scores = {key: answer.score for key, (_, answer) in done.items()}
        for key, (question, (_, model)) in done.items():
            if model is None:
                continue
            name = question.criterion
            tally.models[name] = model
            for rollout in rollouts:
                arms = rollout.spec.baseline, rollout.spec.canary
                if question.variant not in arms or question.time < rollout.started:
                    continue
                if model != (first := tally.first_models[rollout.id].setdefault(name, model)):
                    other = f"a judge of {name} that reports the model {model} in place of {first}"
                    feed.publish(change, rollout, *_FEED_PLACE, OtherRubric(other))
                    scores[key] = OTHER_MODEL
        return scores

    def _finish(self, scores: dict[str, Score], resent: Collection[str] = ()) -> None:
        def count(tally: JudgeTally, change: Change) -> None:
            waiting = set(self._store.keys(self._queue.name))
            for key in resent:
                change.delete(self._queue.name, key)
            for key in scores.keys() & waiting:
                change.delete(self._queue.name, key)
                if math.isnan(scores[key].value):
                    reason = scores[key].reason
                    tally.unscored[reason] = tally.unscored.get(reason, 0) + 1
                else:
                    tally.judged += 1

        if scores or resent:
            JUDGE_TALLY.update(self._store, count)
        for reason in {s.reason for s in scores.values() if math.isnan(s.value)} - self._warned:
            self._warned.add(reason)
            logger.warning("an event is unscored, because %s. /v1/status counts the rest", reason)

    def status(self, shard_counts: Counter[str]) -> JudgeStatus:
        tally = JUDGE_TALLY.read(self._store)
        unasked = {
            name.removeprefix(UNSCORED_PREFIX): count
            for name, count in shard_counts.items()
            if name.startswith(UNSCORED_PREFIX)
        }
        return JudgeStatus(
            waiting=len(self._store.keys(self._queue.name)),
            judged=tally.judged,
            unscored=unasked | tally.unscored,
            spent_usd=self._budget.today().usd,
            daily_usd=self._config.judging.daily_usd,
            over_cap=self._budget.exhausted,
            models={k: v for k, v in tally.models.items() if k in self._config.rubric},
        )


def _late_score(question: Question, score: Score, quote: bool) -> tuple[str, bytes]:
    """The score's detail may quote the answer, so it goes along only where examples are kept."""
    name = question.criterion
    late = LateScore(question.id, question.variant, {name: score.value}, {name: score.reason})
    if quote and score.detail:
        late.said = {name: score.detail.removeprefix(f"{score.reason}: ")}
    return question.id, late.record()
