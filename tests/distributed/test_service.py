import json
import time

import pytest
import redis
import zstandard
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from pydantic import ValidationError

import antimode
from antimode.backends.kafka.settings import KafkaSettings
from antimode.config import Config
from antimode.errors import AntimodeError
from antimode.runtime.distributed import connect
from tests.distributed.faults import assert_exact
from tests.distributed.traffic import ARMS, CONFIG, SECRET, Traffic
from tests.servers.antimode import Antimode, run_cli
from tests.servers.deployment import fresh_name
from tests.servers.redis import Redis
from tests.servers.server import HOST, PASSWORD, free_port, wait_until


def everything_in(kafka, topic):
    with KafkaConsumer(bootstrap_servers=kafka.address) as consumer:
        partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        count = sum(consumer.end_offsets(partitions).values())
        return [next(consumer).value for _ in range(count)]


def counts(profile):
    kept = "variant", "slice", "metric", "n", "missing", "histogram"
    return [[row[name] for name in kept] + [round(row["mean"], 9)] for row in profile["rows"]]


def test_the_same_events_give_the_same_counts_everywhere(deployment, start_server):
    services = [start_server(Antimode, config=CONFIG), deployment.add_replica()]
    traffic, now = Traffic(), time.time()
    events = [traffic.event(time=now - 60 + n / 100) for n in range(1200)]
    resent, nameless = events[::3], [traffic.event(id=None, time=now) for _ in range(100)]

    services[0].post("/v1/events", events + resent + nameless)
    # Every way in, every codec, and keys that say nothing or the wrong thing.
    services[1].post("/v1/events", events[:200])
    for index, codec in enumerate([None, "gzip", "snappy", "lz4", "zstd"], 1):
        producer = deployment.new_producer(compression_type=codec)
        key = [None, "unit", "id", "variant", None][index - 1]
        deployment.produce(events[200 * index : 200 * index + 200], key, producer)
    deployment.produce(resent + nameless)

    config = Config.parse(CONFIG)
    everything = events + resent + nameless
    assert antimode.replay(everything, config).events == 1300
    offline = antimode.profile(everything, config).model_dump(mode="json")
    for service in services:
        status = service.wait_for_count(1700)
        assert (status["counted"], status["resends"]) == (1300, 400)
        assert counts(service.get("/v1/profile")) == counts(offline)

    group = f"antimode.{deployment.name}"
    assert len(everything_in(deployment.kafka, deployment.topic)) == 1500

    def committed():
        offsets = deployment.admin.list_group_offsets(group)[group]
        return sum(at.offset for place, at in offsets.items() if place.topic == deployment.topic)

    wait_until(lambda: committed() == 1500)
    kept = everything_in(deployment.kafka, f"{group}.scored")
    with redis.Redis.from_url(deployment.redis.url) as client:
        kept += [
            v for key in client.keys(f"antimode:{deployment.name}:*") for v in client.hvals(key)
        ]
    opened = b"".join(zstandard.decompress(v) if v[:2] == b"\x28\xb5" else v for v in kept)
    assert events[0]["unit"][:12].encode() in opened
    assert SECRET.encode() not in opened


def test_dead_letters_block_nothing_and_an_empty_redis_is_reported(
    deployment, start_server, hook_receiver
):
    deployment.config["hooks"] = [{"type": "webhook", "url": hook_receiver.url}]
    deployment.redis = start_server(Redis)
    service = deployment.add_replica(ANTIMODE_REDIS=deployment.redis.url)
    bad = [SECRET.encode(), b"\xff\xfe", b"[1]", json.dumps(SECRET).encode()]
    deployment.produce([*bad, *Traffic().lines(5)], partition=2)
    deployment.producer.send(deployment.topic, None, key=b"tombstone", partition=2).get()
    deployment.producer.send(f"antimode.{deployment.name}.scored", b"stray", partition=0).get()
    status = wait_until(lambda: (s := service.get("/v1/status"))["dead_letters"] == 6 and s)
    listed = {(letter["source"], letter["offset"]) for letter in status["recent_dead_letters"]}
    assert listed > {(f"{deployment.topic}/2", offset) for offset in (0, 1, 2, 3, 9)}
    assert service.wait_for_count(5)["losses"] == []
    assert SECRET not in json.dumps(status) + service.log.read_text()

    service.post("/v1/rollouts", ARMS | {"name": "v2"})
    service.process.terminate()
    service.process.wait()
    deployment.redis.restart_empty()
    service.start()
    losses = wait_until(lambda: service.get("/v1/status")["losses"])
    assert losses[0]["store_emptied"]
    assert "\nantimode_last_loss_timestamp_seconds " in service.api.get("/metrics").text
    assert service.api.get("/v1/rollouts/v2").status_code == 404
    deployment.produce(Traffic(1).lines(7))
    assert service.wait_for_count(7)["counted"] == 7

    service.post("/v1/rollouts", ARMS | {"name": "v3"})
    wait_until(lambda: service.get("/v1/alerts", state="firing")["alerts"])
    time.sleep(1)  # The watchdog's round, in which it learns of the rollout.
    deployment.redis.call("FLUSHALL")
    unknown, message = hook_receiver.wait_for(2)
    assert "Any rollout that was running is gone" in unknown.json["text"]
    assert (message.json["verdict"], message.json["rollout"]) == ("stop", "v3")
    wait_until(lambda: service.get("/v1/status")["losses"])
    assert service.get("/v1/rollouts/v3")["verdict"] == "stop"


def secure_env(kafka):
    client = kafka.secure_client
    return {
        "ANTIMODE_KAFKA_USERNAME": client["sasl_plain_username"],
        "ANTIMODE_KAFKA_PASSWORD": client["sasl_plain_password"],
        "ANTIMODE_KAFKA_CA_FILE": client["ssl_cafile"],
    }


def test_sasl_and_tls_for_kafka_and_tls_for_redis(kafka_server, start_server):
    brokers, store = (
        kafka_server.secure_client["bootstrap_servers"],
        start_server(Redis, aof=True, tls=True),
    )
    service = start_server(
        Antimode,
        config=CONFIG | {"name": fresh_name()},
        options=["--kafka", brokers, "--redis", store.url],
        env=secure_env(kafka_server),
    )
    traffic = Traffic()
    service.post("/v1/events", [traffic.event(context="x" * 1_040_000), traffic.event()])
    assert_exact(service, traffic)
    assert PASSWORD not in service.log.read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"PASSWORD": ""}, "SASL needs"),
        ({"SECURITY_PROTOCOL": "SASL_PLAINTEXT"}, "SASL_PLAINTEXT does not use TLS"),
        ({"PASSWORD": "mistaken"}, "Invalid username or password"),
        ({"CA_FILE": ""}, "certificate verify failed"),
        ({"TOPIC": "absent"}, "Kafka has no topic 'absent'"),
    ],
)
def test_a_wrong_setting_is_named(kafka_server, redis_server, monkeypatch, change, message):
    changed = {f"ANTIMODE_KAFKA_{name}": value for name, value in change.items()}
    for name, value in (secure_env(kafka_server) | changed).items():
        monkeypatch.setenv(name, value)
    brokers = kafka_server.secure_client["bootstrap_servers"]
    with pytest.raises((AntimodeError, ValidationError), match=message) as raised:
        connect(fresh_name(), brokers, redis_server.url, KafkaSettings(), ephemeral=True)
    assert "mistaken" not in str(raised.value)


def test_a_compacted_topic_is_refused(kafka_server, redis_server):
    name = fresh_name()
    layout = {
        "num_partitions": 1,
        "replication_factor": 1,
        "configs": {"cleanup.policy": "compact"},
    }
    with KafkaAdminClient(bootstrap_servers=kafka_server.address) as admin:
        admin.create_topics({name: layout}, wait_for_metadata=True)
    with pytest.raises(AntimodeError, match="is compacted"):
        connect(
            name, kafka_server.address, redis_server.url, KafkaSettings(topic=name), ephemeral=True
        )


def test_kafka_without_redis_is_refused(tmp_path):
    result = run_cli("serve", "--kafka", f"{HOST}:{free_port()}", cwd=tmp_path)
    assert (result.returncode, "--kafka and --redis go together" in result.stderr) == (2, True)
