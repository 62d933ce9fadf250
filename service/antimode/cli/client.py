"""Calling a running service."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import httpx
import typer
from pydantic import BaseModel, ValidationError

from antimode.errors import AntimodeError, InputError, NotFoundError, UnavailableError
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
    with requesting(url, path, body, **query) as response:
        try:
            return answer.model_validate_json(response.read())
        except ValidationError:
            raise InputError(_not_ours(response)) from None


@contextmanager
def requesting(
    url: str, path: str, body: dict[str, Any] | None = None, **query: Any
) -> Iterator[httpx.Response]:
    """Gives a successful response, whose body is still to be read."""
    token = os.environ.get("ANTIMODE_TOKEN")
    try:
        with (
            httpx.Client(mounts=unproxied([url]), timeout=30) as client,
            client.stream(
                "GET" if body is None else "POST",
                url.rstrip("/") + path,
                json=body and {key: value for key, value in body.items() if value is not None},
                params={key: value for key, value in query.items() if value is not None},
                headers={"Authorization": f"Bearer {token}"} if token else None,
            ) as response,
        ):
            if not response.is_success:
                raise _error_in(response, bool(token))
            yield response
    except (httpx.UnsupportedProtocol, httpx.InvalidURL):
        raise InputError(f"--url: expected an address such as {DEFAULT_URL}") from None
    except httpx.HTTPError as error:
        cause = type(error).__name__
        raise UnavailableError(f"cannot reach the service ({cause}); check --url") from None


def _error_in(response: httpx.Response, has_token: bool) -> AntimodeError:
    if response.status_code == 401:
        if has_token:
            return InputError("the service does not take the token in ANTIMODE_TOKEN")
        return InputError("the service needs its token: set ANTIMODE_TOKEN")
    try:
        refusal = _Refusal.model_validate_json(response.read())
    except ValidationError:
        refusal = _Refusal(detail=_not_ours(response))
    if refusal.code == NotFoundError.code:
        return NotFoundError(refusal.detail)
    return (UnavailableError if response.is_server_error else InputError)(refusal.detail)


def _not_ours(response: httpx.Response) -> str:
    return f"the answer (status {response.status_code}) is not Antimode's; check --url"


class _Refusal(BaseModel):
    detail: str
    code: str | None = None
