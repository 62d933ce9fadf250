"""Opening the log on Kafka and the store in Redis, which all replicas of one name share."""

from contextlib import ExitStack

from antimode.backends.kafka.cluster import Cluster, source_name
from antimode.backends.kafka.inbox import KafkaInbox
from antimode.backends.kafka.log import KafkaLog
from antimode.backends.kafka.settings import KafkaSettings
from antimode.backends.redis import RedisStore
from antimode.backends.store import Store
from antimode.backends.table import StoredValue
from antimode.migrations import migrate
from antimode.state.tables import TOPIC_STARTS
from antimode.state.watermark import read_positions


def open_store(name: str, redis: str, ephemeral: bool) -> Store:
    with ExitStack() as on_failure:
        store = RedisStore(redis, f"antimode:{name}")
        on_failure.callback(store.close)
        store.check_server(ephemeral)
        on_failure.pop_all()
    return store


def connect(
    name: str,
    kafka: str,
    redis: str,
    settings: KafkaSettings,
    reads: bool = True,
    ephemeral: bool = False,
) -> tuple[KafkaLog, Store]:
    with ExitStack() as on_failure:
        store = open_store(name, redis, ephemeral)
        on_failure.callback(store.close)
        migrate(store)
        shards = next((position.shards for position in read_positions(store)), None)
        cluster = Cluster(kafka, settings, name, shards)
        on_failure.callback(cluster.close)
        starts = {}
        if settings.topic and settings.start == "end":
            starts = _first_ends(store, cluster, settings.topic)
        log = KafkaLog(cluster, starts, reads)
        on_failure.pop_all()
    return log, store


def open_inbox(log: KafkaLog, store: Store) -> KafkaInbox:
    cluster, starts = log.cluster, dict[str, int]()
    for topic in cluster.their_exports if cluster.settings.start == "end" else ():
        starts |= _first_ends(store, cluster, topic)
    return KafkaInbox(log, starts)


def _first_ends(store: Store, cluster: Cluster, topic: str) -> dict[str, int]:
    """Where the topic ended when the first replica saw it, whoever comes to read it and when."""
    ends = {source_name(at): end for at, end in cluster.survey([topic]).ends.items()}

    return StoredValue(TOPIC_STARTS, topic, lambda: ends).update(store, lambda first, _: first)
