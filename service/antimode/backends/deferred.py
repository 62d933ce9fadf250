"""Reverts that Redis has refused to write, which the replicas share until it takes them.

A Redis that cannot persist refuses every write, but still lets clients subscribe to channels and
list them. So the changes that wait are merged into one, and that is the name of a channel. Every
replica keeps a copy, and subscribes in its turn if the one that did so has gone.
"""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import redis

from antimode.backends.store import Change
from antimode.packing import pack, unpack

_TABLE, _KEY = "deferred", "stored"
"""The number of the last version to be stored, so that none is stored twice."""
_WAIT_SECONDS = 5.0


class Deferred:
    def __init__(self, prefix: str, database: int) -> None:
        # Channels belong to the whole server, and not to one of its databases.
        self._table, self._channels = prefix + _TABLE, f"{prefix}{_TABLE}/{database}/".encode()
        self._number, self._change = 0, Change()
        self._subscription: Any = None
        self._lock = threading.RLock()

    @property
    def is_empty(self) -> bool:
        return not self._change.writes

    def read(self, client: Any) -> Change:
        """All that waits, as a change that commits only once. It has no writes if nothing does."""
        with self._lock:
            listed = [int(number) for number in self._listed(client, b"number/")]
            if (latest := max(listed, default=0)) > self._number:
                for packed in self._listed(client, b"change/%d/" % latest):
                    self._number, self._change = latest, unpack(packed, Change)
            stored = client.hget(self._table, _KEY)
            if self.is_empty or self._number <= int(stored or 0):
                self._number, self._change = int(stored or 0), Change()
                self.close()
            elif self._number > latest:
                self._share(client, self._number, self._change)
            return replace(self._change, expected={(_TABLE, _KEY): stored})

    def add(self, client: Any, change: Change) -> None:
        """Call it within `turn`, once the change's expectations have been checked."""
        with self._lock:
            waiting, number = self.read(client), self._number + 1
            writes = waiting.writes | change.writes | {(_TABLE, _KEY): b"%d" % number}
            merged = Change({}, writes, waiting.lifetimes | change.lifetimes, urgent=True)
            self._share(client, number, merged)

    @contextmanager
    def turn(self, client: Any) -> Iterator[None]:
        """A lock among all replicas. Whoever is the only subscriber of its channel holds it."""
        channel, deadline = self._channels + b"turn", time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            with closing(_subscribe(client, channel)):
                if client.pubsub_numsub(channel)[0][1] == 1:
                    yield
                    return
            time.sleep(random.uniform(0, 0.05))
        raise redis.TimeoutError("it takes no writes, and another replica holds up the revert")

    def is_permitted(self, client: Any) -> bool:
        with suppress(redis.ResponseError), closing(_subscribe(client, self._channels)):
            return bool(client.pubsub_channels(self._channels))
        return False

    def close(self) -> None:
        with self._lock:
            subscription, self._subscription = self._subscription, None
            if subscription:
                subscription.close()

    def _share(self, client: Any, number: int, change: Change) -> None:
        # The number has a short channel of its own, since it is asked for with every read.
        names = b"change/%d/%s" % (number, pack(change)), b"number/%d" % number
        subscription = _subscribe(client, *(self._channels + name for name in names))
        self.close()
        self._number, self._change, self._subscription = number, change, subscription

    def _listed(self, client: Any, kind: bytes) -> list[bytes]:
        """A user who may not list channels can still read."""
        start = self._channels + kind
        with suppress(redis.ResponseError):
            return [name.removeprefix(start) for name in client.pubsub_channels(start + b"*")]
        return []


def _subscribe(client: Any, *channels: bytes) -> Any:
    with ExitStack() as on_failure:
        subscription = on_failure.enter_context(closing(client.pubsub()))
        subscription.subscribe(*channels)
        if not all(subscription.get_message(timeout=_WAIT_SECONDS) for _ in channels):
            raise redis.TimeoutError("it does not confirm a subscription")
        on_failure.pop_all()
    return subscription
