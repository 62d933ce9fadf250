import signal
import traceback

import pytest
import redis

from antimode.backends import redis as redis_store
from antimode.backends.redis import RedisStore
from antimode.backends.store import Change
from antimode.errors import InputError, UnavailableError
from tests.servers.redis import Redis
from tests.servers.server import HOST, PASSWORD, free_port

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
