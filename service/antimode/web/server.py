"""Listening for requests."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from antimode.errors import InputError
from antimode.network import is_loopback
from antimode.runtime.service import Service
from antimode.web.addressing import Services
from antimode.web.app import create_app
from antimode.web.connections import HEAD_SECONDS, bounded_protocol, connection_limits
from antimode.web.settings import ServerSettings


class Server:
    """Takes its port at once, so that a port in use is found before any work starts."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            self._socket = socket.create_server((settings.host, settings.port), family=family)
        except OSError as error:
            place = f"{settings.host}:{settings.port}"
            raise InputError(f"cannot listen on {place}: {error.strerror}") from None
        # Accepted connections inherit it. Without it each small reply waits out a delayed ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        self.public_url = settings.public_url or (self.url if is_loopback(settings.host) else None)

    def _uvicorn(self, service: Service | Services) -> uvicorn.Server:
        app = create_app(service, self._settings)
        connections, backlog = connection_limits()
        return uvicorn.Server(
            uvicorn.Config(
                app,
                http=bounded_protocol(connections),
                backlog=backlog,
                # Longer than clients commonly keep theirs, or one is closed just as it is used.
                timeout_keep_alive=round(HEAD_SECONDS),
                log_config=None,
                # Its warnings are one for each malformed request.
                log_level="error",
                access_log=False,
                timeout_graceful_shutdown=10,
            )
        )

    def run(self, service: Service | Services) -> None:
        """Serve until a signal ends it."""
        self._uvicorn(service).run([self._socket])

    @contextmanager
    def in_background(self, service: Service | Services) -> Iterator[None]:
        server = self._uvicorn(service)
        thread = threading.Thread(target=server.run, args=([self._socket],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
