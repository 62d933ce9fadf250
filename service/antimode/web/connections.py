"""Connections that are bounded in number, and in how long they may keep the service waiting."""

import asyncio
import resource
from contextlib import suppress
from itertools import chain
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 1000
HEAD_SECONDS = 10.0
_FILES_WANTED = 16_384


def connection_limits() -> tuple[int, int]:
    """How many may be open, and how many are accepted at a time, within the limit on open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _FILES_WANTED)
    if 0 < soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    files = min(soft, _FILES_WANTED) if soft > 0 else _FILES_WANTED
    connections = min(MAX_CONNECTIONS, files // 2)
    return connections, min(connections // 2, files // 16)


def bounded_protocol(limit: int) -> type[H11Protocol]:
    """At the limit, the connection that has been quiet for longest makes way for the new one.

    Refusing the new one would let stalled clients shut out probes and reverts.
    """
    # Each has the quietest first. They are apart, so that a flood cannot displace working clients.
    new: dict[Any, None] = {}
    served: dict[Any, None] = {}

    class Bounded(H11Protocol):
        _timer: asyncio.TimerHandle | None = None
        _group = new

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            new[self] = None
            self._await_request()
            if len(new) + len(served) > limit:
                others = chain(*sorted((new, served), key=len, reverse=True))
                next(other for other in others if other._awaits_client())._drop()

        def data_received(self, data: bytes) -> None:
            self._group[self] = self._group.pop(self, None)
            super().data_received(data)

        def on_response_complete(self) -> None:
            if self in new:
                served[self], self._group = new.pop(self), served
            self._await_request()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._group.pop(self, None)
            if self._timer:
                self._timer.cancel()
            super().connection_lost(exc)

        def _awaits_client(self) -> bool:
            return not self.cycle or self.cycle.response_complete or self.cycle.more_body

        def _await_request(self) -> None:
            if self._timer:
                self._timer.cancel()
            unsent = self.transport.get_write_buffer_size()
            self._timer = self.loop.call_later(HEAD_SECONDS, self._time_out, unsent)

        def _time_out(self, unsent: int) -> None:
            """A request under way has the limits on bodies. A slow download may go on."""
            if self.transport.get_write_buffer_size() < unsent:
                self._await_request()
            elif not self.cycle or self.cycle.response_complete:
                self._drop()

        def _drop(self) -> None:
            self._group.pop(self, None)
            self.transport.abort()

    return Bounded
