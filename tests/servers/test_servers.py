from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from tests.servers.kafka import Kafka
from tests.servers.prometheus import Alertmanager, Prometheus
from tests.servers.server import wait_until


def produce(value, **client):
    producer = KafkaProducer(**client)
    producer.send("events", value).get(timeout=60)
    producer.close()


def consume_one(**client):
    consumer = KafkaConsumer(
        "events",
        group_id="readers",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        session_timeout_ms=5000,
        heartbeat_interval_ms=500,
        metadata_max_age_ms=500,
        **client,
    )
    # A group that forms before a restarted broker knows the topic is assigned nothing.
    wait_until(lambda: consumer.partitions_for_topic("events"))
    ((record,),) = wait_until(lambda: consumer.poll(200, max_records=1)).values()
    consumer.commit()
    consumer.close()
    return record.value


def test_kafka_keeps_records_and_offsets_through_a_kill(start_server):
    kafka = start_server(Kafka, sasl_ssl=True)
    admin = KafkaAdminClient(bootstrap_servers=kafka.address)
    admin.create_topics({"events": {"num_partitions": 1, "replication_factor": 1}})
    admin.close()
    produce(b"plain", bootstrap_servers=kafka.address)
    produce(b"secure", **kafka.secure_client)
    assert consume_one(**kafka.secure_client) == b"plain"
    kafka.restart()
    assert consume_one(bootstrap_servers=kafka.address) == b"secure"


def test_prometheus_scrapes_its_target(start_server):
    prometheus = start_server(Prometheus, targets=[start_server(Alertmanager).address])
    (series,) = wait_until(lambda: prometheus.query("alertmanager_build_info"))
    assert series["metric"]["job"] == "antimode"
