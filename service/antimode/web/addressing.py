"""Which application a request is for: the one in `/apps/NAME/`, or else the only one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antimode.errors import InputError, NotFoundError
from antimode.runtime.service import Service
from antimode.team.people import Person, Role
from antimode.web.bodies import INGEST_PATHS, OTLP_PATHS

Services = Callable[[], Mapping[str, Service]]
"""Gives the applications that run now, by name."""
_PREFIX, _KEY = "/apps/", "antimode.address"


@dataclass
class Address:
    services: Mapping[str, Service]
    named: str | None
    only: str | None = None
    """The application to which the request's token is limited."""
    person: Person | None = None
    """Who is calling. None for a machine, and where anyone may call."""
    is_stray: bool = False
    """Its spans were read, and some are of none of the applications."""

    def allows(self, least: Role) -> bool:
        return self.person is not None and self.person.may(least)

    @property
    def found(self) -> Service | None:
        if self.named is None and len(self.services) == 1:
            return next(iter(self.services.values()))
        return self.services.get(self.named or "")

    @property
    def service(self) -> Service:
        if found := self.found:
            return found
        names = ", ".join(sorted(self.services))
        if self.named is not None:
            raise NotFoundError(f"there is no application '{self.named}'; this service has {names}")
        raise InputError(
            f"this service has several applications: {names}. "
            "Put /apps/NAME before the path, or give the command --app NAME"
        )

    @property
    def meant(self) -> Mapping[str, Service]:
        """The application that the address names, or all of them if it names none."""
        return self.services if self.named is None else {self.named: self.service}

    @property
    def refused_files(self) -> list[str]:
        """Why files that are no application's were refused. One application's token sees none."""
        own = (service.refused_files for service in self.services.values() if not self.only)
        return next(own, [])

    def count_refused(self, path: str, status: int) -> None:
        """Where the owner is unknown, each application that might have been meant shows it."""
        if service := self.found:
            service.ingest.count_refused(path, status)
            return
        could_be_ours = self.named is None and path in OTLP_PATHS and not self.is_stray
        route = path if could_be_ours else f"{_PREFIX}(unknown){path}"
        for name, service in self.services.items():
            if self.only in (None, name):
                service.ingest.count_refused(route, status)


def address_of(request: Request) -> Address:
    address: Address = request.scope[_KEY]
    return address


def root_of(request: Request) -> str:
    """Every link is relative, so the page also works behind a proxy that strips a prefix."""
    path: str = request.scope["path"]
    return "../" * (path.count("/") - 1) or "./"


async def _redirecting(scope: Scope, send: Send, message: Message) -> None:
    """The router drops a trailing slash, and knows of no prefix. A relative address keeps any."""
    if message.get("status") == 307:
        path, query = scope["path"].rstrip("/"), scope["query_string"].decode("latin-1")
        up, last = "../" * (len(scope["path"]) - len(path)), quote(path.rpartition("/")[2])
        MutableHeaders(scope=message)["location"] = up + last + f"?{query}" * bool(query)
    await send(message)


class Addressing:
    """Takes the application off the path, so that every route and rule is written once.

    It also counts the requests with events that were refused whole, whoever refused them.
    """

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        named, path = None, scope["path"]
        if path.startswith(_PREFIX) and "/" in path[len(_PREFIX) :]:
            named, rest = path[len(_PREFIX) :].split("/", 1)
            path = f"/{rest}"
        address = Address(self._services(), named)
        scope = {**scope, "path": path, _KEY: address}
        if path.endswith("/") and path.strip("/"):
            send = partial(_redirecting, scope, send)
        if scope["method"] != "POST" or not path.startswith(("/v1/", "/rollouts/")):
            return await self._app(scope, receive, send)

        async def noting(message: Message) -> None:
            if status := message.get("status"):
                if status >= 400 and path in INGEST_PATHS:
                    address.count_refused(path, status)
                if service := address.found:
                    service.rest.wake()
            await send(message)

        return await self._app(scope, receive, noting)
