from concurrent.futures import ThreadPoolExecutor
from copy import copy

from antimode.backends.memory import MemoryStore
from antimode.judging.budget import Budget


def test_replicas_share_one_cap():
    store = MemoryStore(lambda: 0)
    with ThreadPoolExecutor(4) as pool:
        days = list(pool.map(lambda _: Budget(store, 10).reserve(1), range(40)))
    assert days.count(0) == 10


def test_a_cap_once_reached_refuses_cheap_requests_too_until_it_is_raised():
    store = MemoryStore(lambda: 0)
    budget = Budget(store, 10)
    assert [budget.reserve(usd) for usd in (8, 3, 1)] == [0, None, None]
    assert budget.exhausted
    assert Budget(store, 11).reserve(3) == 0


def test_each_day_starts_afresh_once():
    later = copy(store := MemoryStore(lambda: 86399))
    later.now = lambda: 86400
    behind, ahead = Budget(store, 10), Budget(later, 10)
    assert [behind.reserve(10), behind.reserve(1), ahead.reserve(6)] == [0, None, 1]
    behind.refund(0, 10)
    assert behind.reserve(6) is None
    assert ahead.today().usd == 6
