"""Handing out answers, taking labels, and passing them on to the guard and the alerts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.errors import ConflictError, InputError, NotFoundError, UnavailableError
from antimode.events.event import Scalar
from antimode.examples.example import Example
from antimode.examples.redaction import MAX_REMARK_BYTES, clip
from antimode.examples.screen import Redactor
from antimode.examples.store import ExampleIndex
from antimode.guard.inference.labels import ArmLabel
from antimode.guard.intake.arms import CANARY
from antimode.isolation.function import UserFunction
from antimode.monitor.agreement import MOST_LABELS, LabelledScore, key_of
from antimode.review import draw
from antimode.review.queue import Queue, pool_of
from antimode.review.tickets import (
    CANDIDATES,
    COMPARISONS,
    HOLD_SECONDS,
    Label,
    Ticket,
    answer_key,
)
from antimode.rollouts.store import Rollouts
from antimode.rubric.calibration import Grading
from antimode.rubric.label_reader import LabelReader
from antimode.rubric.labelling import LabelQuestion
from antimode.schema import suggest
from antimode.state.tables import ARM_LABELS

NOT_REVIEWED = "nothing is drawn for review; add `review: {per_day: 50}` to the configuration"
_TALLIES_LAST = 400 * 86400
"""After their latest label."""


class BlindAnswer(BaseModel):
    """All that a reviewer sees. Nothing in it tells the variant, the request or the score."""

    ticket: str
    output: str | None
    context: list[str] | None
    tool_calls: list[dict[str, Any]] | None
    is_cut_short: bool


class Task(BlindAnswer):
    criterion: str
    question: str
    labels: dict[str, float]
    input: str | None
    reference: str | None
    other: BlindAnswer | None = None
    """The other answer to the same request, in a shadow step."""


class Review:
    def __init__(
        self,
        store: Store,
        config: Config,
        rollouts: Rollouts,
        look_at: Callable[[Mapping[str, Sequence[LabelledScore]]], None],
    ) -> None:
        """`look_at` raises the alerts on each criterion's agreement."""
        self._store, self._config, self._rollouts, self._look_at = store, config, rollouts, look_at
        redact = config.review and config.examples and config.examples.redact
        self._redactor = Redactor(UserFunction(redact, config.base_dir)) if redact else None
        self._looked_at: object = None

    def question(self, criterion: str | None) -> LabelQuestion:
        """By default the first, which is a judge's if there is one."""
        if not (questions := self._config.questions):
            raise InputError(NOT_REVIEWED)
        if criterion is not None and criterion not in questions:
            raise InputError(f"'{criterion}' is not labelled; {suggest(criterion, questions)}")
        return questions[criterion or next(iter(questions))]

    def next(self, criterion: str | None, reviewer: str, resume: bool = False) -> Task | None:
        scale = self.question(criterion).scale

        def hand_out(change: Change) -> Task | None:
            queue = Queue(self._store, self._config)
            ticket = queue.next(scale, reviewer, self._rollouts.running(), resume)
            return self._give(change, queue, ticket, reviewer) if ticket else None

        return transact(self._store, hand_out)

    def label(self, ticket_id: str, reviewer: str, label: Scalar | None, comment: str = "") -> None:
        """None is a skip. A reviewer's new label replaces their own, while that can be undone."""
        comment = self._redacted(comment)

        def add(change: Change) -> None:
            queue, ticket = self._open(ticket_id, reviewer)
            value = None if label is None else self._value(ticket, label)
            if not ticket.given:
                ticket.is_set_aside = queue.is_turn_to_share(ticket.criterion, reviewer)
            ticket.labels.append(Label(reviewer, queue.now, value, comment or None))
            ticket.held_until *= ticket.holder != reviewer
            self._save(change, queue, ticket)

        transact(self._store, add)

    def undo(self, ticket_id: str, reviewer: str) -> Task | None:
        """Takes back the reviewer's label or skip, and gives them the answer again."""

        def take_back(change: Change) -> Task | None:
            queue, ticket = self._open(ticket_id, reviewer, is_undo=True)
            self._save(change, queue, ticket)
            return self._give(change, queue, ticket, reviewer)

        return transact(self._store, take_back)

    def candidates(self, index: ExampleIndex, change: Change) -> set[str]:
        """The ids of the examples that must stay, so that draws reach beyond the latest ones."""
        review, kept = self._config.review, []
        if review:
            pool = pool_of(self._store, index)
            kept = draw.worth_keeping(pool, self._rollouts.running(), review.per_day)
        if (keys := sorted({*map(answer_key, kept)})) != CANDIDATES.read(self._store):
            CANDIDATES.table.put(change, CANDIDATES.key, keys)
        return {entry.id for entry in kept}

    def run_once(self) -> None:
        """Looks for a fall in agreement whenever the labels have changed."""
        keys = [key_of(name, q.scale.fingerprint) for name, q in self._config.questions.items()]
        stored = {key: self._store.read(COMPARISONS.part(key).name) for key in keys}
        if stored == self._looked_at:
            return
        latest, change = {}, Change()
        for key, records in stored.items():
            found = sorted((COMPARISONS.decode(record), name) for name, record in records.items())
            latest[key] = [comparison for comparison, _ in found[-MOST_LABELS:]]
            for _, name in found[:-MOST_LABELS]:
                change.delete(COMPARISONS.part(key).name, name)
        self._look_at(latest)
        if change.writes:
            self._store.commit(change)
        self._looked_at = stored

    def close(self) -> None:
        if self._redactor:
            self._redactor.interrupt()

    def _give(self, change: Change, queue: Queue, ticket: Ticket, reviewer: str) -> Task | None:
        ticket.give(reviewer, queue.now, is_served=True)
        given = [ticket]
        if (mate := queue.mate_of(ticket)) and mate.match and mate.is_open:
            is_free = mate.holder_at(queue.now) in (None, reviewer) and not mate.label_of(reviewer)
            if mate.match.is_pair and is_free:
                mate.give(reviewer, queue.now, mate.is_served and mate.holder == reviewer)
                given.append(mate)
            queue.save(change, mate)
        queue.save(change, ticket)
        if not (found := [*queue.examples_of(given)]):
            return None
        (first, *others), example = [_answer(*each) for each in found], found[0][1]
        question = self.question(ticket.criterion)
        return Task(
            **dict(first),
            criterion=ticket.criterion,
            question=question.text,
            labels=question.labels,
            input=example.input,
            reference=example.reference,
            other=next(iter(others), None),
        )

    def _open(self, ticket_id: str, reviewer: str, is_undo: bool = False) -> tuple[Queue, Ticket]:
        """The ticket, without the reviewer's own earlier label."""
        queue = Queue(self._store, self._config)
        if not (ticket := next((t for t in queue.tickets if t.id == ticket_id), None)):
            raise NotFoundError("there is no such ticket; its answer has expired or been erased")
        if ticket.fingerprint != self.question(ticket.criterion).scale.fingerprint:
            raise ConflictError(f"{ticket.criterion} has changed since this answer was drawn")
        if ticket.is_listed:
            raise ConflictError(
                "the results have shown this answer's variant, so its labels are final"
            )
        if own := ticket.label_of(reviewer):
            # Later, the reviewer may have read what the judge said.
            if queue.now > own.time + HOLD_SECONDS:
                raise ConflictError("a label can be changed only for ten minutes")
            ticket.labels.remove(own)
        elif is_undo:
            raise ConflictError("you have no label or skip on this answer to undo")
        elif ticket.holder_at(queue.now) not in (None, reviewer):
            raise ConflictError("another reviewer has this answer now")
        return queue, ticket

    def _value(self, ticket: Ticket, label: Scalar) -> float:
        question = self.question(ticket.criterion)
        if (value := LabelReader(question.scale, question.labels, ()).score_of(label)) is None:
            low, high = question.scale.low, question.scale.high
            names = ", ".join(question.labels)
            raise InputError(f"label: expected a score from {low:g} to {high:g}, or one of {names}")
        return value

    def _save(self, change: Change, queue: Queue, ticket: Ticket) -> None:
        """With what the guard and the alerts need of it, which has no text and names no request."""
        queue.save(change, ticket)
        scale, match = self.question(ticket.criterion).scale, ticket.match
        label = ticket.given[0].value if ticket.given else None
        if match and match.rollout in self._rollouts.running_ids():
            table = ARM_LABELS.part(match.rollout)
            share = None if label is None else (label - scale.low) / scale.span
            table.put(
                change, ticket.id, ArmLabel(scale.name, match.id, match.arm, share, match.counts)
            )
            if not ticket.labels:
                change.delete(table.name, ticket.id)
            change.expire(table.name, _TALLIES_LAST)
        # A canary that fools the judge is its rollout's business, and no drift of the judge.
        for _, example in queue.examples_of([] if match and match.arm == CANARY else [ticket]):
            compared = COMPARISONS.part(key_of(scale.name, scale.fingerprint))
            change.delete(compared.name, ticket.id)
            if label is not None and (score := example.scores.get(scale.name)) is not None:
                agrees = Grading(scale, None, ()).agree(score, label)
                compared.put(change, ticket.id, LabelledScore(example.time.timestamp(), agrees))
                change.expire(compared.name, _TALLIES_LAST)

    def _redacted(self, comment: str) -> str:
        redacted = (
            self._redactor.redacted([comment]).get(comment)
            if self._redactor and comment
            else comment
        )
        if redacted is None:
            raise UnavailableError("`examples.redact` failed on the comment, so nothing was stored")
        return clip(redacted, MAX_REMARK_BYTES)


def _answer(ticket: Ticket, example: Example) -> BlindAnswer:
    return BlindAnswer(
        ticket=ticket.id,
        output=example.output,
        context=example.context,
        tool_calls=example.tool_calls,
        is_cut_short=bool(example.clipped),
    )
