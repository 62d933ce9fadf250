"""Where the service listens and who may call it. Each setting is also an ANTIMODE_ variable."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from antimode.network import is_loopback
from antimode.web import DEFAULT_DATA_DIR, DEFAULT_PORT


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIMODE_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs `ANTIMODE_TOKEN`."""
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535)
    """The port to listen on."""
    data_dir: Path = DEFAULT_DATA_DIR
    """The folder for the log and the store, when there is no Kafka and Redis."""
    public_url: Annotated[str, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    """The address at which people reach the service, for links in hook messages."""
    kafka: str | None = None
    """The Kafka brokers, as `HOST:PORT` with commas between."""
    redis: SecretStr | None = None
    """The Redis primary, as `redis://...` or
    `rediss://user:password@host:6379/0?ssl_ca_certs=FILE`."""
    redis_ephemeral: bool = False
    """Start although Redis persists nothing, or does not show that it does."""
    token: SecretStr | None = None
    """The token that opens every route and the page."""
    ingest_token: SecretStr | None = None
    """A token that can only send events and scores, and ask for a unit's arm."""

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if bool(self.kafka) != bool(self.redis):
            raise ValueError("--kafka and --redis go together: one is the log, the other the store")
        if not self.token and not is_loopback(self.host):
            raise ValueError(f"set ANTIMODE_TOKEN to listen on {self.host}, which is not loopback")
        if self.ingest_token and not self.token:
            raise ValueError("ANTIMODE_INGEST_TOKEN protects nothing without ANTIMODE_TOKEN")
        if self.ingest_token and self.ingest_token == self.token:
            raise ValueError("ANTIMODE_INGEST_TOKEN must differ from ANTIMODE_TOKEN")
        return self
