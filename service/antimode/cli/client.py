"""Calling a running service."""

import getpass
import os
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import httpx
import typer
from pydantic import BaseModel, ValidationError

from antimode.errors import InputError, NotFoundError, UnavailableError
from antimode.network import unproxied
from antimode.web import DEFAULT_PORT

Model = TypeVar("Model", bound=BaseModel)
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


def _note_application(context: typer.Context, name: str | None) -> None:
    context.meta["application"] = name


def _of_application(context: typer.Context, url: str) -> str:
    name = context.meta.get("application")
    return f"{url.rstrip('/')}/apps/{quote(name, safe='')}" if name else url


Application = Annotated[
    str | None,
    typer.Option(
        "--app",
        envvar="ANTIMODE_APP",
        is_eager=True,
        callback=_note_application,
        help="Which application, if the service has several.",
    ),
]
"""It takes effect through the command's `ServiceUrl`."""
ServiceUrl = Annotated[
    str,
    typer.Option(
        envvar="ANTIMODE_URL",
        callback=_of_application,
        help="The service. Its token is ANTIMODE_TOKEN.",
    ),
]
By = Annotated[
    str | None,
    typer.Option(help="Who, for the trail, unless the token has a name. Default: your login."),
]


def login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def call(
    url: str, path: str, answer: type[Model], body: dict[str, Any] | None = None, **query: Any
) -> Model:
    """GET, or with a body POST. Absent values are left out of both."""
    token = os.environ.get("ANTIMODE_TOKEN")
    try:
        with httpx.Client(mounts=unproxied([url]), timeout=30) as client:
            response = client.request(
                "GET" if body is None else "POST",
                url.rstrip("/") + path,
                json=body and {key: value for key, value in body.items() if value is not None},
                params={key: value for key, value in query.items() if value is not None},
                headers={"Authorization": f"Bearer {token}"} if token else None,
            )
    except (httpx.UnsupportedProtocol, httpx.InvalidURL):
        raise InputError(f"--url: expected an address such as {DEFAULT_URL}") from None
    except httpx.HTTPError as error:
        cause = type(error).__name__
        raise UnavailableError(f"cannot reach the service ({cause}); check --url") from None
    try:
        if response.is_success:
            return answer.model_validate_json(response.content)
        refusal = _Refusal.model_validate_json(response.content)
    except ValidationError:
        detail = f"the answer (status {response.status_code}) is not Antimode's; check --url"
        refusal = _Refusal(detail=detail)
    if response.status_code == 401:
        if token:
            raise InputError("the service does not take the token in ANTIMODE_TOKEN")
        raise InputError("the service needs its token: set ANTIMODE_TOKEN")
    if refusal.code == NotFoundError.code:
        raise NotFoundError(refusal.detail)
    raise (UnavailableError if response.is_server_error else InputError)(refusal.detail)


class _Refusal(BaseModel):
    detail: str
    code: str | None = None
