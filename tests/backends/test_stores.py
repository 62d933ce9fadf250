"""What every store does alike."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from antimode.backends.memory import MemoryStore
from antimode.backends.redis import RedisStore
from antimode.backends.sqlite.store import SqliteStore
from antimode.backends.store import Change, transact
from tests.servers.server import wait_until


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    make = {
        "memory": MemoryStore,
        "sqlite": lambda: SqliteStore(tmp_path / "store.db"),
        "redis": lambda: RedisStore(request.getfixturevalue("redis_server").url, uuid.uuid4().hex),
    }
    with closing(make[request.param]()) as store:
        yield store


def test_what_was_never_written_is_absent(store):
    assert store.get("t", ["a", "b"]) == [None, None]
    assert (store.get("t", []), store.keys("t"), store.read("t")) == ([], [], {})
    assert store.commit(Change())


def test_empty_bytes_are_not_absence(store):
    assert not store.commit(Change(expected={("t", "a"): b""}))
    assert store.commit(Change(expected={("t", "a"): None}, writes={("t", "a"): b""}))
    assert not store.commit(Change(expected={("t", "a"): None}))
    assert store.commit(Change(expected={("t", "a"): b""}))


def test_a_conflict_changes_nothing(store):
    store.commit(Change(writes={("t", "a"): b"1"}))
    writes = {("t", "a"): None, ("u", "b"): b"2"}
    assert not store.commit(Change({("t", "a"): b"1", ("u", "b"): b"x"}, writes, {"t": 0}))
    store.commit(Change())
    assert (store.read("t"), store.read("u")) == ({"a": b"1"}, {})


KEYS = ["", "1", "01", "a\0b", "a\0c", "é '\"%*"]
records = st.dictionaries(
    st.tuples(st.sampled_from("tu"), st.sampled_from(KEYS)),
    st.sampled_from([None, b"", b"1", b"\xff\0\r\n"]),
    max_size=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(records, records), max_size=8))
def test_any_changes_agree_with_a_dictionary(store, changes):
    model = {(table, key): None for table in "tu" for key in KEYS}
    store.commit(Change(writes=dict(model)))
    for expected, writes in changes:
        holds = expected.items() <= model.items()
        assert store.commit(Change(expected, writes)) == holds
        model |= writes if holds else {}
    for table in "tu":
        present = {key: model[table, key] for key in KEYS if model[table, key] is not None}
        assert store.read(table) == present
        assert sorted(store.keys(table)) == sorted(present)
        assert store.get(table, KEYS) == [model[table, key] for key in KEYS]


def test_a_large_change(store):
    values = {str(n): bytes(n % 50) for n in range(20_000)} | {"big": bytes(5_000_000)}
    assert store.commit(Change(writes={("t", key): value for key, value in values.items()}))
    assert store.get("t", list(values)) == list(values.values())


def test_threads_lose_no_update(store):
    def increment(change):
        (count,) = store.get("t", ["n"])
        change.expect("t", "n", count)
        change.put("t", "n", b"%d" % (int(count or 0) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: transact(store, increment), range(100)))
    assert store.get("t", ["n"]) == [b"100"]


def test_a_table_expires_whole_and_then_starts_afresh(store):
    store.commit(Change(writes={("t", "a"): b"1", ("u", "a"): b"1"}, lifetimes={"t": 1, "u": 1}))
    store.commit(Change(writes={("t", "a"): None, ("t", "b"): b"2"}, lifetimes={"u": 3600}))
    wait_until(lambda: store.commit(Change(expected={("t", "b"): None})))
    store.commit(Change(writes={("t", "c"): b"3"}))
    store.commit(Change())
    assert (store.read("t"), store.read("u")) == ({"c": b"3"}, {"a": b"1"})


@pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
def test_an_expired_table_is_never_read_though_nobody_writes(store):
    store.commit(Change(writes={("t", "a"): b"1"}, lifetimes={"t": 0.01}))
    time.sleep(0.02)
    assert (store.get("t", ["a"]), store.keys("t"), store.read("t")) == ([None], [], {})


def test_a_snapshot_is_of_one_moment_and_keeps_lifetimes(store):
    records = {(table, str(n)): bytes(n) for table in ("t", "u/1", "gone") for n in range(100)}
    store.commit(Change(writes=records, lifetimes={"u/1": 3600, "gone": 0}))
    snapshot = store.snapshot()
    first = next(snapshot)
    store.commit(Change(writes=dict.fromkeys([*records, ("new", "a")], b"later")))
    assert len([*store.snapshot()]) == 301
    taken = [first, *snapshot]
    assert sorted(((r.table, r.key), r.value) for r in taken) == sorted(
        record for record in records.items() if record[0][0] != "gone"
    )
    left = {r.table: r.until and r.until - store.now() for r in taken}
    assert left == {"t": None, "u/1": pytest.approx(3600, abs=60)}
