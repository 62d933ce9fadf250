"""The views of rollouts, and the actions that they send."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from antimode.errors import ConflictError
from antimode.guard.decision import Decision
from antimode.guard.rollout import Override, Rollout
from antimode.rollouts.admission import one_way_hooks
from antimode.rollouts.status import subject_of
from antimode.rubric.batch import OVERFLOW, SHADOW
from antimode.schema import moment
from antimode.state.tables import ATTEMPTS, LABELS
from antimode.web import rollouts as api
from antimode.web.dependencies import Actor, TheService
from antimode.web.page import start
from antimode.web.page.advice import advice_for, offers_for
from antimode.web.page.decision import DecisionView
from antimode.web.page.deliveries import told
from antimode.web.page.responses import PageRoute, page
from antimode.web.page.standing import Standing
from antimode.web.readers import Reader
from antimode.web.rollouts import OverrideRequest

views = APIRouter(route_class=PageRoute)
views.include_router(start.views)


@views.get("/rollouts")
def all_rollouts(request: Request, service: TheService) -> Response:
    seen = LABELS.read(service.store).variants(service.store.now() - 86400).values()
    return page(
        request,
        "rollouts",
        rollouts=Reader(request).rollouts(),
        live=service.rollouts.live(),
        variants=sorted(name for name in seen if not name.endswith((SHADOW, OVERFLOW))),
        usual_steps=start.USUAL_STEPS,
    )


@views.get("/rollouts/{name}")
def rollout(
    request: Request,
    service: TheService,
    name: str,
    attempt: int | None = None,
    every_check: Annotated[bool, Query(alias="all")] = False,
) -> Response:
    rollouts, now = service.rollouts, moment(service.store.now())
    chosen = latest = rollouts.latest(name)
    if attempt not in (None, latest.attempt):
        chosen = ATTEMPTS.decode(rollouts.stored(rollouts.get(name, attempt).id))
    reader = Reader(request)
    status = reader.rollout(rollouts.status(chosen))
    is_read = rollouts.releases.defaults_of(name) is not None
    standing = Standing(reader.rollout(chosen), status, latest.attempt, status.live, is_read)
    deliveries = service.outbox.deliveries(subject_of(chosen))
    heard = told(deliveries, now, standing.announced)
    return page(
        request,
        "rollout",
        rollout=status,
        standing=standing,
        view=DecisionView(status, status.transitions, status.offline, standing.override),
        advice=advice_for(standing, heard),
        offers=[
            o
            for o in offers_for(standing)
            if not one_way_hooks(chosen, o.action, service.config.hooks)
        ],
        heard=heard,
        deliveries=deliveries,
        now=now,
        every_check=every_check,
    )


# Each action comes with what the person was looking at, and is refused if that has changed.


@views.post("/rollouts/{name}/rollback", status_code=204)
def roll_back(
    service: TheService, actor: Actor, name: str, request: OverrideRequest, attempt: int
) -> None:
    api.roll_back(service, actor, name, request, attempt)


@views.post("/rollouts/{name}/forget", status_code=204)
def forget(
    service: TheService, actor: Actor, name: str, request: OverrideRequest, variant: str
) -> None:
    live = service.rollouts.releases.get(name).live
    if live is None or live.variant != variant:
        raise ConflictError(f"{variant} is no longer live")
    api.forget(service, actor, name, request)


@views.post("/rollouts/{name}/restart", status_code=201)
def restart(
    service: TheService, actor: Actor, name: str, request: OverrideRequest, attempt: int
) -> dict[str, str]:
    _must_be(attempt, service.rollouts.latest(name))
    started = api.restart_rollout(service, actor, name, request)
    return {"view": f"../{name}?attempt={started.attempt}"}


@views.post("/rollouts/{name}/{action}", status_code=204)
def override(
    service: TheService,
    actor: Actor,
    name: str,
    action: Override,
    request: OverrideRequest,
    attempt: int,
    stops: int = 0,
    passed: bool = False,
) -> None:
    def edit(rollout: Rollout, decision: Decision) -> None:
        _must_be(attempt, rollout)
        unseen = sum(entry.action in ("stop", "withdraw") for entry in rollout.trail) != stops
        if unseen and action in ("promote", "resume"):
            raise ConflictError(
                f"the rollout has been stopped since you chose to {action}; see why"
            )
        would_pass = rollout.verdict == "stop" and decision.progress and decision.progress.passed
        if action == "resume" and would_pass and not passed:
            raise ConflictError(
                "the evidence has passed this step since you chose to resume; cancel, and press "
                "Resume again to see what would follow"
            )
        by, now = actor.in_trail(request.by), service.store.now()
        rollout.override(action, request.reason, by, now, decision.canary_units)

    service.rollouts.change(name, edit)
    actor.did(action, name, request.reason)


def _must_be(attempt: int, latest: Rollout) -> None:
    if latest.attempt != attempt:
        raise ConflictError(f"attempt {attempt} has ended, and attempt {latest.attempt} began")
