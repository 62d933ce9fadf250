"""The views of rollouts, and the actions that they send."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from antimode.errors import ConflictError
from antimode.guard.decision import Decision
from antimode.guard.rollout import Override, Rollout
from antimode.guard.spec import RolloutSpec
from antimode.rubric.batch import OVERFLOW, SHADOW
from antimode.schema import moment
from antimode.state import rollout_status
from antimode.state.tables import ATTEMPTS, LABELS
from antimode.web.dependencies import TheService
from antimode.web.page.decision import DecisionView
from antimode.web.page.responses import PageRoute, page
from antimode.web.rollouts import OverrideRequest

views = APIRouter(route_class=PageRoute)


@views.get("/rollouts")
def all_rollouts(request: Request, service: TheService) -> Response:
    seen = LABELS.read(service.store).variants(service.store.now() - 86400).values()
    variants = sorted(name for name in seen if not name.endswith((SHADOW, OVERFLOW)))
    return page(request, "rollouts", rollouts=service.rollouts.summaries(), variants=variants)


@views.get("/rollouts/{name}")
def rollout(
    request: Request,
    service: TheService,
    name: str,
    attempt: int | None = None,
    every_check: Annotated[bool, Query(alias="all")] = False,
) -> Response:
    status = service.rollouts.get(name, attempt)
    subject = rollout_status.subject_of(ATTEMPTS.decode(service.rollouts.stored(status.id)))
    return page(
        request,
        "rollout",
        rollout=status,
        view=DecisionView(status, status.transitions, status.offline),
        latest=service.rollouts.latest(name).attempt,
        deliveries=service.outbox.deliveries(subject),
        now=moment(service.store.now()),
        every_check=every_check,
    )


@views.post("/rollouts", status_code=201)
def start(service: TheService, spec: RolloutSpec) -> dict[str, str]:
    started = service.starts.start(spec)
    return {"view": f"rollouts/{started.name}?attempt={started.attempt}"}


@views.post("/rollouts/{name}/{action}", status_code=204)
def override(
    service: TheService,
    name: str,
    action: Override,
    request: OverrideRequest,
    attempt: int,
    stops: int = 0,
) -> None:
    """`attempt` and its number of `stops` are what the person was looking at."""

    def edit(rollout: Rollout, decision: Decision) -> None:
        if rollout.attempt != attempt:
            raise ConflictError(f"attempt {attempt} has ended, and attempt {rollout.attempt} began")
        unseen = sum(entry.action == "stop" for entry in rollout.trail) != stops
        if unseen and action in ("promote", "resume"):
            raise ConflictError(
                f"the rollout has been stopped since you chose to {action}; see why"
            )
        rollout.override(
            action, request.reason, request.by, service.store.now(), decision.canary_units
        )

    service.rollouts.change(name, edit)
