"""Lets a request in or refuses it, before its body is read."""

from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from antimode.errors import UnavailableError
from antimode.network import host_of, is_loopback
from antimode.runtime.config_files import variable_name
from antimode.team.people import LOCALHOST, Person
from antimode.web.access.credentials import Credentials
from antimode.web.access.machines import Machine
from antimode.web.access.proxy import NoRoleError
from antimode.web.access.routes import OF_MACHINES, PROBES, WITHOUT_A_TOKEN, least_role
from antimode.web.addressing import Address, address_of, root_of
from antimode.web.bodies import OTLP_PATHS
from antimode.web.page.responses import refusal


class Access:
    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app, self._credentials = app, credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        method, path, address = request.method, request.scope["path"], address_of(request)
        if PROBES.has(method, path):
            return None
        if method not in ("GET", "HEAD") and _from_another_site(request):
            return _refuse(request, 403, "a page on another origin may not call this API")
        if not self._credentials.are_needed:
            # A page can point a name of its own at loopback, and then counts as the same origin.
            if not is_loopback(host_of(f"//{request.headers.get('host', '')}")):
                return _refuse(
                    request, 403, "without ANTIMODE_TOKEN, call the service as localhost"
                )
            address.person = LOCALHOST
            return None
        if WITHOUT_A_TOKEN.has(method, path):
            return None
        try:
            caller = await self._credentials.caller(request)
        except UnavailableError:
            return _refuse(request, 503, "the store is away, so only ANTIMODE_TOKEN is known")
        except NoRoleError as error:
            return _refuse(request, 403, str(error))
        if caller is None:
            return _ask_for_a_token(request)
        if isinstance(caller, Machine):
            why = _why_not_machine(caller, address, method, path)
        else:
            why = _why_not_person(caller, address, method, path)
        return _refuse(request, 403, why) if why else None


def _why_not_person(person: Person, address: Address, method: str, path: str) -> str | None:
    address.person = person
    if only := person.application:
        if address.named not in (None, only) or only not in address.services:
            return f"this token is only for the application {only}"
        # For this request the service has no other, so no route can show one.
        address.only, address.services = only, {only: address.services[only]}
    if not person.may(least := least_role(method, path)):
        jobs = [job for job, (routes, _) in OF_MACHINES.items() if routes.has(method, path)]
        tokens = "".join(f" or the {job} token" for job in jobs)
        return f"this needs the role {least}{tokens}, and {person.name} is a {person.role}"
    return None


def _why_not_machine(machine: Machine, address: Address, method: str, path: str) -> str | None:
    if machine.variable and not _limit(address, machine.variable, path):
        return "this token is for another application, or the path names none"
    routes, otherwise = OF_MACHINES[machine.job]
    return None if routes.has(method, path) else otherwise


def _limit(address: Address, to: str, path: str) -> bool:
    """False if the request is not for that application. Spans may still name theirs."""
    address.only = next((name for name in address.services if variable_name(name) == to), None)
    if address.found:
        return address.found.config.name == address.only
    return bool(address.only) and address.named is None and path in OTLP_PATHS


def _from_another_site(request: Request) -> bool:
    """Browsers say where a request comes from. Other clients send neither header."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _ask_for_a_token(request: Request) -> Response:
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        view = f"{request.scope['path'][1:]}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"{root_of(request)}sign-in?{urlencode({'next': view})}", 303)
    if request.headers.get("authorization", "").lower().startswith("bearer "):
        return _refuse(request, 401, "this token is wrong, or no longer in force")
    return _refuse(request, 401, "send the token as `Authorization: Bearer TOKEN`")


def _refuse(request: Request, status: int, detail: str) -> Response:
    """Its page names no application, since anyone may get it."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    frame = {"name": "", "has_views": False, "one_of_several": False, "may_act": False}
    return refusal(request, status, detail, headers, code=None, **frame)
