"""Tokens for machines, each good for one job, so that none of them needs ANTIMODE_TOKEN."""

import os
from typing import Self

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from antimode.errors import InputError
from antimode.web.settings import ServerSettings

_INGEST = "ANTIMODE_INGEST_TOKEN_"


class RoleTokens(BaseSettings):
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

    def by_path(self) -> dict[str, SecretStr | None]:
        return {"/v1/argo": self.controller_token, "/metrics": self.metrics_token}
