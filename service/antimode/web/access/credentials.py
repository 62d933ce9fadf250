"""Whose token, cookie or proxy's word a request carries."""

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from antimode.team.people import SHARED_TOKEN, Person
from antimode.team.tokens import Stores, Tokens, hash_of
from antimode.web.access.machines import Machine, MachineTokens, matches
from antimode.web.access.proxy import ProxySettings
from antimode.web.access.session import COOKIE, SHARED, Sessions
from antimode.web.settings import ServerSettings


class Credentials:
    def __init__(self, settings: ServerSettings, stores: Stores) -> None:
        self._shared, self._proxy = settings.token, ProxySettings.checked(settings)
        self._machines = list(MachineTokens.checked(settings).machines(settings))
        self.tokens = Tokens(stores)
        self.sessions = Sessions(self._shared.get_secret_value() if self._shared else "", stores)

    @property
    def are_needed(self) -> bool:
        return self._shared is not None

    async def caller(self, request: Request) -> Person | Machine | None:
        """Tokens from the environment need no store, so they work while it is away."""
        if person := self._proxy.person(request.headers):
            return person
        if "authorization" not in request.headers:
            cookie = _cookie(request)
            return await run_in_threadpool(self._signed_in, cookie) if cookie else None
        scheme, _, token = request.headers["authorization"].partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        return self._configured(token) or await run_in_threadpool(self.tokens.holder_of, token)

    def admits_controller(self, token: str) -> bool:
        own = (secret for machine, secret in self._machines if machine.job == "controller")
        return not self.are_needed or any(matches(token, s) for s in (self._shared, *own))

    def sign_in(self, token: str) -> str | None:
        """The cookie of a new session, if that is a person's token."""
        if matches(token, self._shared):
            return self.sessions.issue(SHARED)
        return self.sessions.issue(hash_of(token)) if self.tokens.holder_of(token) else None

    def _configured(self, token: str) -> Person | Machine | None:
        if matches(token, self._shared):
            return SHARED_TOKEN
        return next((machine for machine, own in self._machines if matches(token, own)), None)

    def _signed_in(self, cookie: str) -> Person | None:
        """The token is looked up anew, so that its sessions end with it."""
        if (hashed := self.sessions.token_hash(cookie)) is None:
            return None
        return SHARED_TOKEN if hashed == SHARED else self.tokens.holder(hashed)


def _cookie(request: Request) -> str | None:
    """A browser adds the cookie by itself, so a change must also say where it comes from."""
    has_source = "origin" in request.headers or "sec-fetch-site" in request.headers
    return request.cookies.get(COOKIE) if has_source or request.method in ("GET", "HEAD") else None
