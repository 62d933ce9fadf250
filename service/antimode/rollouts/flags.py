"""Rollouts as feature flags, kept in memory because every request of an application reads one."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from antimode.backends.store import Store
from antimode.errors import UnavailableError
from antimode.guard.flag import Flag
from antimode.guard.release import Release, live_flag_of, split_of
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads
from antimode.rollouts.store import Rollouts

_FRESH_SECONDS = 0.25


class Served(NamedTuple):
    flags: dict[str, Flag]
    attempts: dict[str, int]
    """By name, the number of the latest."""
    version: str
    """It changes whenever a flag does, and replicas agree on it."""


class Flags:
    """While the store is away it serves what it last read."""

    def __init__(self, store: Store, rollouts: Rollouts) -> None:
        self._store, self._rollouts = store, rollouts
        self._latest: dict[str, Rollout] = {}
        self._releases: dict[str, Release] | None = None
        self._payloads: dict[str, Payloads] = {}
        self._served: Served | None = None
        self._tried, self._away, self._reading = -math.inf, False, threading.Lock()

    def outdate(self) -> None:
        """This replica has just changed a rollout."""
        self._tried = -math.inf

    def is_due(self, defaults: Mapping[str, str]) -> bool:
        # While the store is away, one request at a time waits for it and the rest go on.
        if self._away and self._reading.locked():
            return False
        return self._is_old or (not self._away and self._rollouts.releases.is_news(defaults))

    @property
    def _is_old(self) -> bool:
        return time.monotonic() - self._tried > _FRESH_SECONDS

    def refresh(self, defaults: Mapping[str, str]) -> None:
        """`defaults` are the names that the asker uses, each with its default where it says."""
        with self._reading:
            if self._is_old:
                self._tried = time.monotonic()
                try:
                    self._read()
                    self._away = False
                except UnavailableError:
                    self._away, self._tried = True, time.monotonic()
                self._serve()
        if not self._away and self._rollouts.releases.is_news(defaults):
            with suppress(UnavailableError):
                self._rollouts.releases.note_use(defaults)

    @property
    def served(self) -> Served:
        if self._served is None:
            raise UnavailableError("the store is away, so the flags are not known")
        return self._served

    def _read(self) -> None:
        # In this order, an attempt that is seen to have ended comes with what it made live.
        latest = {rollout.spec.name: rollout for rollout in self._rollouts.current()}
        releases = self._rollouts.releases.all()
        self._payloads = {r.id: self._rollouts.payloads(r.id) for r in latest.values() if r.splits}
        self._latest, self._releases = latest, releases

    def _serve(self) -> None:
        if self._releases is None:
            return
        flags, now = {}, self._store.now()
        for name in sorted({*self._latest, *self._releases}):
            rollout, release = self._latest.get(name), self._releases.get(name, Release())
            if rollout and rollout.control:
                continue
            if rollout and rollout.splits:
                flags[name] = split_of(rollout, self._payloads[rollout.id], release, now)
            elif flag := live_flag_of(release, rollout):
                flags[name] = flag
        known = self._served
        same = known and known.flags == flags
        version = known.version if known and same else xxh3_64_hexdigest(msgspec.json.encode(flags))
        self._served = Served(flags, {n: r.attempt for n, r in self._latest.items()}, version)
