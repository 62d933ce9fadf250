"""Tokens for machines, each good for one job, so that none of them needs ANTIMODE_TOKEN."""

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class RoleTokens(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIMODE_", env_ignore_empty=True)

    controller_token: SecretStr | None = None
    metrics_token: SecretStr | None = None

    def by_path(self) -> dict[str, SecretStr | None]:
        return {"/v1/argo": self.controller_token, "/metrics": self.metrics_token}
