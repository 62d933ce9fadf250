"""The application: routes, probes, and errors as HTTP statuses."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from antimode.errors import (
    AntimodeError,
    ConflictError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from antimode.runtime.service import Service
from antimode.schema import explain
from antimode.web import alerts, backups, events, examples, otlp, review, rollouts, team
from antimode.web.access.check import Access
from antimode.web.access.credentials import Credentials
from antimode.web.addressing import Addressing, Services, address_of
from antimode.web.bodies import Bodies
from antimode.web.controllers import argo, flagger, flags, ofrep
from antimode.web.metrics import Scrapes
from antimode.web.metrics.families import exposition
from antimode.web.page import routes as page
from antimode.web.page.responses import refusal
from antimode.web.settings import ServerSettings

_STATUSES = {TooLargeError: 413, NotFoundError: 404, ConflictError: 409, UnavailableError: 503}
_RETRY_AFTER = {"Retry-After": "5"}


def create_app(served: Service | Services, settings: ServerSettings) -> FastAPI:
    services = (lambda: {served.config.name: served}) if isinstance(served, Service) else served
    # The interactive API pages are off because they load their scripts from a CDN.
    app = FastAPI(title="Antimode", version=version("antimode"), docs_url=None, redoc_url=None)
    app.state.settings = settings
    app.state.credentials = Credentials(
        settings, lambda: {name: service.store for name, service in services().items()}
    )
    app.add_middleware(Bodies)
    app.add_middleware(Access, credentials=app.state.credentials)
    app.add_middleware(Addressing, services=services)
    app.exception_handler(AntimodeError)(_refusal)
    app.exception_handler(HTTPException)(_unrouted)
    app.exception_handler(RequestValidationError)(_invalid)
    _add_probes(app)
    if not any("api" in service.duties.roles for service in services().values()):
        app.get("/v1/status")(events.get_status)
        return app
    app.include_router(events.router)
    app.include_router(rollouts.router)
    app.include_router(alerts.router)
    app.include_router(examples.router)
    app.include_router(review.router)
    app.include_router(team.router)
    app.include_router(backups.router)
    app.include_router(argo.router)
    app.include_router(flagger.router)
    app.include_router(ofrep.router)
    app.include_router(flags.router)
    app.include_router(otlp.router)
    app.include_router(page.router)
    return app


def _add_probes(app: FastAPI) -> None:
    scrapes = Scrapes()

    @app.get("/metrics")
    def metrics(request: Request) -> Response:
        address = address_of(request)
        registry = scrapes.registry(address.meant, address.services)
        return Response(exposition(registry.collect()), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz")
    async def healthz(request: Request) -> JSONResponse:
        alive = all(service.health.alive for service in _probed(request))
        return JSONResponse({"alive": alive}, 200 if alive else 503)

    @app.get("/readyz")
    async def readyz(request: Request) -> JSONResponse:
        # Other trouble must not cut off ingest and flags. It is in /v1/status, and raises alerts.
        # Nor may one application's full log cut off the others.
        ready = any(service.log.takes_records for service in _probed(request))
        return JSONResponse({"ready": ready}, 200 if ready else 503)


def _probed(request: Request) -> list[Service]:
    """Probes need no token, so their refusal lists no names."""
    address = address_of(request)
    if address.named is not None and not address.found:
        raise NotFoundError("there is no such application")
    return [*address.meant.values()]


def _unrouted(request: Request, error: HTTPException) -> Response:
    detail = "there is nothing at this address" if error.status_code == 404 else error.detail
    return refusal(request, error.status_code, detail, error.headers)


def _refusal(request: Request, error: AntimodeError) -> Response:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    code = error.code if isinstance(error, NotFoundError) else None
    return refusal(request, status, str(error), _RETRY_AFTER if status == 503 else None, code)


def _invalid(request: Request, error: RequestValidationError) -> Response:
    detail = explain([{**problem, "loc": problem["loc"][1:]} for problem in error.errors()])
    if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
        detail += " (send a JSON body with `Content-Type: application/json`)"
    return refusal(request, 422, detail)
