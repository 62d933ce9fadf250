"""Events in, and the rolling profile out."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from antimode.errors import InputError
from antimode.events.decode import split_body
from antimode.guard.plan import Plan
from antimode.ingest.ingest import Receipt
from antimode.monitor.profile import Profile
from antimode.runtime.changes import Effects, effects_of
from antimode.runtime.reports import Status, profile_of, status_of
from antimode.schema import PositiveDuration, suggest
from antimode.web.addressing import address_of
from antimode.web.bodies import work_on_body
from antimode.web.dependencies import TheService

router = APIRouter(prefix="/v1")


@router.post("/events", status_code=202)
async def post_events(service: TheService, request: Request) -> Receipt:
    """One event, an array or JSON Lines. Answers once the accepted ones are durable."""
    return await work_on_body(
        request, lambda body: service.ingest.accept(split_body(body)), service.config.name
    )


@router.post("/scores", status_code=202)
async def post_scores(service: TheService, request: Request) -> Receipt:
    """Late scores, each `{id, variant, scores}`: one, an array or JSON Lines."""
    return await work_on_body(
        request, lambda body: service.ingest.accept_scores(split_body(body)), service.config.name
    )


@router.get("/profile")
def get_profile(
    service: TheService,
    window: Annotated[PositiveDuration, Query()] = 3600,
    variant: str | None = None,
    slice: str | None = None,
    metric: str | None = None,
    limit: Annotated[int | None, Query(ge=1, le=10_000)] = None,
    after: str | None = None,
) -> Profile:
    """With `limit`, a page of so many rows. Its `next` is the `after` of the following page."""
    metrics = [metric.name for metric in service.config.metrics]
    if metric is not None and metric not in metrics:
        raise InputError(f"unknown metric '{metric}'; {suggest(metric, metrics)}")
    return profile_of(service, window, variant, slice, metric, limit, after)


class ConfigCheck(BaseModel):
    plan: Plan


@router.post("/config/check", include_in_schema=False)
def check_config(service: TheService, given: ConfigCheck) -> Effects:
    """For `antimode config check`. It changes nothing."""
    return effects_of(given.plan, service)


@router.get("/apps")
def list_applications(request: Request) -> dict[str, list[str]]:
    """With `refused`, while a file that is no application's cannot be applied."""
    address = address_of(request)
    refused = {"refused": address.refused_files} if address.refused_files else {}
    return {"applications": sorted(address.services)} | refused


@router.get("/status")
def get_status(service: TheService) -> Status:
    return status_of(service)
