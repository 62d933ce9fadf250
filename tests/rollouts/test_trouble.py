"""Which variant users get, from the real client, while the service or its hooks are in trouble."""

import pytest

from antimode_client import Client
from tests.runtime.traffic import CONFIG, pairs
from tests.servers.antimode import Antimode
from tests.servers.deployment import fresh_name, replica_env
from tests.servers.redis import Redis
from tests.servers.server import wait_until

WHY = {"reason": "a test"}
SPLIT = {"name": "bot", "baseline": "v1", "canary": "v2", "weight": 0.5}
WAITING_SCORER = """
import pathlib, time

def waits(output):
    while output == "burst" and not pathlib.Path("drained").exists():
        time.sleep(0.05)
    return True
"""


def served(client):
    answer = {"output": "Hi", "scores": {"good": 1}}
    return [client.run("bot", lambda _: answer, unit=u, default="v1").variant for u in range(30)]


def comes_to_serve(client, *variants):
    wait_until(lambda: set(served(client)) == set(variants))


def test_a_start_that_a_hook_could_undo_is_refused_and_moves_nobody(serve, hook_receiver):
    webhook = {"type": "webhook", "url": hook_receiver.url, "events": ["revert"]}
    service = serve(CONFIG | {"hooks": [{"type": "command", "command": ["true"]}, webhook]})
    hook_receiver.status = 500
    with Client(service.url) as client:
        service.post("/v1/rollouts", SPLIT)
        comes_to_serve(client, "v1", "v2")
        second = service.api.post("/v1/rollouts", json=SPLIT | {"name": "search"})
        assert (second.status_code, "rollouts" in second.text) == (409, True)

        service.post("/v1/rollouts/bot/revert", WHY)
        comes_to_serve(client, "v1")
        again = SPLIT | {"canary": "v3"}
        assert service.api.post("/v1/rollouts", json=again).status_code == 409
        assert set(served(client)) == {"v1"}
        hook_receiver.status = 200
        wait_until(lambda: service.api.post("/v1/rollouts", json=again).is_success)
        comes_to_serve(client, "v1", "v3")


def test_a_stop_for_a_backlog_moves_nobody_and_lifts_by_itself(serve):
    waits = {"type": "python", "function": "scorers:waits", "timeout": "2m"}
    config = CONFIG | {"rubric": CONFIG["rubric"] | {"waits": waits}, "limits": {"max_lag": "5s"}}
    service = serve(config, files={"scorers.py": WAITING_SCORER})
    with Client(service.url) as client:
        service.post("/v1/rollouts", SPLIT)
        comes_to_serve(client, "v1", "v2")
        split = served(client)
        client.report(variant="other", output="burst")
        assert service.wait_for_verdict("bot", "stop")["interrupted"]
        assert served(client) == split
        (service.folder / "drained").touch()
        last = service.wait_for_verdict("bot", "wait")["transitions"][-1]
        assert (last["action"], last["by"], served(client)) == ("resume", "guard", split)


@pytest.mark.parametrize("ending", [["revert"], ["promote", "rollback"]], ids="-".join)
def test_users_can_be_moved_back_on_a_full_redis(start_server, kafka_server, hook_receiver, ending):
    redis, hook = start_server(Redis), {"type": "webhook", "url": hook_receiver.url}
    config = CONFIG | {"name": fresh_name(), "hooks": [hook | {"events": ["revert"]}]}
    service = start_server(Antimode, config=config, env=replica_env(kafka_server, redis))
    with Client(service.url) as client:
        service.post("/v1/rollouts", SPLIT)
        for action in ending[:-1]:
            service.post(f"/v1/rollouts/bot/{action}", WHY)
        wait_until(lambda: "v2" in served(client))
        redis.call("CONFIG", "SET", "maxmemory", 1)
        service.post("/v1/events", pairs(10))
        wait_until(lambda: "maxmemory" in service.api.get("/v1/status").text)
        service.post(f"/v1/rollouts/bot/{ending[-1]}", WHY)
        comes_to_serve(client, "v1")
        wait_until(lambda: hook_receiver.requests)


def test_users_are_moved_back_on_every_replica_while_redis_takes_no_writes(
    start_server, kafka_server, hook_receiver
):
    redis, hook = start_server(Redis), {"type": "webhook", "url": hook_receiver.url}
    config = CONFIG | {"name": fresh_name(), "hooks": [hook | {"events": ["revert"]}]}
    env = replica_env(kafka_server, redis, shards=1)
    first = start_server(Antimode, config=config, env=env)
    other = start_server(Antimode, config=config, env=env, options=["--role", "api"])
    with Client(other.url) as client:
        first.post("/v1/rollouts", SPLIT)
        first.post("/v1/rollouts", SPLIT | {"name": "search"})
        first.post("/v1/rollouts/search/promote", WHY)
        comes_to_serve(client, "v1", "v2")
        split = served(client)
        redis.fill_disk()
        wait_until(lambda: "MISCONF" in other.api.get("/v1/status").text)
        assert first.api.post("/v1/rollouts/bot/promote", json=WHY).status_code == 503
        assert served(client) == split

        first.post("/v1/rollouts/bot/revert", WHY)
        comes_to_serve(client, "v1")
        other.post("/v1/rollouts/search/rollback", WHY)
        wait_until(lambda: first.get("/v1/flags")["flags"]["search"]["weight"] == 0)

    def delivered():
        return [each["state"] for each in other.get("/v1/deliveries")["deliveries"]]

    wait_until(lambda: delivered() == ["delivered"] * 2)
    first.kill()
    redis.free_disk()
    wait_until(lambda: not redis.call("PUBSUB", "CHANNELS"))
    other.restart()
    listed = other.get("/v1/rollouts")
    assert [rollout["verdict"] for rollout in listed["rollouts"]] == ["revert"] * 2
    assert [live["variant"] for live in listed["live"].values()] == ["v1"] * 2
    assert (delivered(), len(hook_receiver.requests)) == (["delivered"] * 2, 2)
