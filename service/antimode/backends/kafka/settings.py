"""The ANTIMODE_KAFKA_ variables, and the client's options that follow from them."""

import ssl
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FilePath, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from antimode.errors import InputError
from antimode.schema import PositiveDuration, spelled

TIMEOUT_MS = 10_000
_TOPIC = "[A-Za-z0-9._-]{1,249}"
_OWNED = f"({_TOPIC}=)?{_TOPIC}"
_ONE_EACH = f"({_TOPIC}|{_TOPIC}={_TOPIC}(, *{_TOPIC}={_TOPIC})*)"


class KafkaSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIMODE_KAFKA_", env_ignore_empty=True)

    topic: Annotated[str | None, spelled(_ONE_EACH, "one topic's name, or APP=TOPIC for each")] = (
        None
    )
    """A topic of yours with one JSON event a record, which is only ever read. With several
    applications, write `APP=TOPIC,APP=TOPIC`."""
    otlp_topics: Annotated[
        str | None, spelled(f"{_OWNED}(, *{_OWNED})*", "topics' names, with commas between")
    ] = None
    """Your topics of OTLP traces and logs, with commas between. They are only ever read."""
    start: Literal["end", "beginning"] = "end"
    """Where to begin a topic of yours the first time that it is read. A partition that is added
    later is read from its start."""
    shards: int | None = Field(default=None, ge=1, le=1024)
    """The most workers that can share the scoring. It is 6 unless set, and is fixed at the first
    start under a `name`."""
    retention: PositiveDuration = 86400
    """How long a record may wait in Antimode's own topics. It is set when they are created."""
    keep_scored: PositiveDuration = 60
    """How long a record stays in those topics once it is scored."""
    session_timeout: PositiveDuration = 10
    """How long a dead replica's shards wait for another replica."""
    compression: Literal["zstd", "gzip", "lz4", "snappy", "none"] = "zstd"
    """The codec for what Antimode writes. Azure Event Hubs is reported to need `gzip`."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = None
    """Unless set, it is `SASL_SSL` with a username, `SSL` with a certificate file, and otherwise
    `PLAINTEXT`."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How the username and password are checked."""
    username: str | None = None
    """The user for SASL."""
    password: SecretStr | None = None
    """The password for SASL."""
    ca_file: FilePath | None = None
    """A PEM file of certificate authorities to trust in place of the system's."""
    cert_file: FilePath | None = None
    """A PEM file with the client's certificate."""
    key_file: FilePath | None = None
    """A PEM file with that certificate's key."""

    @property
    def protocol(self) -> str:
        """A password goes over TLS unless the user says otherwise."""
        encrypted = "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"
        return self.security_protocol or ("SASL_SSL" if self.username else encrypted)

    @property
    def codec(self) -> str | None:
        return None if self.compression == "none" else self.compression

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not bool(self.username) == bool(self.password) == self.protocol.startswith("SASL"):
            raise ValueError(
                "SASL needs ANTIMODE_KAFKA_USERNAME and ANTIMODE_KAFKA_PASSWORD, and the security "
                "protocol SASL_SSL (the default with them) or SASL_PLAINTEXT"
            )
        if (self.ca_file or self.cert_file) and not self.protocol.endswith("SSL"):
            raise ValueError(f"certificates are given, but {self.protocol} does not use TLS")
        return self

    def of(self, application: str, among: Collection[str]) -> Self:
        """With only its own of the user's topics, each of which may be written APP=TOPIC."""
        own = {}
        for setting in ("topic", "otlp_topics"):
            given = (getattr(self, setting) or "").replace(",", " ").split()
            owned = [entry.rpartition("=")[::2] for entry in given]
            for owner, topic in owned:
                if owner not in among and (owner or len(among) > 1):
                    names = ", ".join(sorted(among))
                    raise InputError(
                        f"say whose topic {topic} is, as APP={topic}. APP is one of {names}"
                    )
            own[setting] = ",".join(t for owner, t in owned if owner in ("", application)) or None
        if "," in (own["topic"] or ""):
            raise InputError(f"--kafka-topic: {application} can read only one topic")
        return self.model_copy(update=own)

    def client_options(self, servers: str) -> dict[str, Any]:
        options = {
            "bootstrap_servers": [server.strip() for server in servers.split(",")],
            "client_id": "antimode",
            "security_protocol": self.protocol,
            "bootstrap_timeout_ms": TIMEOUT_MS,
            "request_timeout_ms": TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
        }
        if self.password:
            options["sasl_mechanism"] = self.sasl_mechanism
            options["sasl_plain_username"] = self.username
            options["sasl_plain_password"] = self.password.get_secret_value()
        if self.protocol.endswith("SSL"):
            try:
                options["ssl_context"] = context = ssl.create_default_context(cafile=self.ca_file)
                if self.cert_file:
                    context.load_cert_chain(self.cert_file, self.key_file)
            except OSError as error:
                raise InputError(f"Kafka's certificates must be readable PEM: {error}") from None
        return options
