"""Single sign-on: the user and the groups that a proxy such as oauth2-proxy names."""

import base64
from typing import Self

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict
from starlette.datastructures import Headers

from antimode.errors import InputError
from antimode.schema import suggest
from antimode.team.people import Person, Role, is_reserved
from antimode.web.access.machines import matches
from antimode.web.settings import ServerSettings

_SECRET_HEADER = "x-antimode-proxy-secret"
_SHORTEST_SECRET = 16
_LONGEST_NAME = 100


class NoRoleError(Exception):
    """The proxy has signed someone in who is in none of the groups that have a role."""


class ProxySettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIMODE_", env_ignore_empty=True)

    proxy_secret: SecretStr | None = None
    """Switches on single sign-on. The proxy sends it as the password of basic authentication, or
    in the header `X-Antimode-Proxy-Secret`."""
    proxy_roles: str | None = None
    """The role of each group, as in `sre=operator,support=reviewer,*=viewer`."""
    proxy_user_header: str = "X-Forwarded-User"
    """The header in which the proxy names the user."""
    proxy_groups_header: str = "X-Forwarded-Groups"
    """The header in which it lists their groups, with commas between."""

    @classmethod
    def checked(cls, server: ServerSettings) -> Self:
        own = cls()
        if bool(own.proxy_secret) != bool(own.roles()):
            raise InputError("ANTIMODE_PROXY_SECRET and ANTIMODE_PROXY_ROLES go together")
        if own.proxy_secret and not server.token:
            raise InputError("ANTIMODE_PROXY_SECRET protects nothing without ANTIMODE_TOKEN")
        if own.proxy_secret and len(own.proxy_secret) < _SHORTEST_SECRET:
            raise InputError(f"ANTIMODE_PROXY_SECRET needs {_SHORTEST_SECRET} characters or more")
        if own.proxy_secret and own.proxy_secret in (server.token, server.ingest_token):
            raise InputError("ANTIMODE_PROXY_SECRET must differ from every token")
        return own

    def roles(self) -> dict[str, Role]:
        roles = {}
        for part in filter(str.strip, (self.proxy_roles or "").split(",")):
            group, _, role = (text.strip() for text in part.rpartition("="))
            if not group:
                raise InputError(f"ANTIMODE_PROXY_ROLES: expected GROUP=ROLE, and not '{role}'")
            if role.lower() not in list(Role):
                raise InputError(f"ANTIMODE_PROXY_ROLES: no role '{role}'; {suggest(role, Role)}")
            roles[group] = Role(role)
        return roles

    def person(self, headers: Headers) -> Person | None:
        """None unless the proxy has proved itself, and has named one user."""
        if not self.proxy_secret:
            return None
        secrets = headers.get(_SECRET_HEADER, ""), _password(headers.get("authorization", ""))
        names = [*map(_text, headers.getlist(self.proxy_user_header))]
        if not any(matches(text, self.proxy_secret) for text in secrets) or len(names) != 1:
            return None
        if not (name := names[0].strip()[:_LONGEST_NAME]):
            return None
        listed = _text(",".join(headers.getlist(self.proxy_groups_header)))
        groups = {"*", *(group.strip() for group in listed.split(","))}
        roles = [role for group, role in self.roles().items() if group in groups]
        if not roles:
            raise NoRoleError(f"no group of {name} has a role in ANTIMODE_PROXY_ROLES")
        name += " (by proxy)" * is_reserved(name)
        return Person(name, max(roles, key=lambda role: role.rank))


def _text(header: str) -> str:
    """Proxies send UTF-8, and the server has read it as Latin-1."""
    return header.encode("latin-1").decode(errors="replace")


def _password(authorization: str) -> str:
    scheme, _, encoded = authorization.partition(" ")
    try:
        pair = base64.b64decode(encoded).decode() if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
    return pair.partition(":")[2]
