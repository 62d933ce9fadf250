"""The commands, with real services and the real client."""

import json
import shutil
from contextlib import closing

import pytest
from kafka import KafkaProducer

from antimode_client import Client
from tests.rollouts.test_trouble import SPLIT, WHY, comes_to_serve
from tests.runtime.traffic import CONFIG, pairs, row
from tests.servers.antimode import Antimode, run_cli
from tests.servers.deployment import fresh_name, replica_env
from tests.servers.redis import Redis
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def is_refused(result, why):
    return result.returncode == 2 and why in result.stderr


def test_a_team_moves_to_kafka_and_redis_loses_redis_and_moves_back(
    start_server, kafka_server, hook_receiver
):
    hook = {"type": "webhook", "url": hook_receiver.url, "events": ["stop"]}
    config = CONFIG | {"name": fresh_name(), "hooks": [hook]}
    redis, service = start_server(Redis), start_server(Antimode, config=config)
    shared = replica_env(kafka_server, redis)
    service.post("/v1/rollouts", SPLIT | {"name": "search", "config": {"canary": {"top": 3}}})
    service.post("/v1/rollouts/search/promote", WHY)
    service.post("/v1/rollouts", SPLIT)

    service.post("/v1/events", pairs(5))
    service.wait_for_count(10)

    def stops():
        return [request.json for request in hook_receiver.requests if "verdict" in request.json]

    def leave_an_event_in_the_log():
        with closing(KafkaProducer(bootstrap_servers=kafka_server.address)) as producer:
            event = b'{"variant": "waited", "good": 1}'
            producer.send(f"antimode.{config['name']}.events", event).get()

    def move(env, moves, meanwhile=lambda: None):
        with Client(service.url) as client:
            comes_to_serve(client, "v1", "v2")
        succeeds(service.cli("backup", "state.backup"))
        service.process.terminate()
        service.process.wait()
        meanwhile()
        redis.restart_empty()
        shutil.rmtree(service.data_dir, ignore_errors=True)
        service.set_env(**env)
        said = succeeds(service.cli("restore", "state.backup", "--data-dir", "data"))
        assert "were running: bot" in said and "v2 for search" in said

        # It begins with the split that the last client saved.
        with Client(service.url) as client:
            comes_to_serve(client, "v1", "v2")
            service.start()
            comes_to_serve(client, "v1")
            live = client.run("search", lambda call: str(call.config), default="v1")
            assert (live.variant, live.output) == ("v2", "{'top': 3}")
        wait_until(lambda: len(stops()) == moves)
        assert stops()[-1]["data"]["action"] == "withdraw"
        service.post("/v1/events", pairs(5, start=5 * moves, language="de"))
        wait_until(lambda: row(service, "v2", "good", "language=de").get("n") == 5 * moves)
        assert row(service, "v2", "good", "language=en")["n"] == 5
        (loss,) = service.get("/v1/status")["losses"]
        assert "restored" in loss["reason"]
        service.post("/v1/rollouts/bot/restart", WHY)

    move(shared, 1)
    move(shared, 2, meanwhile=leave_an_event_in_the_log)
    wait_until(lambda: row(service, "waited", "good").get("n") == 1)
    move(dict.fromkeys(shared, ""), 3)


def test_several_applications_and_what_is_refused(tmp_path):
    both = ["-c", "antimode.yaml", "-c", "mail.yaml"]
    files = {"mail.yaml": json.dumps(CONFIG | {"name": "mail"})}
    service = Antimode(tmp_path, config=CONFIG | {"name": "shop"}, files=files, options=both)
    with service:
        for name in ("shop", "mail"):
            service.post(f"/apps/{name}/v1/rollouts", SPLIT | {"name": f"{name}-bot"})
            succeeds(service.cli("backup", name, "--app", name))
        whole = (tmp_path / "shop").read_bytes()
        assert is_refused(service.cli("backup", "shop"), "--app NAME")
    assert (tmp_path / "shop").read_bytes() == whole
    assert (tmp_path / "shop").stat().st_mode & 0o777 == 0o600
    assert not [*tmp_path.glob(".shop*")]

    def restore(*arguments):
        return run_cli("restore", *arguments, "--data-dir", "data", cwd=tmp_path)

    assert is_refused(restore("mail", *both), "not empty")
    shutil.rmtree(service.data_dir)
    (tmp_path / "cut").write_bytes(whole[:-100])
    assert is_refused(restore("cut"), "cut off")
    assert is_refused(restore("mail"), "a backup of 'mail'")
    assert not service.data_dir.exists()

    succeeds(restore("mail", "-c", "mail.yaml"))
    succeeds(restore("shop"))
    with service:
        for name in ("shop", "mail"):
            (rollout,) = service.get(f"/apps/{name}/v1/rollouts")["rollouts"]
            assert (rollout["name"], rollout["verdict"]) == (f"{name}-bot", "stop")
