"""The live views, but for those of rollouts."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from antimode.alerts import job as alerts
from antimode.config import Config
from antimode.errors import NotFoundError
from antimode.events.slices import ALL
from antimode.rollouts.status import Live
from antimode.runtime.reports import profile_of, status_of
from antimode.schema import moment, seconds_of
from antimode.team.audit import RETENTION
from antimode.web import team
from antimode.web.addressing import address_of
from antimode.web.dependencies import TheService
from antimode.web.page import review, rollouts, sign_in
from antimode.web.page.applications import cards_of
from antimode.web.page.assets import MEDIA_TYPES, asset
from antimode.web.page.deliveries import hook_troubles
from antimode.web.page.distributions import Choice, live_view, windows_for
from antimode.web.page.examples import Asked, examples_view
from antimode.web.page.responses import PageRoute, page
from antimode.web.readers import Reader

router = APIRouter(include_in_schema=False)
views = APIRouter(route_class=PageRoute)


@views.get("/")
def overview(request: Request) -> Response:
    address = address_of(request)
    if address.named is None and not address.found:
        return page(
            request, "applications", cards=cards_of(address.services), refused=address.refused_files
        )
    service, base = address.service, request.app.state.settings.public_url or str(request.base_url)
    window, now = windows_for(service.config)[0], moment(service.store.now())
    criteria = [metric.name for metric in service.config.metrics if metric.kind == "score"]
    rows = profile_of(service, seconds_of(window, "window"), slice=ALL).rows
    return page(
        request,
        "overview",
        flow=status_of(service),
        rollouts=Reader(request).rollouts(),
        alerts=Reader(request).alerts(),
        window=window,
        hook_troubles=hook_troubles(service.outbox.deliveries(), now),
        criteria={name: [row for row in rows if row.metric == name] for name in criteria},
        example=_first_event(service.config),
        address=base.rstrip("/") + f"/apps/{address.named}" * bool(address.named),
    )


@router.get("/apps/{name}")
def application(name: str) -> Response:
    """Its links are relative, so its address must end in a slash."""
    return RedirectResponse(f"./{quote(name, safe='')}/")


def _first_event(config: Config) -> dict[str, object]:
    """A sample event in which this rubric has something to score."""
    provided = [name for name, given in config.rubric.items() if given.type == "provided"]
    scores = {scale.name: scale.high for scale in config.criteria.scales if scale.name in provided}
    return {"variant": "v1", "output": "Yes", "reference": "Yes", "latency_ms": 640, **scores}


@views.get("/distributions")
def distributions(
    request: Request, service: TheService, choice: Annotated[Choice, Query()]
) -> Response:
    return page(
        request,
        "distributions",
        view=live_view(service, choice),
        metrics=[metric.name for metric in service.config.metrics],
        windows=sorted(windows_for(service.config), key=lambda name: seconds_of(name, "window")),
    )


@views.get("/alerts/{alert_id}")
def alert(request: Request, service: TheService, alert_id: str) -> Response:
    found = Reader(request).alert(alert_id)
    deliveries = service.outbox.deliveries(alerts.subject_of(found))
    now = moment(service.store.now())
    live = Live.of(service.rollouts.releases.get(found.rollout)) if found.rollout else None
    # A later promotion may have put another variant in the place of the one that is blamed.
    blamed = live if live and live.variant == found.variants[-1] else None
    return page(request, "alert", alert=found, deliveries=deliveries, now=now, live=blamed)


@views.get("/examples")
def examples(request: Request, service: TheService, wanted: Annotated[Asked, Query()]) -> Response:
    rubric = service.config.criteria
    return page(
        request,
        "examples",
        wanted=wanted,
        view=examples_view(service, wanted) if service.config.examples else None,
        criteria=[scale.name for scale in rubric.scales],
        judged=[scale.name for scale in rubric.scales if scale.takes_late_scores],
    )


@views.get("/audit")
def audit(request: Request, before: str | None = None) -> Response:
    log = team.get_audit(request, before=before)
    return page(request, "audit", log=log, is_first=before is None, days=RETENTION // 86400)


@router.get("/static/{name}")
def static(name: str) -> Response:
    if name not in MEDIA_TYPES:
        raise NotFoundError("there is no such file")
    # Links carry the file's hash, so a new release is never served from an old cache.
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(asset(name).text, 200, headers, MEDIA_TYPES[name])


router.include_router(views)
router.include_router(rollouts.views)
router.include_router(review.views)
router.include_router(sign_in.router)
