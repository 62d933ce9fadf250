"""Calls to the service, which only background threads make."""

import logging
import math
import time
from collections.abc import Callable

import httpx

_logger = logging.getLogger("antimode_client")
_WARN_EVERY = 60.0
_warned: dict[str, float] = {}


def warn(message: str, *details: object) -> None:
    """Each kind of trouble once a minute, so that an outage does not flood the log."""
    if time.monotonic() - _warned.get(message, -math.inf) > _WARN_EVERY:
        _warned[message] = time.monotonic()
        _logger.warning(message, *details)


class Connection:
    """On a bare transport, since an `httpx.Client` would log every poll."""

    def __init__(
        self, url: str, token: str | None, transport: Callable[[], httpx.BaseTransport]
    ) -> None:
        self._url, self._open = url.rstrip("/"), transport
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._transport: httpx.BaseTransport | None = None

    def call(self, path: str, timeout: float, body: bytes | None = None) -> httpx.Response:
        self._transport = self._transport or self._open()
        request = httpx.Request(
            "GET" if body is None else "POST",
            self._url + path,
            headers=self._headers,
            content=body,
            extensions={"timeout": httpx.Timeout(timeout).as_dict()},
        )
        response = self._transport.handle_request(request)
        try:
            response.read()
        finally:
            response.close()
        response.request = request
        return response

    def close(self) -> None:
        if self._transport:
            self._transport.close()
