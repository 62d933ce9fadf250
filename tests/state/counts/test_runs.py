from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.state.counts.runs import Recent, Runs
from antimode.state.tables import COUNTS, IDS
from antimode.stats.sparse import Sparse


def add(store, runs, keys, clock):
    change = Change()
    runs.add(change, Sparse.of(np.array(keys, np.uint64), np.ones(len(keys))), clock)
    assert store.commit(change)


def knows(recent, key, clock):
    return not np.isnan(recent.get(np.array([key], np.uint64), clock)[0])


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3000), st.integers(1, 900), st.booleans()))
)
def test_runs_add_up_however_they_are_merged_and_reloaded(steps):
    store, expected, writers = MemoryStore(), Counter(), {}
    for shard, first, count, restarted in steps:
        if restarted or shard not in writers:
            writers[shard] = Runs(store, COUNTS, shard, np.add)
        add(store, writers[shard], range(first, first + count), 0)
        expected.update(range(first, first + count))
    total = Sparse.merged([run.entries for run in COUNTS.read(store).values()])
    assert dict(zip(total.keys.tolist(), total.values.tolist(), strict=True)) == expected


def test_the_latest_keys_are_kept_up_to_the_limit_and_little_more():
    store = MemoryStore()
    recent = Recent(store, IDS, 0, seconds=1e6, limit=12_000)
    for step in range(300):
        add(store, recent, range(step * 200, step * 200 + 200), step)
    kept = Recent(store, IDS, 0, 1e6, 12_000).get(np.arange(60_000, dtype=np.uint64), 300)
    assert not np.isnan(kept[-12_000:]).any()
    assert np.isnan(kept[:-13_000]).all()


def test_a_key_ages_by_the_streams_clock_so_a_backlog_does_not_hide_a_resend():
    store, clock = MemoryStore(), [1000]
    recent = Recent(store, IDS, 0, seconds=60, limit=1000, floor=lambda: clock[0])
    add(store, recent, [1], 1000)
    add(store, recent, [2], 9000)
    assert knows(recent, 1, 9000)
    clock[0] = 9000
    assert (knows(recent, 1, 9000), knows(recent, 2, 9000)) == (False, True)
