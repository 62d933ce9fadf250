import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from tests.servers.antimode import Antimode
from tests.servers.server import wait_until


def fresh_name():
    return f"test-{uuid.uuid4().hex[:10]}"


def replica_env(kafka, redis, shards=3):
    return {
        "ANTIMODE_KAFKA": kafka.address,
        "ANTIMODE_REDIS": redis.url,
        "ANTIMODE_REDIS_EPHEMERAL": "true",
        "ANTIMODE_KAFKA_SHARDS": shards,
        "ANTIMODE_KAFKA_SESSION_TIMEOUT": "3s",
    }


class Deployment(ExitStack):
    """Replicas under a fresh name, and a topic of the user's own that they read."""

    def __init__(self, folder, kafka, redis, config, *, shards=3, partitions=4, files=None):
        super().__init__()
        self.kafka, self.redis, self._folder = kafka, redis, Path(folder)
        self.name = fresh_name()
        self.config, self.topic = config | {"name": self.name}, f"{self.name}-traffic"
        self.env = replica_env(kafka, redis, shards) | {"ANTIMODE_KAFKA_TOPIC": self.topic}
        self.replicas, self._files = [], files
        self.admin = KafkaAdminClient(bootstrap_servers=kafka.address, reconnect_backoff_max_ms=500)
        self.callback(self.admin.close)
        self.create_topic(partitions)
        self.producer = self.new_producer()

    def __exit__(self, kind, error, traceback):
        for replica in self.replicas if error else ():
            error.add_note(f"{replica.address} logged:\n{replica.log.read_text()[-1500:]}")
        return super().__exit__(kind, error, traceback)

    def create_topic(self, partitions):
        any_time = {"message.timestamp.after.max.ms": str(2**63 - 1), "retention.ms": "-1"}
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": any_time}
        self.admin.create_topics({self.topic: layout}, wait_for_metadata=True)

    def new_producer(self, **options):
        producer = KafkaProducer(
            bootstrap_servers=self.kafka.address,
            batch_size=256 << 10,
            reconnect_backoff_max_ms=500,
            delivery_timeout_ms=600_000,
            metrics_enabled=False,
            **{"linger_ms": 20} | options,
        )
        self.callback(producer.close, 0)
        return producer

    def add_replica(self, **env):
        folder = self._folder / fresh_name()
        replica = Antimode(folder, config=self.config, env=self.env | env, files=self._files)
        self.replicas.append(self.enter_context(replica))
        return replica

    def add_replicas(self, count):
        """All at once, as a scheduler starts them."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: self.add_replica(), range(count)))

    def produce(self, events, key=None, producer=None, **options):
        """Onto the user's topic. `key` names the field to key by."""
        producer = producer or self.producer
        sent = [
            producer.send(
                self.topic,
                event if isinstance(event, bytes) else json.dumps(event).encode(),
                key=str(event[key]).encode() if key and key in event else None,
                **options,
            )
            for event in events
        ]
        producer.flush()
        return [future.get() for future in sent]

    def members(self):
        """For each member of the settled group, how many shards it holds."""
        try:
            (group,) = self.admin.describe_groups([f"antimode.{self.name}"]).values()
        except KafkaError:
            return []
        if group["group_state"] != "Stable":
            return []
        held = [member["member_assignment"]["assigned_partitions"] for member in group["members"]]
        return [sum(len(topic["partitions"]) for topic in topics) for topics in held]

    def wait_for_members(self, count):
        wait_until(lambda: len(self.members()) == count or time.sleep(0.2), 300)
