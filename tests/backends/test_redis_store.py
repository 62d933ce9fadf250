import signal
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from antimode import Config
from antimode.backends import redis as redis_store
from antimode.backends.kafka.settings import KafkaSettings
from antimode.backends.redis import RedisStore
from antimode.backends.store import Change
from antimode.errors import InputError, UnavailableError
from antimode.guard.spec import RolloutSpec
from antimode.runtime.distributed import connect
from antimode.runtime.service import Service
from tests.runtime.traffic import ARMS, CONFIG
from tests.servers.proxy import Proxy
from tests.servers.redis import Redis
from tests.servers.server import HOST, PASSWORD, free_port, wait_until
from tests.stage import UnkeyedLog

CREATE = Change(expected={("t", "a"): None}, writes={("t", "a"): b"1", ("u", "b"): b"2"})


def test_prefixes_keep_stores_apart(start_server):
    url = start_server(Redis).url
    assert RedisStore(url, "one").commit(CREATE)
    assert RedisStore(url, "two").read("t") == {}
    assert sorted(redis.from_url(url).keys()) == [b"one:t", b"one:u"]


def test_work_resumes_after_a_restart(start_server):
    server = start_server(Redis, aof=True)
    store = RedisStore(server.url, "p")
    store.commit(CREATE)
    server.kill()
    with pytest.raises(UnavailableError):
        store.read("t")
    server.start()
    assert store.read("t") == {"a": b"1"}
    server.restart_empty()
    assert store.commit(CREATE)


def test_a_lost_reply_is_an_outage_and_never_a_conflict(start_server, monkeypatch):
    store = RedisStore(start_server(Redis).url + "?retry_on_timeout=true", "p")
    store.read("t")
    read_response = redis.Connection.read_response

    def lose_one_reply(connection, *arguments, **options):
        monkeypatch.undo()
        read_response(connection, *arguments, **options)
        raise redis.ConnectionError("reset by peer")

    monkeypatch.setattr(redis.Connection, "read_response", lose_one_reply)
    with pytest.raises(UnavailableError):
        store.commit(CREATE)
    assert store.read("t") == {"a": b"1"}


def test_a_frozen_server_times_out(start_server, monkeypatch):
    monkeypatch.setattr(redis_store, "_TIMEOUT_SECONDS", 0.2)
    server = start_server(Redis)
    server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(UnavailableError, match="Timeout"):
        RedisStore(server.url, "p").commit(CREATE)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("CONFIG SET maxmemory 1", "maxmemory"),
        ("REPLICAOF {host} {port}", "read only"),
        ("SET p:u text", "WRONGTYPE"),
    ],
)
def test_a_refused_commit_writes_nothing(start_server, command, cause):
    url = start_server(Redis).url
    primary = start_server(Redis)
    redis.from_url(url).execute_command(*command.format(host=HOST, port=primary.port).split())
    store = RedisStore(url, "p")
    with pytest.raises(UnavailableError, match=cause):
        store.commit(CREATE)
    assert store.read("t") == {}


def test_tls_checks_the_certificate_and_the_password(start_server):
    url = start_server(Redis, tls=True).url
    assert RedisStore(url, "p").commit(CREATE)
    with pytest.raises(UnavailableError, match="certificate"):
        RedisStore(url.partition("?")[0], "p").read("t")
    with pytest.raises(UnavailableError, match="password") as refusal:
        RedisStore(url.replace(PASSWORD, f"not-{PASSWORD}"), "p").read("t")
    assert PASSWORD not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["{}@{}", "http://:{}@{}", "redis://me:{}/x@{}", "redis://:{}@{}?colour=red"]
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError) as refusal:
        RedisStore(url.format(PASSWORD, f"{HOST}:{free_port()}"), "p")
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("address", ["moves to the new primary", "stays on the old one"])
def test_work_resumes_at_once_after_a_failover(start_server, address):
    primary, standby = start_server(Redis), start_server(Redis)
    with Proxy(primary.port) as proxy:
        store = RedisStore(f"redis://{proxy.address}", "p")
        with ThreadPoolExecutor() as pool:
            assert sum(pool.map(store.commit, [CREATE] * 50)) == 1
        primary.fail_over_to(standby)
        proxy.port = standby.port if address.startswith("moves") else primary.port
        later = Change(writes={("t", "b"): b"3"})
        with pytest.raises(UnavailableError):
            store.commit(later)
        with ThreadPoolExecutor() as pool:
            assert all(pool.map(store.commit, [later] * 50))
        assert standby.call("HGETALL", "p:t") == {b"a": b"1", b"b": b"3"}


def test_an_evicting_redis_is_refused_and_an_eviction_is_a_loss(start_server):
    server = start_server(Redis)
    store, config = RedisStore(server.url, "p"), Config.parse(CONFIG)
    service = Service(config, UnkeyedLog(1, store.now), store)
    service.starts.start(RolloutSpec(**ARMS))
    service.ingest.accept([b'{"id": 1}'])
    service.run_once()
    store.check_server(ephemeral=True)

    server.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", "1")
    with pytest.raises(InputError, match="maxmemory-policy is volatile-lru"):
        connect("p", f"{HOST}:{free_port()}", server.url, KafkaSettings())
    wait_until(lambda: not server.call("EXISTS", "p:ids/0"))
    server.call("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "0")
    restarted = Service(config, service.log, RedisStore(server.url, "p", lambda: store.now() + 15))
    restarted.run_once()
    rollout = restarted.rollouts.get("v2")
    assert (rollout.verdict, rollout.causes) == ("stop", ["loss"])
    assert "evicted" in rollout.reason
    assert [alert.metric for alert in restarted.alerts.all()] == ["loss"]


NO_CONFIG = "--rename-command", "CONFIG", ""


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ((), "persists nothing.*ANTIMODE_REDIS_EPHEMERAL"),
        (("--save", "60 1", *NO_CONFIG), "does not say whether it takes snapshots"),
    ],
)
def test_a_redis_that_may_persist_nothing_must_be_meant(start_server, options, refusal):
    url = start_server(Redis, options=options).url
    with pytest.raises(InputError, match=refusal):
        connect("p", f"{HOST}:{free_port()}", url, KafkaSettings())
    RedisStore(url, "p").check_server(ephemeral=True)


def test_a_redis_that_persists_is_taken_with_a_warning_for_snapshots_alone(start_server, caplog):
    RedisStore(start_server(Redis, aof=True, options=NO_CONFIG).url, "p").check_server(False)
    assert not caplog.text
    RedisStore(start_server(Redis, options=["--save", "60 1"]).url, "p").check_server(False)
    assert "no append-only file" in caplog.text


def test_a_redis_in_cluster_mode_is_refused(start_server):
    cluster = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    url = start_server(Redis, aof=True, options=cluster).url
    with pytest.raises(InputError, match="cluster mode"):
        connect("p", f"{HOST}:{free_port()}", url, KafkaSettings())


def test_a_snapshot_leaves_nothing_behind_and_is_never_silently_short(start_server):
    server = start_server(Redis)
    store = RedisStore(server.url, "p")
    store.commit(Change(writes=CREATE.writes, moves={"old": "new"}))
    RedisStore(server.url, "p2").commit(CREATE)
    keys = sorted(server.call("KEYS", "*"))
    assert len([*store.snapshot()]) == 2
    next(abandoned := store.snapshot())
    abandoned.close()
    assert sorted(server.call("KEYS", "*")) == keys

    next(snapshot := store.snapshot())
    server.call("DEL", *server.call("KEYS", "p:snapshots/*"))
    with pytest.raises(UnavailableError, match="dropped"):
        next(snapshot)


def test_a_snapshot_does_not_take_the_memory_that_commits_need(start_server):
    server = start_server(Redis, options=["--maxmemory", "16mb"])
    store = RedisStore(server.url, "p")
    for key in range(100):
        store.commit(Change(writes={("t", str(key)): bytes(90_000)}))
    with pytest.raises(UnavailableError, match="raise its maxmemory"):
        next(store.snapshot())
    assert store.commit(CREATE)
