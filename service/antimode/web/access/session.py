"""A browser's proof that it once gave a token. It is in the store, so every replica agrees."""

import hmac
import secrets

from antimode.backends.store import Change
from antimode.state.tables import SESSIONS
from antimode.team.tokens import Stores

COOKIE = "antimode_session"
LIFETIME = 12 * 3600
SHARED = "ends"
"""In a session, it stands for the hash of ANTIMODE_TOKEN, which may be short enough to guess."""


class Sessions:
    """One is good for every application, whichever of their `stores` has it."""

    def __init__(self, key: str, stores: Stores) -> None:
        self._key, self._stores = key.encode(), stores

    def issue(self, token_hash: str) -> str:
        # On a full disk, a person must still be able to sign in and revert.
        cookie, change = secrets.token_urlsafe(32), Change(urgent=True, deferrable=True)
        store, table = next(iter(self._stores().values())), SESSIONS.part(self._name(cookie))
        table.put(change, token_hash, store.now() + LIFETIME)
        change.expire(table.name, LIFETIME)
        store.commit(change)
        return cookie

    def token_hash(self, cookie: str) -> str | None:
        """Of the token that began the session. None if the session has ended."""
        table = SESSIONS.part(self._name(cookie))
        for store in self._stores().values():
            for token_hash, ends in table.read(store).items():
                if store.now() < ends:
                    return token_hash
        return None

    def end(self, cookie: str) -> None:
        if (token_hash := self.token_hash(cookie)) is not None:
            change = Change(urgent=True, deferrable=True)
            change.delete(SESSIONS.part(self._name(cookie)).name, token_hash)
            for store in self._stores().values():
                store.commit(change)

    def _name(self, cookie: str) -> str:
        """So the store holds no cookie, and a new ANTIMODE_TOKEN ends every session."""
        return hmac.new(self._key, cookie.encode(errors="replace"), "sha256").hexdigest()
