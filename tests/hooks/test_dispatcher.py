import asyncio
import json
import subprocess
import sys
import time

from antimode import Config
from antimode.backends.redis import RedisStore
from antimode.backends.sqlite.store import SqliteStore
from antimode.guard.spec import RolloutSpec
from antimode.hooks import dispatcher
from antimode.hooks.queue import LEASE_SECONDS
from antimode.runtime.service import Service
from tests.hooks.support import message, parse, webhook
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis
from tests.servers.server import wait_until

ANNOUNCE_A_REVERT = """
import json, pathlib, sys, time
from antimode.backends.sqlite.store import SqliteStore
from tests.hooks.support import Replica
replica = Replica(SqliteStore(pathlib.Path(sys.argv[1])), json.loads(sys.argv[2]))
replica.dispatcher.start()
replica.announce("revert", id="the-one")
time.sleep(120)
"""


def test_a_kill_in_mid_delivery_is_made_good_under_the_same_id(
    run, hook_receiver, tmp_path, pytestconfig
):
    hook = webhook(hook_receiver.url, timeout="10m")
    hook_receiver.gate.clear()
    command = [sys.executable, "-c", ANNOUNCE_A_REVERT, tmp_path / "db", json.dumps(hook)]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath) as service:
        try:
            hook_receiver.wait_for(1)
        finally:
            service.kill()
    hook_receiver.gate.set()
    run(hook, store=SqliteStore(tmp_path / "db")).wait_for(state="delivered")
    assert [request.headers["webhook-id"] for request in hook_receiver.requests] == ["the-one"] * 2


def test_a_hanging_receiver_delays_no_other(run, hook_receiver):
    with HookReceiver() as hanging:
        hanging.gate.clear()
        replica = run(webhook(hanging.url, timeout="10m"), webhook(hook_receiver.url, name="well"))
        replica.announce("alert", "alert/1")
        hanging.wait_for(1)
        replica.announce("revert")
        assert replica.wait_for(event="revert", state="delivered").hook == "well"


def test_three_replicas_send_each_message_once(run, hook_receiver, start_server):
    url = start_server(Redis).url
    replicas = [run(webhook(hook_receiver.url), store=RedisStore(url, "p")) for _ in range(3)]
    ids = [replicas[n % 3].announce("revert", f"rollout/{n}").id for n in range(30)]
    wait_until(lambda: replicas[0].states() == [("revert", "delivered")] * 30)
    assert sorted(request.json["id"] for request in hook_receiver.requests) == sorted(ids)


def test_a_revert_waits_for_a_stop_in_flight_on_another_replica(run, hook_receiver):
    hook = webhook(hook_receiver.url, timeout="10m")
    hook_receiver.gate.clear()
    hook_receiver.replies = [500]
    first = run(hook)
    first.announce("stop")
    hook_receiver.wait_for(1)
    second = run(hook, store=first.store)
    time.sleep(LEASE_SECONDS + 0.5)  # A lease that was not renewed would now be taken over.
    second.announce("revert")
    time.sleep(0.3)
    assert len(hook_receiver.requests) == 1
    hook_receiver.gate.set()
    wait_until(lambda: first.states() == [("stop", "superseded"), ("revert", "delivered")])
    assert [request.json["verdict"] for request in hook_receiver.requests] == ["stop", "revert"]


def test_delivery_resumes_when_the_store_is_back(run, hook_receiver, start_server, caplog):
    server = start_server(Redis, aof=True)
    hook_receiver.status = 503
    replica = run(webhook(hook_receiver.url, name="deploy"), store=RedisStore(server.url, "p"))
    replica.announce("revert")
    hook_receiver.wait_for(1)
    server.kill()
    wait_until(lambda: "hook deploy is held up" in caplog.text)
    hook_receiver.status = 200
    server.start()
    assert replica.wait_for(state="delivered").attempts > 1


def test_a_shutdown_leaves_a_hanging_delivery_for_the_next_start(run, hook_receiver, monkeypatch):
    monkeypatch.setattr(dispatcher, "_GRACE_SECONDS", 0)
    hook_receiver.gate.clear()
    replica = run(webhook(hook_receiver.url, timeout="10m"))
    replica.announce("revert")
    hook_receiver.wait_for(1)
    replica.dispatcher.stop()
    assert replica.states() == [("revert", "pending")]


def test_a_shutdown_lets_a_command_finish(run, monkeypatch, tmp_path):
    monkeypatch.setattr(dispatcher, "_GRACE_SECONDS", 0)
    began = tmp_path / "began"
    replica = run({"type": "command", "command": ["sh", "-c", 'touch "$0"; sleep 2', str(began)]})
    replica.announce("revert")
    wait_until(began.exists)
    replica.dispatcher.stop()
    assert replica.states() == [("revert", "delivered")]


def test_a_reload_lets_a_delivery_under_way_finish(hook_receiver, monkeypatch, tmp_path):
    monkeypatch.setattr(dispatcher, "_GRACE_SECONDS", 0)
    config = Config.parse(
        {"rubric": {"a": {"type": "json"}}, "hooks": [webhook(hook_receiver.url)]}
    )
    hook_receiver.gate.clear()
    old = Service.embedded(config, tmp_path)
    old.start()
    old.starts.start(RolloutSpec(name="r", baseline="old", canary="new"))
    old.rollouts.override("r", "revert", "bad", "ana")
    hook_receiver.wait_for(1)
    new = old.successor(config, None)
    old.stop()
    with new:
        hook_receiver.gate.set()
        wait_until(lambda: new.outbox.deliveries()[0].state == "delivered")
    assert len(hook_receiver.requests) == 1


def test_an_attempt_that_wakes_after_its_deadline_sends_nothing(hook_receiver):
    (hook,) = parse(webhook(hook_receiver.url))
    error = asyncio.run(dispatcher._attempt(hook, message("stop"), seconds=-1))
    assert "time was up" in error.reason
    assert hook_receiver.requests == []
