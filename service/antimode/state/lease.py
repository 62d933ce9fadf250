"""Which replica does a job. It only saves work: conditional commits are what keep results right."""

import uuid
from collections.abc import Callable
from typing import Protocol
from weakref import WeakKeyDictionary

from antimode.backends.store import Change, Store
from antimode.backends.table import Held, StoredValue
from antimode.state.tables import LEASES

LEASE_SECONDS = 3.0
_HOLDERS: "WeakKeyDictionary[Store, set[str]]" = WeakKeyDictionary()


class Lease:
    def __init__(self, store: Store, job: str) -> None:
        self._store, self._job = store, job
        self._holder = uuid.uuid4().hex

    def hold(self) -> bool:
        """Take or renew the lease, unless another replica has it."""
        lease, now = (
            Held(self._store, StoredValue(LEASES, self._job, lambda: ("", 0))),
            self._store.now(),
        )
        holder, left = lease.value[0], lease.value[1] - now
        # An end too far ahead comes from a clock that was wrong, and must not idle the job.
        if holder != self._holder and 0 < left < 10 * LEASE_SECONDS:
            return False
        if holder == self._holder and left > LEASE_SECONDS * 2 / 3:
            return True
        _HOLDERS.setdefault(self._store, set()).add(self._holder)
        lease.value = self._holder, now + LEASE_SECONDS
        lease.save(change := Change())
        return self._store.commit(change)


def is_free(store: Store, job: str) -> bool:
    _, until = LEASES.get(store, [job]).get(job, ("", 0))
    return until <= store.now()


def release_leases(store: Store) -> None:
    """All that were taken through this connection, so that a successor need not wait for them."""
    ours = _HOLDERS.pop(store, set())
    for job, (holder, until) in LEASES.read(store).items():
        if holder in ours:
            (change := Change()).expect(LEASES.name, job, LEASES.encode((holder, until)))
            change.delete(LEASES.name, job)
            store.commit(change)


class Job(Protocol):
    is_behind: bool

    def step(self) -> bool:
        """False if its commit lost to another replica's."""
        ...


class Leased:
    """Runs a job whose memory is good only while every step succeeds and nobody else takes one."""

    def __init__(
        self, lease: Lease, load: Callable[[], Job], rest: Callable[[], None] = lambda: None
    ) -> None:
        self._lease, self._load, self._rest = lease, load, rest
        self._job: Job | None = None

    def run_once(self) -> bool:
        job, self._job = self._job, None
        if not self._lease.hold():
            self._rest()
            return False
        job = job or self._load()
        self._job = job if job.step() else None
        return job.is_behind or not self._job
