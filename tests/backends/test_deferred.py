"""Reverts on a real Redis that can be read and takes no writes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from antimode import Config
from antimode.backends.redis import RedisStore
from antimode.backends.store import Change, transact
from antimode.errors import UnavailableError
from antimode.guard.control import Call, Deploy
from antimode.guard.spec import RolloutSpec
from antimode.rollouts.guard_loop import Guard
from antimode.runtime.service import Service
from tests.runtime.traffic import ARMS, CONFIG
from tests.servers.redis import Redis
from tests.servers.server import wait_until
from tests.stage import UnkeyedLog

BEFORE = {"a": b"1", "b": b"2"}
AFTER = {"a": b"3", "c": b"4"}
REVERT = Change(
    {("t", "a"): b"1"}, {("t", "a"): b"3", ("t", "b"): None, ("t", "c"): b"4"}, deferrable=True
)


def beat(store):
    """As the watchdog does each second."""
    with suppress(UnavailableError):
        return store.commit(Change(writes={("beats", "last"): b""}))
    return False


def replica(url):
    beat(store := RedisStore(url, "p"))
    return store


@pytest.fixture
def full(start_server):
    server = start_server(Redis, aof=True)
    RedisStore(server.url, "p").commit(Change(writes={("t", k): v for k, v in BEFORE.items()}))
    server.fill_disk()
    return server


def test_only_a_revert_is_taken_and_every_replica_reads_it(full):
    one, other = replica(full.url), replica(full.url)
    with pytest.raises(UnavailableError, match="MISCONF"):
        one.commit(Change(writes=REVERT.writes, urgent=True))
    assert one.commit(REVERT)
    assert not other.commit(REVERT)
    assert (other.read("t"), sorted(other.keys("t"))) == (AFTER, ["a", "c"])
    assert other.get("t", ["a", "b", "d"]) == [b"3", None, None]
    assert replica(full.url.replace("/0", "/1")).read("t") == {}


def test_it_is_stored_once_and_before_anything_else(full):
    one, other = replica(full.url), replica(full.url)
    one.commit(REVERT)
    full.free_disk()
    assert other.commit(Change({("t", "a"): b"3"}, {("t", "a"): b"5"}))
    assert beat(one)
    assert full.call("HGETALL", "p:t") == {b"a": b"5", b"c": b"4"}
    wait_until(lambda: not full.call("PUBSUB", "CHANNELS"))


def test_it_outlives_the_replica_that_took_it_and_a_restart_of_redis(full):
    one, other = replica(full.url), replica(full.url)
    one.commit(REVERT)
    beat(other)
    one.close()
    wait_until(lambda: not full.call("PUBSUB", "CHANNELS"))
    beat(other)
    successor = replica(full.url)
    assert successor.read("t") == AFTER
    other.close()
    full.restart()
    wait_until(lambda: beat(successor))
    assert RedisStore(full.url, "p").read("t") == AFTER


def test_replicas_lose_no_update_so_a_hook_is_claimed_once(full):
    def increment(store):
        def attempt(change):
            (count,) = store.get("t", ["n"])
            change.expect("t", "n", count)
            change.put("t", "n", b"%d" % (int(count or 0) + 1))
            change.deferrable = True

        transact(store, attempt)

    stores = [replica(full.url) for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, stores * 8))
    assert [store.get("t", ["n"]) for store in stores] == [[b"24"]] * 3


def test_a_primary_that_lacks_its_replicas_takes_a_revert_too(start_server):
    server = start_server(Redis, options=["--min-replicas-to-write", "1"])
    one = replica(server.url)
    assert one.commit(Change(writes=REVERT.writes, deferrable=True))
    assert replica(server.url).read("t") == AFTER


def test_a_revert_that_cannot_be_shared_is_refused_and_the_start_warns(full, caplog):
    full.call("ACL", "SETUSER", "default", "-@pubsub")
    store = replica(full.url)
    store.check_server(ephemeral=False)
    assert "subscribe to the channels p:*" in caplog.text
    with pytest.raises(UnavailableError, match="subscribe"):
        store.commit(REVERT)
    assert store.read("t") == BEFORE


def test_the_guard_reverts_and_a_controller_learns_of_it(start_server):
    server, gate = start_server(Redis), {"type": "provided", "gate": True}
    store, config = replica(server.url), Config.parse(CONFIG | {"rubric": {"good": gate}})
    service = Service(config, UnkeyedLog(1, store.now), store)
    deploy = Deploy("Flagger", RolloutSpec(**ARMS), "revision")
    service.deploys.begin(deploy)
    service.ingest.accept([b'{"variant": "v2", "output": "Hi", "scores": {"good": 0}}'])
    next(loop for loop in service.loops if loop.name == "the worker").work()
    server.fill_disk()
    Guard(store, service.rollouts, lambda: None).look(*service.rollouts.running_ids())

    other = Service(config, service.log, replica(server.url))
    assert other.deploys.call(deploy, Call.verdict).verdict == "revert"
    server.free_disk()
    beat(store)
    assert Service(config, service.log, replica(server.url)).rollouts.get("v2").verdict == "revert"
