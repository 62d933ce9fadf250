"""Records that wait for the service, within a bound, and are sent until it has them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from antimode_client.answers import Fields, to_json
from antimode_client.connection import Connection, warn

_EVENT_BYTES = _BATCH_BYTES = 1 << 20
_BATCH_RECORDS = 1000
_TIMEOUT = 10.0
_FINAL_STATUSES = (400, 413, 415, 422)
"""Sending the same body again would not help."""


class Outbox:
    def __init__(self, path: str, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._lines: deque[bytes] = deque()
        self._sending: list[bytes] = []
        self._bytes, self._closed = 0, False
        # Reentrant, since the collector may finish an abandoned stream at any point.
        self._changed = threading.Condition(threading.RLock())
        self.sent = self.dropped = self.rejected = 0
        self.on_put: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self._lines) + len(self._sending)

    def put(self, record: Fields) -> None:
        self._add(_encoded(record))
        self.on_put()

    def take_over(self, other: "Outbox") -> None:
        """What a parent process could not send."""
        for line in (*other._sending, *other._lines):
            self._add(line)

    def _add(self, line: bytes | None) -> None:
        with self._changed:
            if line is None or self._closed or len(line) > self._max_bytes:
                self.dropped += 1
                return
            self._lines.append(line)
            self._bytes += len(line)
            while self._bytes > self._max_bytes:
                self._bytes -= len(self._lines.popleft())
                self.dropped += 1

    def send(self, connection: Connection) -> None:
        """All that is waiting now. What fails stays for the next time."""
        due = len(self)
        while due > 0:
            with self._changed:
                batch = self._sending = self._sending or list(self._take())
            if not batch or (rejected := self._post(connection, batch)) is None:
                return
            due -= len(batch)
            with self._changed:
                self.sent += len(batch) - rejected
                self.rejected += rejected
                self._sending = []
                self._changed.notify_all()

    def wait(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not len(self), timeout)

    def close(self) -> None:
        with self._changed:
            self.dropped += len(self)
            self._lines.clear()
            self._sending, self._closed = [], True

    def _take(self) -> Iterator[bytes]:
        size = 0
        for _ in range(min(len(self._lines), _BATCH_RECORDS)):
            if size and size + len(self._lines[0]) > _BATCH_BYTES:
                return
            size += len(line := self._lines.popleft())
            self._bytes -= len(line)
            yield line

    def _post(self, connection: Connection, batch: list[bytes]) -> int | None:
        """How many the service refused for good. None if the batch must be sent again."""
        try:
            response = connection.call(self._path, _TIMEOUT, b"\n".join(batch))
            if response.status_code in _FINAL_STATUSES:
                warn("Antimode refused a batch: %s", response.text[:200])
                return len(batch)
            if rejected := response.raise_for_status().json()["rejected"]:
                warn("Antimode refused a record: %s", rejected[0]["reason"])
            return len(rejected)
        except Exception as error:
            warn("Antimode cannot be reached, with %d dropped so far: %r", self.dropped, error)
            return None


def _encoded(record: Fields) -> bytes | None:
    """A request that is too large, or cannot be written, must not take its outcome with it."""
    line = None
    for left_out in ("", "input", "context"):
        record.pop(left_out, None)
        with suppress(Exception):
            if len(line := to_json(record).encode()) <= _EVENT_BYTES:
                return line
    if line is None:
        warn("A record for Antimode cannot be written as JSON, and is dropped")
    return line
