"""People's tokens, and the audit log. With no application in the path, they are the service's."""

import unicodedata
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, StringConstraints, field_validator

from antimode.errors import ConflictError
from antimode.schema import Section, spelled
from antimode.team.audit import AuditPage, entry_of, read_audit
from antimode.team.people import Role, is_reserved
from antimode.team.tokens import NewToken, Token, TokenList, Tokens
from antimode.web.addressing import address_of
from antimode.web.dependencies import Actor

router = APIRouter(prefix="/v1")


class TokenRequest(Section):
    name: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
        spelled(r"\w[^/\\]*", "a name that begins with a letter or a digit, and has no slash"),
    ]
    role: Role = Field(description="viewer, reviewer or operator")

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if not name.isprintable():
            raise ValueError("expected one line of visible characters")
        if is_reserved(name):
            raise ValueError(f"the audit log uses '{name}' already; choose another")
        return unicodedata.normalize("NFC", name)


def _tokens(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.credentials.tokens
    return tokens


def _application(request: Request) -> str | None:
    address = address_of(request)
    return address.service.config.name if address.named is not None or address.only else None


def _log(request: Request, by: str, action: str, token: Token) -> None:
    """One entry, in the log of each application that the token opens."""
    services = address_of(request).services
    opened = [s for name, s in services.items() if token.application in (None, name)]
    opened = opened or [*services.values()]
    detail = f"{token.role.capitalize()} of {token.application or 'every application'}."
    entry = entry_of(opened[0].store.now(), by, action, token.name, detail)
    for service in opened:
        service.audit.add(entry)


@router.post("/tokens", status_code=201)
def create_token(
    request: Request, response: Response, actor: Actor, wanted: TokenRequest
) -> NewToken:
    """Under /apps/NAME, the token is limited to that application."""
    if not request.app.state.credentials.are_needed:
        raise ConflictError("a token protects nothing until the service has ANTIMODE_TOKEN")
    token = _tokens(request).create(wanted.name, wanted.role, _application(request), actor.name)
    _log(request, actor.name, "create token", token)
    response.headers["Cache-Control"] = "no-store"
    return token


@router.get("/tokens")
def list_tokens(request: Request) -> TokenList:
    return TokenList(tokens=_tokens(request).in_force(_application(request)))


@router.post("/tokens/{name}/revoke")
def revoke_token(request: Request, actor: Actor, name: str) -> Token:
    """It stops working at once on every replica, and its sessions end."""
    address = address_of(request)
    token = _tokens(request).revoke(unicodedata.normalize("NFC", name), address.only)
    _log(request, actor.name, "revoke token", token)
    return token


@router.get("/audit")
def get_audit(
    request: Request, limit: Annotated[int, Query(ge=1, le=1000)] = 100, before: str | None = None
) -> AuditPage:
    """Newest first. The reply's `next` is the `before` of the following page."""
    stores = {name: service.store for name, service in address_of(request).meant.items()}
    return read_audit(stores, limit, before, is_limited=bool(address_of(request).only))
