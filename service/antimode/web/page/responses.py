"""Views as HTTP responses."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.routing import APIRoute

from antimode.errors import InputError
from antimode.monitor.examples_config import LinksConfig
from antimode.schema import explain
from antimode.team.people import Role
from antimode.web.access.session import COOKIE
from antimode.web.addressing import address_of, root_of
from antimode.web.page.assets import LIVE_POLICY
from antimode.web.page.render import render

_HEADERS = {
    "Content-Security-Policy": LIVE_POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    address = address_of(request)
    config = address.found.config if address.found else None
    frame = {
        "name": config.name if config else "",
        "links": config.links if config else LinksConfig(),
        "keeps_text": bool(config and config.examples),
        "is_reviewed": bool(config and config.review),
        "person": address.person,
        "signed_in": address.person is not None and COOKIE in request.cookies,
        "reads_text": address.allows(Role.reviewer),
        "may_act": address.allows(Role.operator),
        "one_of_several": address.named is not None and len(address.services) > 1,
        "has_views": config is not None,
    }
    html = render(template, root=root_of(request), **frame | values)
    return HTMLResponse(html, status, _HEADERS)


def refusal(
    request: Request,
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    code: str | None = None,
    **frame: Any,
) -> Response:
    """A page for a person, and JSON for a program."""
    is_view = request.method == "GET" and isinstance(request.scope.get("route"), PageRoute)
    is_api = request.scope["path"].startswith(("/v1/", "/ofrep/"))
    if is_api or not (is_view or "text/html" in request.headers.get("accept", "")):
        return JSONResponse({"detail": detail} | ({"code": code} if code else {}), status, headers)
    response = page(request, "problem", status, problem=detail, **frame)
    response.headers.update(headers or {})
    return response


class PageRoute(APIRoute):
    """What is wrong with an address or a form is said in plain words."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_plainly(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                by_field = [{**problem, "loc": problem["loc"][1:2]} for problem in error.errors()]
                raise InputError(explain(by_field)) from None

        return handle_plainly
