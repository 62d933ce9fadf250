"""The views for labelling, and of what the labels say."""

from fastapi import APIRouter, Request, Response

from antimode.web.dependencies import Actor, TheService
from antimode.web.page.responses import PageRoute, page
from antimode.web.review import get_calibration

_KEYS = [*"1234567890"]
views = APIRouter(route_class=PageRoute)


@views.get("/review")
def review(request: Request, service: TheService, criterion: str | None = None) -> Response:
    """It holds no answer. Its script asks the API for each."""
    question = service.review.question(criterion)
    names = [*question.labels]
    # A label that is a digit is its own key.
    keys = names if all(name in _KEYS for name in names) else [*_KEYS, *[""] * len(names)]
    criteria = [*service.config.questions]
    return page(request, "review", question=question, keys=keys, criteria=criteria)


@views.get("/calibration")
def calibration(
    request: Request, service: TheService, actor: Actor, criterion: str | None = None
) -> Response:
    found = get_calibration(request, service, actor, criterion)
    return page(request, "calibration", found=found, criteria=[*service.config.questions])
