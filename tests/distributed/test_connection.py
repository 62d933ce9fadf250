"""Each way of reaching a real broker, and each codec."""

import pytest
from kafka import KafkaConsumer, TopicPartition

from antimode.backends.kafka.cluster import Cluster
from antimode.backends.kafka.log import KafkaLog
from antimode.backends.kafka.settings import KafkaSettings
from antimode.errors import UnavailableError
from tests.servers.deployment import fresh_name
from tests.servers.server import PASSWORD

RECORD = b"the same again " * 1000


def round_trip(kafka, brokers, **settings):
    """A record as it lies on the broker's disk, once it has been read back."""
    cluster = Cluster(brokers, KafkaSettings(shards=1, **settings), fresh_name(), None)
    log = KafkaLog(cluster, {})
    try:
        log.append([("key", RECORD)])
    finally:
        log.close()
    with KafkaConsumer(**cluster.options, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(cluster.events, 0)])
        assert next(consumer).value == RECORD
    (segment,) = kafka.folder.glob(f"data/{cluster.events}-0/*.log")
    return segment.read_bytes()


def test_scram_over_tls(kafka_server):
    login = {"username": "antimode", "password": PASSWORD, "sasl_mechanism": "SCRAM-SHA-512"}
    brokers = kafka_server.secure_client["bootstrap_servers"]
    assert round_trip(kafka_server, brokers, ca_file=kafka_server.certificate, **login)


def test_a_client_certificate(kafka_server):
    own = {"cert_file": kafka_server.certificate, "key_file": kafka_server.key}
    assert round_trip(kafka_server, kafka_server.mutual_tls, ca_file=own["cert_file"], **own)


def test_a_missing_client_certificate_is_refused(kafka_server, monkeypatch):
    monkeypatch.setattr("antimode.backends.kafka.settings.TIMEOUT_MS", 300)
    with pytest.raises(UnavailableError, match=r"cannot connect to Kafka at .* by SSL"):
        round_trip(kafka_server, kafka_server.mutual_tls, ca_file=kafka_server.certificate)


@pytest.mark.parametrize(("code", "codec"), list(enumerate(["none", "gzip", "snappy", "lz4"])))
def test_the_codec_is_a_setting(kafka_server, code, codec):
    batch = round_trip(kafka_server, kafka_server.address, compression=codec)
    # The low bits of a record batch's attributes.
    assert batch[22] & 7 == code
