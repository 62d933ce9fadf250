"""What the live labels say of a criterion. The figures are `calibrate`'s own."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
from pydantic import BaseModel

from antimode.backends.store import Store
from antimode.config import Config
from antimode.events.slices import ALL
from antimode.examples.example import Example
from antimode.review.strata import Stratum, strata_of
from antimode.review.tickets import Ticket
from antimode.rubric import calibration
from antimode.rubric.calibration import Calibration, Grading, Rated, TrafficScores
from antimode.rubric.score import UNSCORED, Scale
from antimode.schema import moment


class LabelledAnswer(BaseModel):
    example: Example
    criterion: str
    label: float
    reviewer: str
    time: datetime
    comment: str | None
    chance: float
    """The probability with which it was drawn and labelled."""


class LabelledAnswers(BaseModel):
    answers: list[LabelledAnswer]


def labelled_answers(
    store: Store, config: Config, scale: Scale, reader: str
) -> Iterator[LabelledAnswer]:
    """Also those that were drawn before the criterion last changed, to test its new form on."""
    for stratum in strata_of(store, config, scale, reader, only_current=False):
        for ticket, example in stratum.labelled:
            first = ticket.given[0]
            yield LabelledAnswer(
                example=example,
                criterion=scale.name,
                label=first.value,
                reviewer=first.reviewer,
                time=moment(first.time),
                comment=first.comment,
                chance=1 / stratum.weight,
            )


def calibration_of(store: Store, config: Config, scale: Scale, reader: str) -> Calibration:
    strata = strata_of(store, config, scale, reader, only_current=True)
    rated = [_rated(*each, stratum.weight) for stratum in strata for each in stratum.labelled]
    grading = Grading(scale, None, rated)
    rows = [calibration.row_of(ALL, rated, grading, _together(strata))]
    for variant in sorted({stratum.variant for stratum in strata}):
        own = [row for row in rated if row.variant == variant]
        traffic = _together([stratum for stratum in strata if stratum.variant == variant])
        rows.append(calibration.row_of(f"variant={variant}", own, grading, traffic))
    twice = [
        _rated(ticket, example)._replace(judge=ticket.given[1].value or 0.0)
        for stratum in strata
        for ticket, example in stratum.labelled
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


def _together(strata: list[Stratum]) -> TrafficScores:
    return TrafficScores(*np.hstack([np.zeros((2, 0)), *(stratum.traffic for stratum in strata)]))
