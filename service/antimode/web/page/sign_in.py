"""Exchanging the token for a session cookie."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from antimode.errors import TooLargeError
from antimode.web.access import matches
from antimode.web.page.responses import page
from antimode.web.session import COOKIE, LIFETIME

router = APIRouter(include_in_schema=False)
_VIEW = re.compile(
    r"(distributions|examples|rollouts|(rollouts|alerts)/\w[\w.-]*)(\?[\w%&=+.:~*-]*)?", re.ASCII
)
_MAX_FORM = 8192


def _onward(view: str) -> RedirectResponse:
    """Only to a view of this page, so that a link to the sign-in cannot lead elsewhere."""
    return RedirectResponse(f"./{view if _VIEW.fullmatch(view) else ''}", 303)


def _form(request: Request, refused: bool) -> Response:
    return page(request, "sign_in", 403 if refused else 200, name="", refused=refused)


@router.get("/sign-in")
def show(request: Request, next: str = "") -> Response:
    return _form(request, refused=False) if request.app.state.sessions else _onward(next)


@router.post("/sign-in")
async def sign_in(request: Request, next: str = "") -> Response:
    # Anyone may post here, so the body has a much smaller limit than others.
    if int(request.headers.get("content-length", _MAX_FORM + 1)) > _MAX_FORM:
        raise TooLargeError(f"the form must declare a length of at most {_MAX_FORM} bytes")
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    state = request.app.state
    if not matches(form.get("token", "").strip(), state.settings.token):
        return _form(request, refused=True)
    response = _onward(next)
    cookie = await run_in_threadpool(state.sessions.issue)
    response.set_cookie(COOKIE, cookie, LIFETIME, secure=_came_by_tls(request), httponly=True)
    return response


def _came_by_tls(request: Request) -> bool:
    """Behind a proxy that ends TLS, the browser or the proxy says so."""
    said = request.headers.get("origin", ""), request.headers.get("x-forwarded-proto", "")
    return any(scheme.lower().startswith("https") for scheme in (*said, request.url.scheme))


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    sessions, cookie = request.app.state.sessions, request.cookies.get(COOKIE, "")
    if sessions and sessions.valid(cookie):
        sessions.end(cookie)
    response = RedirectResponse("./sign-in", 303)
    response.delete_cookie(COOKIE)
    return response
