"""Which replica does a job. It only saves work: conditional commits are what keep results right."""

import time
import uuid

import msgspec

from antimode.backends.store import Change, Store

_TABLE = "leases"
LEASE_SECONDS = 3.0


class Lease:
    def __init__(self, store: Store, job: str) -> None:
        self._store, self._job = store, job
        self._holder = uuid.uuid4().hex

    def hold(self) -> bool:
        """Take or renew the lease, unless another replica has it."""
        (stored,) = self._store.get(_TABLE, [self._job])
        holder, until = msgspec.json.decode(stored) if stored else (None, 0.0)
        left = until - time.time()
        # An end too far ahead comes from a clock that was wrong, and must not idle the job.
        if holder != self._holder and 0 < left < 10 * LEASE_SECONDS:
            return False
        if holder == self._holder and left > LEASE_SECONDS * 2 / 3:
            return True
        change = Change()
        change.expect(_TABLE, self._job, stored)
        renewed = self._holder, time.time() + LEASE_SECONDS
        change.put(_TABLE, self._job, msgspec.json.encode(renewed))
        return self._store.commit(change)
