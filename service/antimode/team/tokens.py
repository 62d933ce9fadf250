"""People's tokens. The store has only their hashes.

Each application has a store of its own. Every token is copied to all of them, and a revocation
in any one counts. So an application that comes back with old data revives no token.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial

from pydantic import BaseModel

from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Table
from antimode.errors import ConflictError, NotFoundError, UnavailableError
from antimode.schema import moment, suggest
from antimode.team.people import Person, Role

Stores = Callable[[], Mapping[str, Store]]
"""Gives the store of each application that runs now, by its name."""
_PREFIX = "antimode_"
"""Lets a secret scanner know a token, and spares the store a look-up for any other text."""
_MAX_TOKENS = 1000
_LAST_MADE = "service", "tokens"
"""Changes with each new token, so that two cannot claim one name."""


class Token(BaseModel):
    name: str
    role: Role
    application: str | None
    created: datetime
    by: str
    revoked: datetime | None = None

    @property
    def holder(self) -> Person:
        return Person(self.name, self.role, self.application)


class NewToken(Token):
    token: str
    """It is given this once."""


class TokenList(BaseModel):
    tokens: list[Token]


TOKENS = Table("tokens", Token, "json")
"""By hash. A revoked one stays."""


def hash_of(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    def holder_of(self, token: str) -> Person | None:
        return self.holder(hash_of(token)) if token.startswith(_PREFIX) else None

    def holder(self, hashed: str) -> Person | None:
        """The stores are asked every time, so a revocation holds at once on every replica."""
        found = _merged(TOKENS.get(store, [hashed]) for store in self._stores().values())
        token = found.get(hashed)
        return token.holder if token and not token.revoked else None

    def in_force(self, application: str | None) -> list[Token]:
        """All of them, or the ones that are limited to an application."""
        return sorted(self._in_force(application).values(), key=lambda token: token.name)

    def create(self, name: str, role: Role, application: str | None, by: str) -> NewToken:
        store, secret = self._first_store(), _PREFIX + secrets.token_urlsafe(32)
        now = moment(store.now())
        token = Token(name=name, role=role, application=application, created=now, by=by)

        def claim_name(change: Change) -> None:
            change.expect(*_LAST_MADE, store.get(_LAST_MADE[0], [_LAST_MADE[1]])[0])
            names = [other.name.casefold() for other in self._in_force(None).values()]
            if name.casefold() in names:
                raise ConflictError(f"there is a token named '{name}'; revoke it first")
            if len(names) >= _MAX_TOKENS:
                raise ConflictError(f"there are {_MAX_TOKENS:,} tokens, which is the limit")
            change.put(*_LAST_MADE, secrets.token_bytes(8))
            TOKENS.put(change, hash_of(secret), token)

        transact(store, claim_name)
        self.spread()
        return NewToken(**dict(token), token=secret)

    def revoke(self, name: str, application: str | None) -> Token:
        store, in_force = self._first_store(), self._in_force(application)
        named = {key: t for key, t in in_force.items() if t.name.casefold() == name.casefold()}
        if not named:
            names = sorted(token.name for token in in_force.values())
            hint = suggest(name, names) if names else "none is in force"
            ever = (t for t in self._all().values() if application in (None, t.application))
            if any(token.name.casefold() == name.casefold() for token in ever):
                hint = "it has been revoked already"
            raise NotFoundError(f"there is no token '{name}'; {hint}")
        change = Change(urgent=True, deferrable=True)
        for hashed, token in named.items():
            token.revoked = moment(store.now())
            TOKENS.put(change, hashed, token)
        store.commit(change)
        self.spread()
        return token

    def spread(self) -> None:
        """Give each store what it lacks, so that tokens outlast any one application."""
        with suppress(UnavailableError):
            tokens = self._all()
            for store in self._stores().values():
                transact(store, partial(_add_missing, tokens, store))

    def _first_store(self) -> Store:
        stores = self._stores()
        return stores[min(stores)]

    def _all(self) -> dict[str, Token]:
        return _merged(TOKENS.read(store) for store in self._stores().values())

    def _in_force(self, application: str | None) -> dict[str, Token]:
        return {
            hashed: token
            for hashed, token in self._all().items()
            if not token.revoked and application in (None, token.application)
        }


def _add_missing(tokens: Mapping[str, Token], store: Store, change: Change) -> None:
    own = TOKENS.read(store)
    for hashed, token in tokens.items():
        if hashed not in own:
            change.expect(TOKENS.name, hashed, None)
        if hashed not in own or (token.revoked and not own[hashed].revoked):
            TOKENS.put(change, hashed, token)


def _merged(copies: Iterable[Mapping[str, Token]]) -> dict[str, Token]:
    merged: dict[str, Token] = {}
    for tokens in copies:
        merged |= {key: t for key, t in tokens.items() if t.revoked or key not in merged}
    return merged
