"""Reaching a Kafka cluster: the topics, and where each partition ends."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import (
    InvalidConfigurationError,
    InvalidReplicationFactorError,
    InvalidRequestError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    NodeNotReadyError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from kafka.net import KafkaConnectionManager, NetworkSelector
from kafka.structs import OffsetAndMetadata

from antimode.backends.kafka.settings import TIMEOUT_MS, KafkaSettings
from antimode.errors import InputError, UnavailableError

MAX_RECORD_BYTES = 2 << 20
NO_ANSWER = "Kafka is unavailable: it does not answer"
_DEFAULT_SHARDS = 6
_PROBE_MS = 3000
_CLUSTER_DEFAULT = -1
_FORBIDDEN = PolicyViolationError, InvalidConfigurationError, InvalidRequestError
"""The ways in which hosted brokers refuse a topic's setting."""

logger = logging.getLogger(__name__)

# The client logs every retry. What matters of an outage reaches us as an exception.
logging.getLogger("kafka").propagate = False


class Survey(NamedTuple):
    time: float
    """Every record that had reached the log by then lies before these ends."""
    ends: dict[TopicPartition, int]
    topic_ids: dict[str, str]


def source_name(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def partition_of(source: str) -> TopicPartition:
    topic, _, number = source.rpartition("/")
    return TopicPartition(topic, int(number))


@contextmanager
def reaching_kafka() -> Iterator[None]:
    try:
        yield
    except (KafkaConnectionError, NodeNotReadyError, KafkaTimeoutError):
        # They take turns in an outage, which should be logged once.
        raise UnavailableError(NO_ANSWER) from None
    except (KafkaError, OSError) as error:
        raise UnavailableError(f"Kafka is unavailable: {error}") from None


def _why_unreachable(options: dict[str, Any]) -> object:
    """A client only says that it timed out. A single connection raises the cause."""
    error, protocol = _probe(options), options["security_protocol"]
    # A broker that refuses a login also hangs up, which is often heard before its reason.
    if isinstance(error, KafkaConnectionError) and protocol.startswith("SASL_"):
        anonymous = options | {"security_protocol": protocol.removeprefix("SASL_")}
        return _probe(anonymous) or "it hung up at the login. Invalid username or password?"
    return error


def _probe(options: dict[str, Any]) -> Exception | None:
    async def connect(manager: Any) -> None:
        await manager.get_connection(manager.cluster.bootstrap_brokers()[0].node_id, _PROBE_MS)

    try:
        with (
            closing(NetworkSelector()) as net,
            closing(KafkaConnectionManager(net, **options)) as manager,
        ):
            net.run(connect, manager)
    except (KafkaError, OSError, ValueError) as error:
        return error
    return None


class Cluster:
    """Creates Antimode's own topics. `shards` is their size if the store already has one."""

    def __init__(self, servers: str, settings: KafkaSettings, name: str, shards: int | None):
        self.settings, self.options = settings, settings.client_options(servers)
        self.group = f"antimode.{name}"
        self.events, self.relay = f"{self.group}.events", f"{self.group}.scored"
        self.their_events = [settings.topic] if settings.topic else []
        self.their_exports = (settings.otlp_topics or "").replace(",", " ").split()
        self._topics = [self.relay, self.events, *self.their_events]
        self.spans = f"{self.group}.spans"
        self.own_topics = {self.events, self.relay, self.spans}
        self.otlp_topics = [self.spans, *self.their_exports]
        named = self._topics + self.otlp_topics
        if twice := [topic for topic in named if named.count(topic) > 1]:
            raise InputError(f"{twice[0]} is named twice, or is Antimode's own topic")
        self.topic_ids: dict[str, str] = {}
        """Of the topics that the latest survey found, even if it then failed."""
        self._group_admin: Any = None
        try:
            self._admin = KafkaAdminClient(**self.options)
        except (KafkaError, ValueError) as error:
            cause = _why_unreachable(self.options) or error
            raise UnavailableError(
                f"cannot connect to Kafka at {servers} by {settings.protocol}: {cause}"
            ) from None
        try:
            with reaching_kafka():
                self.shards = self._lay_out(shards)
        except BaseException:
            self.close()
            raise

    def _lay_out(self, stored: int | None) -> int:
        wanted = self.settings.shards
        if stored and wanted and stored != wanted:
            raise InputError(
                f"the stored state is in {stored} shards, not {wanted}; "
                "to change their number, start afresh under another `name`"
            )
        sizes = self._sizes()
        for topic in self.their_events + self.their_exports:
            if topic not in sizes:
                raise InputError(f"Kafka has no topic '{topic}'")
        self._create(sizes, stored or wanted or sizes.get(self.events, _DEFAULT_SHARDS))
        # Read again, since another replica may have been the one to create them.
        sizes = self._sizes()
        shards = stored or wanted or sizes[self.events]
        for topic in (self.events, self.relay):
            if sizes[topic] < shards:
                raise InputError(f"{topic} has {sizes[topic]} partitions, and needs {shards}")
        for topic in self._topics + self.otlp_topics:
            self._refuse_compaction(topic)
        self._warn_of_single_copies()
        return shards

    def _refuse_compaction(self, topic: str) -> None:
        """Its gaps cannot be told from a transaction's, so the loss would go unseen."""
        wanted = ConfigResource(ConfigResourceType.TOPIC, topic, ["cleanup.policy"])
        policy = None
        # The client mostly drops the error, and gives a refusal as an empty configuration.
        with suppress(TopicAuthorizationFailedError):
            found = self._admin.describe_configs([wanted], config_filter="all")
            policy = found.get("topic", {}).get(topic, {}).get("cleanup.policy", {}).get("value")
        if not policy:
            logger.warning(
                "the configuration of the topic %s cannot be read, so if it is compacted, events "
                "may be lost unseen; allow DescribeConfigs on it",
                topic,
            )
        elif "compact" in policy:
            raise InputError(
                f"the topic '{topic}' is compacted, so Kafka may drop a key's events before "
                "they are read; set its cleanup.policy to delete"
            )

    def _warn_of_single_copies(self) -> None:
        single = [
            name
            for name, topic in sorted(self._describe().items())
            if name in self.own_topics
            and any(len(partition["replica_nodes"]) == 1 for partition in topic["partitions"])
        ]
        if single and len(self._admin.describe_cluster()["brokers"]) > 1:
            logger.warning(
                "Kafka keeps only one copy of %s, so one broker's failure stops the service; "
                "raise the replication factor",
                ", ".join(single),
            )

    def _describe(self) -> dict[str, Any]:
        found = {}
        for topic in self._admin.describe_topics(self._topics + self.otlp_topics):
            error = for_code(topic["error_code"])
            if not topic["error_code"]:
                found[topic["name"]] = topic
            elif error is not UnknownTopicOrPartitionError:
                raise error(topic["name"])
        return found

    def _sizes(self) -> dict[str, int]:
        return {name: len(topic["partitions"]) for name, topic in self._describe().items()}

    def _create(self, existing: Mapping[str, object], shards: int) -> None:
        for topic in sorted(self.own_topics - existing.keys()):
            try:
                with suppress(TopicAlreadyExistsError):
                    self._create_topic(topic, shards)
            except InvalidReplicationFactorError:
                raise UnavailableError(
                    f"Kafka cannot create {topic} yet: fewer brokers are up than its "
                    "default.replication.factor needs"
                ) from None
            self._admin.wait_for_topics([topic], 3 * TIMEOUT_MS)

    def _create_topic(self, topic: str, shards: int) -> None:
        """With those of its settings that the broker allows."""
        wanted = {
            "cleanup.policy": "delete",
            "retention.ms": str(round(self.settings.retention * 1000)),
            # Only closed segments leave the disk.
            "segment.ms": "600000",
            "max.message.bytes": str(MAX_RECORD_BYTES),
        }

        def create(configs: dict[str, str], validate_only: bool = False) -> None:
            layout = {"num_partitions": shards, "replication_factor": _CLUSTER_DEFAULT}
            self._admin.create_topics(
                {topic: layout | {"configs": configs}}, validate_only=validate_only
            )

        with suppress(*_FORBIDDEN):
            create(wanted)
            return
        # Only the refusal's wording says which setting is meant, so each is tried in turn.
        allowed: dict[str, str] = {}
        for name, value in wanted.items():
            with suppress(*_FORBIDDEN):
                create(allowed | {name: value}, validate_only=True)
                allowed[name] = value
        create(allowed)
        forbidden = ", ".join(f"{name}={wanted[name]}" for name in wanted if name not in allowed)
        logger.warning("Kafka forbids %s, so %s has the broker's default", forbidden, topic)

    def survey(self, wanted: list[str] | None = None) -> Survey:
        began, wanted = time.time(), wanted or self._topics
        with reaching_kafka():
            topics = self._describe()
            self.topic_ids = ids = {name: str(t.get("topic_id")) for name, t in topics.items()}
            self._create(topics, self.shards)
            if missing := [name for name in wanted if name not in topics]:
                raise UnavailableError(f"Kafka has no topic '{missing[0]}'")
            topics = {name: topics[name] for name in wanted}
            latest = {
                TopicPartition(name, partition["partition_index"]): OffsetSpec.LATEST
                for name, topic in topics.items()
                for partition in topic["partitions"]
            }
            ends = self._admin.list_partition_offsets(latest)
        ids = {name: ids[name] for name in wanted}
        return Survey(began, {partition: end.offset for partition, end in ends.items()}, ids)

    def bounds(self, partition: TopicPartition) -> tuple[int, int]:
        with reaching_kafka():
            first, end = (
                self._admin.list_partition_offsets({partition: spec})[partition].offset
                for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return first, end

    def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        with reaching_kafka():
            self._admin.delete_records(offsets)

    def committed(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """For one thread only."""
        # A client never forgets the group's coordinator, so one that fails is replaced.
        admin, self._group_admin = self._group_admin, None
        with reaching_kafka(), ExitStack() as on_failure:
            admin = admin or KafkaAdminClient(**self.options)
            on_failure.callback(admin.close)
            offsets = dict(admin.list_group_offsets(self.group)[self.group])
            on_failure.pop_all()
        self._group_admin = admin
        return offsets

    def close(self) -> None:
        for admin in filter(None, [self._admin, self._group_admin]):
            admin.close()
