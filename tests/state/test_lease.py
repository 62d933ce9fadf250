import pytest

from antimode.backends.memory import MemoryStore
from antimode.state import lease


@pytest.mark.parametrize("later", [lease.LEASE_SECONDS + 0.1, -3600])
def test_one_holds_it_until_it_runs_out_or_its_clock_proves_wrong(later):
    store, now = MemoryStore(lambda: now[0]), [1e9]
    first, second = lease.Lease(store, "job"), lease.Lease(store, "job")
    for _ in range(5):
        now[0] += lease.LEASE_SECONDS / 2
        assert (first.hold(), second.hold()) == (True, False)
    now[0] += later
    assert (second.hold(), first.hold()) == (True, False)
