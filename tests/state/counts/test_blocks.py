import numpy as np
import pytest

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.state.counts.blocks import Run
from antimode.state.tables import COUNTS
from antimode.stats.sparse import Sparse


@pytest.mark.parametrize("size", [0, 1, 2048, 2049, 4096, 9000])
@pytest.mark.parametrize("kind", [np.float64, np.int64])
def test_a_run_reads_back_whole_and_by_ranges(size, kind):
    rng, store = np.random.default_rng(size), MemoryStore()
    keys = np.sort(rng.integers(2**64, size=size, dtype=np.uint64))
    values = rng.normal(0, 1e9, size).astype(kind)
    COUNTS.put(change := Change(), "0/0", Run(0, 0, 0, Sparse(keys, values)))
    store.commit(change)
    whole = COUNTS.read(store)["0/0"].entries
    assert (whole.keys.tolist(), whole.values.tolist()) == (keys.tolist(), values.tolist())
    block_ends = np.union1d(keys[2047::2048], keys[::2048])
    spans = [np.sort(rng.integers(2**64, size=2 * n, dtype=np.uint64)) for n in range(12)]
    for first, last in [(block_ends, block_ends), *[(ends[::2], ends[1::2]) for ends in spans]]:
        (found,) = COUNTS.within(store, (first, last))
        inside = ((keys[:, None] >= first) & (keys[:, None] <= last)).any(axis=1)
        assert found.keys.tolist() == keys[inside].tolist()
        assert found.values.tolist() == values[inside].tolist()
