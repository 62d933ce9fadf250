"""Who may call what, decided before a request's body is read."""

import secrets
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from antimode.errors import UnavailableError
from antimode.runtime.config_files import variable_name
from antimode.web.addressing import Address, address_of
from antimode.web.bodies import INGEST_PATHS, OTLP_PATHS
from antimode.web.page.responses import refusal
from antimode.web.roles import RoleTokens
from antimode.web.session import COOKIE, root_of
from antimode.web.settings import ServerSettings, is_loopback

_OPEN = {"/healthz", "/readyz"}
_INGEST = {("POST", path) for path in INGEST_PATHS} | {("GET", "/v1/flags")}
_OFREP, _FLAGGER = "/ofrep/v1/evaluate/flags/", "/v1/flagger/"


class Access:
    """Every route is closed unless it is listed here, so a new one cannot be left open."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, roles: RoleTokens) -> None:
        self._app, self._settings, self._roles = app, settings, roles

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        path, settings = request.scope["path"], self._settings
        if path in _OPEN:
            return None
        if request.method not in ("GET", "HEAD") and _from_another_site(request):
            return _refuse(request, 403, "a page on another origin may not call this API")
        if not settings.token:
            # A page can point a name of its own at loopback, and then counts as the same origin.
            if not is_loopback(_hostname(request.headers.get("host", ""))):
                return _refuse(
                    request, 403, "without ANTIMODE_TOKEN, call the service as localhost"
                )
            return None
        if path.startswith(_FLAGGER):
            return None  # Flagger cannot send a header, so its router finds the token in the body.
        if path in ("/sign-in", "/sign-out") or path.startswith("/static/"):
            return None
        try:
            if "authorization" not in request.headers and await _is_signed_in(request):
                return None
        except UnavailableError:
            return _refuse(request, 503, "the store is away, so a session cannot be checked")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if matches(given, settings.token):
            return None
        limited = [name for name, t in self._roles.ingest_tokens.items() if matches(given, t)]
        if limited and not _limit(address_of(request), limited[0], path):
            return _refuse(
                request, 403, "this token is for another application, or the path names none"
            )
        if limited or matches(given, settings.ingest_token):
            allowed = (request.method, path) in _INGEST or path.startswith(_OFREP)
            return (
                None if allowed else _refuse(request, 403, "the ingest token may only send events")
            )
        for only, token in self._roles.by_path().items():
            if matches(given, token):
                return (
                    None
                    if path == only
                    else _refuse(request, 403, f"this token is only for {only}")
                )
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            view = f"{path[1:]}?{request.url.query}".rstrip("?")
            return RedirectResponse(f"{root_of(request)}sign-in?{urlencode({'next': view})}", 303)
        return _refuse(request, 401, "send the token as `Authorization: Bearer TOKEN`")


def _limit(address: Address, to: str, path: str) -> bool:
    """False if the request is not for that application. Spans may still name theirs."""
    address.only = next((name for name in address.services if variable_name(name) == to), None)
    if address.found:
        return address.found.config.name == address.only
    return bool(address.only) and address.named is None and path in OTLP_PATHS


def matches(given: str, token: SecretStr | None) -> bool:
    return bool(token and secrets.compare_digest(given.encode(), token.get_secret_value().encode()))


async def _is_signed_in(request: Request) -> bool:
    """A browser adds the cookie by itself, so a change must also say where it comes from."""
    has_source = "origin" in request.headers or "sec-fetch-site" in request.headers
    cookie = request.cookies.get(COOKIE)
    if not cookie or not (has_source or request.method in ("GET", "HEAD")):
        return False
    return bool(await run_in_threadpool(request.app.state.sessions.valid, cookie))


def _from_another_site(request: Request) -> bool:
    """Browsers say where a request comes from. Other clients send neither header."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _refuse(request: Request, status: int, detail: str) -> Response:
    """Its page names no application, since anyone may get it."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    frame = {"name": "", "has_views": False, "one_of_several": False, "signed_in": False}
    return refusal(request, status, detail, headers, code=None, **frame)
