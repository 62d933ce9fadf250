"""Exchanging a token for a session cookie."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from antimode.errors import TooLargeError
from antimode.web.access.session import COOKIE, LIFETIME
from antimode.web.page.responses import page

router = APIRouter(include_in_schema=False)
_VIEW = re.compile(
    r"(distributions|examples|rollouts|audit|review|calibration|(rollouts|alerts)/\w[\w.-]*)(\?[\w%&=+.:~*-]*)?",
    re.ASCII,
)
_MAX_FORM = 8192


def _onward(view: str) -> RedirectResponse:
    """Only to a view of this page, so that a link to the sign-in cannot lead elsewhere."""
    return RedirectResponse(f"./{view if _VIEW.fullmatch(view) else ''}", 303)


def _form(request: Request, refused: bool) -> Response:
    return page(request, "sign_in", 403 if refused else 200, name="", refused=refused)


@router.get("/sign-in")
def show(request: Request, next: str = "") -> Response:
    return _form(request, refused=False) if request.app.state.settings.token else _onward(next)


@router.post("/sign-in")
async def sign_in(request: Request, next: str = "") -> Response:
    # Anyone may post here, so the body has a much smaller limit than others.
    if int(request.headers.get("content-length", _MAX_FORM + 1)) > _MAX_FORM:
        raise TooLargeError(f"the form must declare a length of at most {_MAX_FORM} bytes")
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    token = form.get("token", "").strip()
    if not (cookie := await run_in_threadpool(request.app.state.credentials.sign_in, token)):
        return _form(request, refused=True)
    response = _onward(next)
    response.set_cookie(COOKIE, cookie, LIFETIME, secure=_came_by_tls(request), httponly=True)
    return response


def _came_by_tls(request: Request) -> bool:
    """Behind a proxy that ends TLS, the browser or the proxy says so."""
    said = request.headers.get("origin", ""), request.headers.get("x-forwarded-proto", "")
    return any(scheme.lower().startswith("https") for scheme in (*said, request.url.scheme))


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    request.app.state.credentials.sessions.end(request.cookies.get(COOKIE, ""))
    response = RedirectResponse("./sign-in", 303)
    response.delete_cookie(COOKIE)
    return response
