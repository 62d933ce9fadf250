"""A browser's proof that it once gave the token. It is in the store, so every replica agrees."""

import hmac
import secrets
from collections.abc import Callable, Sequence

from fastapi import Request
from pydantic import SecretStr

from antimode.backends.store import Change, Store
from antimode.state.tables import SESSIONS

COOKIE = "antimode_session"
LIFETIME = 12 * 3600
_ENDS = "ends"


class Sessions:
    """One is good for every application, whichever of their `stores` has it."""

    def __init__(self, token: SecretStr, stores: Callable[[], Sequence[Store]]) -> None:
        self._key, self._stores = token.get_secret_value().encode(), stores

    def issue(self) -> str:
        cookie, change = secrets.token_urlsafe(32), Change()
        table = SESSIONS.part(self._name(cookie))
        table.put(change, _ENDS, self._stores()[0].now() + LIFETIME)
        change.expire(table.name, LIFETIME)
        self._stores()[0].commit(change)
        return cookie

    def valid(self, cookie: str) -> bool:
        table = SESSIONS.part(self._name(cookie))
        return any(s.now() < table.get(s, [_ENDS]).get(_ENDS, 0) for s in self._stores())

    def end(self, cookie: str) -> None:
        change = Change()
        change.delete(SESSIONS.part(self._name(cookie)).name, _ENDS)
        for store in self._stores():
            store.commit(change)

    def _name(self, cookie: str) -> str:
        """So the store holds no cookie, and a new token ends every session."""
        return hmac.new(self._key, cookie.encode(), "sha256").hexdigest()


def root_of(request: Request) -> str:
    """Every link is relative, so the page also works behind a proxy that strips a prefix."""
    path: str = request.scope["path"]
    return "../" * (path.count("/") - 1) or "./"
