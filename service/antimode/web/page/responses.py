"""Views as HTTP responses."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from antimode.errors import AntimodeError, NotFoundError, UnavailableError
from antimode.monitor.examples.config import LinksConfig
from antimode.schema import explain
from antimode.web.addressing import address_of
from antimode.web.page.assets import LIVE_POLICY
from antimode.web.page.render import render
from antimode.web.session import root_of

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
        "signed_in": request.app.state.sessions is not None,
        "one_of_several": address.named is not None and len(address.services) > 1,
        "has_views": config is not None,
    }
    html = render(template, root=root_of(request), **frame | values)
    return HTMLResponse(html, status, _HEADERS)


class PageRoute(APIRoute):
    """Shows a refusal as a page, where the API would answer with JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def shown(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                return page(request, "problem", 400, problem=explain(error.errors()))
            except AntimodeError as error:
                status = {NotFoundError: 404, UnavailableError: 503}.get(type(error), 400)
                return page(request, "problem", status, problem=str(error))

        return shown
