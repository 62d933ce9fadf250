"""Questions that wait for the live judge. They hold text, and expire."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from antimode.backends.store import Change, Store
from antimode.backends.table import Table
from antimode.config import Config
from antimode.events.event import Event, digest
from antimode.events.owners import fingerprints
from antimode.judging.tables import QUESTIONS, Question
from antimode.monitor.examples_config import STAND_IN
from antimode.rubric.batch import Batch
from antimode.rubric.judge.criterion import PENDING, draw_of
from antimode.rubric.judge.prompt import as_text
from antimode.rubric.scored import Scored
from antimode.state.rubrics import criteria_of, other_rubrics

UNSCORED_PREFIX = "judge: "
"""Marks the reasons among a shard's counts."""
QUEUE_FULL = "the judge's queue was too full"


class QuestionKey(NamedTuple):
    """What a question's key says of it."""

    due: float
    """An answer after this is unlikely to be evidence."""
    draw: float
    name: str

    @classmethod
    def of(cls, key: str) -> "QuestionKey":
        due, draw, name = key.split("/")
        return cls(float(due), float(draw), name)


def table(config: Config) -> Table[Question]:
    """One a rubric, so that during a deploy no replica answers another criterion's question."""
    return QUESTIONS.part(config.criteria.fingerprint)


def all_queues(store: Store, config: Config) -> list[Table[Question]]:
    return [table(config), *map(QUESTIONS.part, other_rubrics(store, config))]


def left_by_others(store: Store, config: Config) -> list[tuple[Table[Question], set[str]]]:
    """Other rubrics' queues that hold anything, each with the judges that it has as this does."""
    scales, ours = config.criteria.scales, criteria_of(config)
    found = []
    for fingerprint, theirs in other_rubrics(store, config).items():
        alike = {scales[c].name for c in config.criteria.judges if ours[c] in theirs}
        if alike and store.keys((queue := QUESTIONS.part(fingerprint)).name):
            found.append((queue, alike))
    return found


def take_over(store: Store, config: Config, queue: Table[Question], judges: set[str]) -> None:
    change = Change()
    for key, question in queue.read(store).items():
        if question.criterion in judges:
            change.delete(queue.name, key)
            _put(change, config, key, question)
    if change.writes:
        store.commit(change)


def _put(change: Change, config: Config, key: str, question: Question) -> None:
    table(config).put(change, key, question)
    # For when no replica is left to clear it. The margin lets one that is left count them.
    longest = max(scale.wait for scale in config.criteria.scales)
    change.expire(table(config).name, longest + config.judging.overtime + 60)


def stand_in_id(place: str) -> str:
    return STAND_IN + digest(place, 24)


def questions_of(
    config: Config, event: Event, record: Scored, place: str, sent: bytes
) -> list[Question]:
    """An event with no id is named after its `place` in the log, so that its score can find it."""
    scales, asked = config.criteria.scales, config.criteria.questions(event)
    if not asked:
        return []
    record.id = record.id or stand_in_id(place)
    about = record.id, record.variant, record.time or 0, draw_of(event)
    return [
        Question(scales[column].name, *about, as_text(evidence), fingerprints(event, sent))
        for column, evidence in asked.items()
    ]


def enqueue(
    change: Change, store: Store, config: Config, questions: Sequence[Question]
) -> Counter[str]:
    """Returns the count of those that there was no room for.

    Past half of the bound, a shrinking share of units is let in, the lowest draws first. If a free
    place went to whoever came next, the faster arm would always get it.
    """
    if not questions:
        return Counter()
    bound, now = config.judging.queue, store.now()
    waits = {scale.name: scale.wait for scale in config.criteria.scales}
    waiting, refused = {QuestionKey.of(key).name for key in store.keys(table(config).name)}, 0
    for question in sorted(questions, key=lambda question: question.draw):
        name = digest(f"{question.criterion}\0{question.variant}\0{question.id}", 24)
        if name in waiting:
            continue
        if question.draw >= 2 * (1 - len(waiting) / bound):
            refused += 1
            continue
        waiting.add(name)
        key = f"{now + waits[question.criterion]:.3f}/{question.draw:.9f}/{name}"
        _put(change, config, key, question)
    return Counter({UNSCORED_PREFIX + QUEUE_FULL: refused})


def unasked(config: Config, batch: Batch) -> Counter[str]:
    """Why events that a judge applies to were never put to it."""
    return Counter(
        UNSCORED_PREFIX + record.reasons[column]
        for column in config.criteria.judges
        for record in map(batch.records.__getitem__, batch.source.tolist())
        if math.isnan(record.values[column]) and record.reasons[column] != PENDING.reason
    )
