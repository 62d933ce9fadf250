"""Antimode's topics on a real broker that is strict with them."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ConfigResourceType,
    ResourcePattern,
    ResourceType,
)

from antimode.backends.kafka.cluster import Cluster
from antimode.backends.kafka.settings import KafkaSettings
from antimode.errors import UnavailableError
from tests.servers.deployment import fresh_name
from tests.servers.fixtures import starter
from tests.servers.kafka import Kafka
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow

STRICT = {
    "default.replication.factor": 3,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """As the only broker that is up, of three."""
    with starter(tmp_path_factory) as start:
        yield start(Kafka, settings=STRICT)


def configuration(admin, topic):
    resource = ConfigResource(ConfigResourceType.TOPIC, topic)
    found = admin.describe_configs([resource])["topic"][topic]
    return {name: setting["value"] for name, setting in found.items()}


def test_a_first_start_with_brokers_down_leaves_no_topic_with_one_copy(strict):
    with pytest.raises(UnavailableError, match="fewer brokers are up"):
        Cluster(strict.address, KafkaSettings(), name := fresh_name(), None)
    with KafkaAdminClient(bootstrap_servers=strict.address) as admin:
        assert not [topic for topic in admin.list_topics() if name in topic]


def test_a_configuration_that_cannot_be_read_is_named(strict, caplog):
    name = fresh_name()
    topics = [name, *(f"antimode.{name}.{kind}" for kind in ("events", "scored", "spans"))]
    theirs = ResourcePattern(ResourceType.TOPIC, name)
    with KafkaAdminClient(bootstrap_servers=strict.address) as admin:
        layout = {"num_partitions": 1, "replication_factor": 1}
        admin.create_topics(dict.fromkeys(topics, layout), wait_for_metadata=True)
        admin.create_acls([ACL("User:*", "*", ACLOperation.READ, ACLPermissionType.ALLOW, theirs)])

    def warns():
        Cluster(strict.address, KafkaSettings(topic=name), name, None).close()
        return caplog.messages

    (warning,) = wait_until(warns)
    assert f"the topic {name} cannot be read" in warning


def test_a_setting_that_the_broker_forbids_is_left_out(kafka_server, monkeypatch, caplog):
    monkeypatch.setattr("antimode.backends.kafka.cluster.MAX_RECORD_BYTES", -1)
    settings = KafkaSettings(shards=1, retention=3600)
    with (
        closing(Cluster(kafka_server.address, settings, fresh_name(), None)) as cluster,
        KafkaAdminClient(bootstrap_servers=kafka_server.address) as admin,
    ):
        assert configuration(admin, cluster.events) == {
            "cleanup.policy": "delete",
            "retention.ms": "3600000",
            "segment.ms": "600000",
        }
    assert f"forbids max.message.bytes=-1, so {cluster.events}" in caplog.text


def test_a_topic_with_one_copy_is_named_where_there_could_be_two(start_server, caplog):
    first, name = start_server(Kafka), fresh_name()

    def warnings(name):
        caplog.clear()
        Cluster(first.address, KafkaSettings(shards=1), name, None).close()
        return [message for message in caplog.messages if "only one copy" in message]

    assert warnings(name) == []
    start_server(Kafka, joins=first)
    (warning,) = wait_until(lambda: warnings(name))
    assert all(f"antimode.{name}.{kind}" in warning for kind in ("events", "scored", "spans"))

    copied = fresh_name()
    topics = [f"antimode.{copied}.{kind}" for kind in ("events", "scored", "spans")]
    with KafkaAdminClient(bootstrap_servers=first.address) as admin:
        layout = {"num_partitions": 1, "replication_factor": 2}
        admin.create_topics(dict.fromkeys(topics, layout), wait_for_metadata=True)
    assert warnings(copied) == []
