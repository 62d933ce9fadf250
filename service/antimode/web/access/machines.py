"""Tokens for machines, each good for one job, so that none of them needs ANTIMODE_TOKEN."""

import os
import secrets
from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from antimode.errors import InputError
from antimode.web.settings import ServerSettings

Job = Literal["ingest", "controller", "metrics"]
_INGEST = "ANTIMODE_INGEST_TOKEN_"


class Machine(NamedTuple):
    job: Job
    variable: str | None = None
    """The end of its variable's name, if that limits it to one application."""


def matches(given: str, secret: SecretStr | None) -> bool:
    known = secret.get_secret_value() if secret else ""
    return bool(known) and secrets.compare_digest(given.encode(errors="replace"), known.encode())


class MachineTokens(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIMODE_", env_ignore_empty=True)

    controller_token: SecretStr | None = None
    """A token that opens only the routes for Argo Rollouts and Flagger."""
    metrics_token: SecretStr | None = None
    """A token that opens only `/metrics`."""
    ingest_tokens: dict[str, SecretStr] = {}
    """Each limited to one application, whose name ends the name of its variable."""

    @classmethod
    def checked(cls, settings: ServerSettings) -> Self:
        limited = {
            variable.upper().removeprefix(_INGEST): SecretStr(token)
            for variable, token in os.environ.items()
            if variable.upper().startswith(_INGEST) and token
        }
        for name, token in limited.items():
            if not settings.token:
                raise InputError(f"{_INGEST}{name} protects nothing without ANTIMODE_TOKEN")
            if [settings.token, settings.ingest_token, *limited.values()].count(token) > 1:
                raise InputError(f"{_INGEST}{name} must differ from every other token")
        return cls(ingest_tokens=limited)

    def machines(self, settings: ServerSettings) -> Iterator[tuple[Machine, SecretStr | None]]:
        yield from ((Machine("ingest", name), token) for name, token in self.ingest_tokens.items())
        yield Machine("ingest"), settings.ingest_token
        yield Machine("controller"), self.controller_token
        yield Machine("metrics"), self.metrics_token
