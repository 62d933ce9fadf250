"""What the live labels say of a criterion. The figures are `calibrate`'s own."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.examples.example import Example
from antimode.monitor.distribution import unscored_answers
from antimode.review.draw import DAY
from antimode.review.queue import Queue
from antimode.review.tickets import Ticket
from antimode.rubric import calibration
from antimode.rubric.batch import SHADOW
from antimode.rubric.calibration import Calibration, Grading, Rated, Traffic
from antimode.rubric.score import UNSCORED, Scale
from antimode.schema import moment
from antimode.state.counts.windows import Windows


class LabelledAnswer(BaseModel):
    example: Example
    criterion: str
    label: float
    reviewer: str
    time: datetime
    comment: str | None
    chance: float
    """The probability with which an answer of its variant and day was drawn and labelled."""


class LabelledAnswers(BaseModel):
    answers: list[LabelledAnswer]


class _Day(NamedTuple):
    """One variant's answers on one UTC day, within which each had the same chance."""

    variant: str
    labelled: list[tuple[Ticket, Example]]
    traffic: Traffic

    @property
    def weight(self) -> float:
        return float(self.traffic.counts.sum() / len(self.labelled))


def labelled_answers(store: Store, config: Config, scale: Scale) -> Iterator[LabelledAnswer]:
    """Also those that were drawn before the criterion last changed, to test its new form on."""
    for day in _days(store, config, scale, only_current=False):
        for ticket, example in day.labelled:
            first = ticket.given[0]
            yield LabelledAnswer(
                example=example,
                criterion=scale.name,
                label=first.value,
                reviewer=first.reviewer,
                time=moment(first.time),
                comment=first.comment,
                chance=1 / day.weight,
            )


def calibration_of(store: Store, config: Config, scale: Scale) -> Calibration:
    days = _days(store, config, scale, only_current=True)
    rated = [_rated(*each, day.weight) for day in days for each in day.labelled]
    grading = Grading(scale, None, rated)
    rows = [calibration.row_of(ALL, rated, grading, _together(days))]
    for variant in sorted({day.variant for day in days}):
        own = [row for row in rated if row.variant == variant]
        traffic = _together([day for day in days if day.variant == variant])
        rows.append(calibration.row_of(f"variant={variant}", own, grading, traffic))
    twice = [
        _rated(ticket, example)._replace(judge=ticket.given[1].value or 0.0)
        for day in days
        for ticket, example in day.labelled
        if len(ticket.given) > 1
    ]
    return Calibration(
        metric=scale.name,
        rubric=config.criteria.fingerprint,
        pass_at=grading.pass_at,
        classes=grading.names,
        rows=rows,
        disagreements=calibration.disagreements(rated, grading),
        best_threshold=calibration.best_threshold(rated, grading),
        between_reviewers=calibration.between_raters(twice, grading),
    )


def _rated(ticket: Ticket, example: Example, weight: float = 1.0) -> Rated:
    first, score = ticket.given[0], example.scores.get(ticket.criterion)
    return Rated(
        place=f"{example.time:%Y-%m-%d %H:%M} UTC",
        id=example.id,
        variant=example.variant,
        unit=ticket.unit or example.pair or ticket.id,
        slices=example.slices,
        judge=UNSCORED if score is None else score,
        reference=first.value or 0.0,
        reason=example.reasons.get(ticket.criterion, ""),
        weight=weight,
        reviewer=first.reviewer,
        comment=first.comment,
    )


def _days(store: Store, config: Config, scale: Scale, only_current: bool) -> list[_Day]:
    queue, windows = Queue(store, config), Windows(store, config)
    tickets = [
        ticket
        for ticket in queue.tickets
        if ticket.criterion == scale.name and ticket.given
        if ticket.fingerprint == scale.fingerprint or not only_current
    ]
    groups: dict[tuple[str, float], list[tuple[Ticket, Example]]] = defaultdict(list)
    for ticket, example in queue.examples_of(tickets):
        groups[example.variant, example.time.timestamp() // DAY * DAY].append((ticket, example))
    # Answers that came after the last draw had no chance.
    last = max((ticket.drawn for ticket in tickets), default=0.0)
    days = []
    for (variant, start), labelled in sorted(groups.items()):
        span = start, min(start + DAY, last), queue.now
        counted = [windows.of_variant(name, *span) for name in (variant, variant + SHADOW)]
        counted = [seen for seen in counted if scale.name in seen]
        parts = [
            Traffic(
                np.append(seen[scale.name].metric.grid.values(), UNSCORED),
                np.append(seen[scale.name].counts, unscored_answers(seen, scale.name)),
            )
            for seen in counted
        ]
        if sum(part.counts.sum() for part in parts) < len(labelled):
            # Its counts are no longer kept, so the labelled answers stand for themselves.
            scores = np.array([_rated(*each).judge for each in labelled])
            parts = [Traffic(scores, np.ones(len(scores)))]
        days.append(_Day(variant, labelled, Traffic(*np.hstack(parts))))
    return days


def _together(days: list[_Day]) -> Traffic:
    return Traffic(*np.hstack([np.zeros((2, 0)), *(day.traffic for day in days)]))
