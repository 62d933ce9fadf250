"""The review queue, and what its labels say."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field, StrictBool, StringConstraints

from antimode.review.job import Task
from antimode.review.results import LabelledAnswers, calibration_of, labelled_answers
from antimode.rubric.calibration import Calibration
from antimode.schema import Section
from antimode.web.dependencies import Actor, TheService, reads_text

router = APIRouter(prefix="/v1")


class SkipRequest(Section):
    comment: Annotated[str | None, StringConstraints(strip_whitespace=True, max_length=1000)] = None


class LabelRequest(SkipRequest):
    label: StrictBool | float | str = Field(description="A score, or the name of a label.")


def _served(task: Task | None, response: Response) -> Task | Response:
    response.headers["Cache-Control"] = "no-store"
    return task or Response(status_code=204, headers={"Cache-Control": "no-store"})


@router.get("/review/next", response_model=Task)
def next_answer(
    service: TheService,
    actor: Actor,
    response: Response,
    criterion: str | None = None,
    resume: bool = False,
) -> Task | Response:
    """An answer to label, or 204. With `resume`, one that you hold comes before a new one."""
    return _served(service.review.next(criterion, actor.name, resume), response)


@router.post("/review/{ticket}")
def label(service: TheService, actor: Actor, ticket: str, given: LabelRequest) -> dict[str, str]:
    service.review.label(ticket, actor.name, given.label, given.comment or "")
    return {"ticket": ticket, "reviewer": actor.name}


@router.post("/review/{ticket}/skip")
def skip(
    service: TheService, actor: Actor, ticket: str, given: SkipRequest | None = None
) -> dict[str, str]:
    """Another reviewer may still get it."""
    service.review.label(ticket, actor.name, None, (given and given.comment) or "")
    return {"ticket": ticket, "reviewer": actor.name}


@router.post("/review/{ticket}/undo", response_model=Task)
def undo(service: TheService, actor: Actor, response: Response, ticket: str) -> Task | Response:
    """Take back your label or skip of the last ten minutes, unless the results have listed it."""
    return _served(service.review.undo(ticket, actor.name), response)


@router.get("/labels")
def list_labels(service: TheService, actor: Actor, criterion: str | None = None) -> LabelledAnswers:
    """The labelled answers of one criterion, or of all, with their text."""
    first = service.review.question(criterion)
    questions = [first] if criterion else service.config.questions.values()
    found = (
        labelled_answers(service.store, service.config, each.scale, actor.name)
        for each in questions
    )
    return LabelledAnswers(answers=[answer for answers in found for answer in answers])


@router.get("/calibration")
def get_calibration(
    request: Request, service: TheService, actor: Actor, criterion: str | None = None
) -> Calibration:
    """What `antimode calibrate --json` gives, from the live labels."""
    scale = service.review.question(criterion).scale
    found = calibration_of(service.store, service.config, scale, actor.name)
    for disagreement in () if reads_text(request) else found.disagreements:
        disagreement.reason, disagreement.comment, disagreement.slices = "", None, []
    return found
