"""The application: routes, probes, and errors as HTTP statuses."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from antimode.errors import (
    AntimodeError,
    ConflictError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from antimode.runtime.service import Service
from antimode.schema import explain
from antimode.web import alerts, events, examples, otlp, rollouts
from antimode.web.access import Access
from antimode.web.bodies import Bodies
from antimode.web.controllers import argo, flagger, flags, ofrep
from antimode.web.metrics import registry_of
from antimode.web.page import routes as page
from antimode.web.refusals import Refusals
from antimode.web.roles import RoleTokens
from antimode.web.session import Sessions
from antimode.web.settings import ServerSettings

_STATUSES = {TooLargeError: 413, NotFoundError: 404, ConflictError: 409, UnavailableError: 503}
_RETRY_AFTER = {"Retry-After": "5"}


def create_app(service: Service, settings: ServerSettings) -> FastAPI:
    # The interactive API pages are off because they load their scripts from a CDN.
    app = FastAPI(title="Antimode", version=version("antimode"), docs_url=None, redoc_url=None)
    app.state.service = service
    app.state.settings, app.state.roles = settings, RoleTokens()
    app.state.sessions = Sessions(settings.token, service.store) if settings.token else None
    app.add_middleware(Bodies)
    app.add_middleware(Access, settings=settings, roles=app.state.roles)
    app.add_middleware(Refusals, count=service.ingest.count_refused)
    app.exception_handler(AntimodeError)(_refusal)
    app.exception_handler(RequestValidationError)(_invalid)
    app.include_router(events.router)
    app.include_router(rollouts.router)
    app.include_router(alerts.router)
    app.include_router(examples.router)
    app.include_router(argo.router)
    app.include_router(flagger.router)
    app.include_router(ofrep.router)
    app.include_router(flags.router)
    app.include_router(otlp.router)
    app.include_router(page.router)

    registry = registry_of(service)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz")
    async def healthz() -> JSONResponse:
        return JSONResponse({"alive": service.alive}, 200 if service.alive else 503)

    @app.get("/readyz")
    async def readyz() -> JSONResponse:
        # Other trouble must not cut off ingest and flags. It is in /v1/status, and raises alerts.
        ready = service.log.takes_records
        return JSONResponse({"ready": ready}, 200 if ready else 503)

    return app


def _refusal(_: Request, error: AntimodeError) -> JSONResponse:
    status = _STATUSES.get(type(error), 400)
    return JSONResponse({"detail": str(error)}, status, _RETRY_AFTER if status == 503 else None)


def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    detail = explain([{**problem, "loc": problem["loc"][1:]} for problem in error.errors()])
    if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
        detail += " (send a JSON body with `Content-Type: application/json`)"
    return JSONResponse({"detail": detail}, 422)
