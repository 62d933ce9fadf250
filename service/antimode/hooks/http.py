"""One POST, as every receiver over HTTP makes it."""

import asyncio
import functools
import logging
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Annotated

import httpx
from pydantic import AfterValidator

from antimode.errors import InputError
from antimode.hooks.receiver import DeliveryError, Receiver, Variable
from antimode.network import unproxied
from antimode.schema import format_duration

# These log whole URLs, and the path of a hook's URL is often its secret.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)

_tls_context = functools.cache(httpx.create_ssl_context)


def _is_http(url: str) -> bool:
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        return (
            parsed.scheme in ("http", "https") and bool(parsed.host) and (parsed.port or 0) < 2**16
        )
    return False


def _without_credentials(url: str) -> str:
    if not _is_http(url):
        raise ValueError("expected a URL that starts with http:// or https://")
    if httpx.URL(url).userinfo:
        raise ValueError("a URL with a password belongs in the variable that url_env names")
    return url


Url = Annotated[str, AfterValidator(_without_credentials)]


class HttpReceiver(Receiver):
    url_env: Variable | None = None
    """The environment variable that holds the URL. Use it for a URL that is secret."""
    token_env: Variable | None = None
    """The environment variable that holds a bearer token for the receiver."""

    def written_urls(self) -> list[str]:
        """The URLs that stand in the configuration itself."""
        return []

    @property
    def target(self) -> str:
        return self.url_env or " ".join(sorted(self.written_urls()))

    def addresses(self) -> list[str]:
        return self.secret(self.url_env).split() if self.url_env else self.written_urls()

    def check(self) -> None:
        if not all(map(_is_http, self.addresses())):
            raise InputError(f"hook {self.identity}: {self.url_env} does not hold an HTTP URL")
        token = self.secret(self.token_env) if self.token_env else ""
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"hook {self.identity}: {self.token_env} must be one line of ASCII")

    async def post(
        self, url: str | httpx.URL, body: bytes, seconds: float, extra: dict[str, str] | None = None
    ) -> None:
        host = httpx.URL(url).netloc.decode()
        headers = {"content-type": "application/json", "user-agent": "antimode", **(extra or {})}
        if self.token_env:
            headers["authorization"] = f"Bearer {self.secret(self.token_env)}"
        try:
            # One limit for the whole exchange; the reply's body is never read.
            async with (
                asyncio.timeout(seconds),
                httpx.AsyncClient(
                    verify=_tls_context(), timeout=None, mounts=unproxied([url])
                ) as client,
                client.stream("POST", url, content=body, headers=headers) as reply,
            ):
                pass
        except TimeoutError:
            limit = format_duration(self.timeout)
            raise DeliveryError(f"{host} did not answer within {limit}") from None
        except httpx.ConnectError as error:
            raise DeliveryError(f"cannot connect to {host}: {error}") from None
        except httpx.HTTPError as error:
            raise DeliveryError(f"{host} broke off: {type(error).__name__}") from None
        if not reply.is_success:
            raise DeliveryError(
                f"{host} answered {reply.status_code}",
                retry_after=_seconds_until(reply.headers.get("retry-after", "")),
                final=reply.status_code == httpx.codes.GONE,
            )


def _seconds_until(retry_after: str) -> float:
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
