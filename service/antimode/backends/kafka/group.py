"""Membership of the consumer group, which deals out the shards and shows our offsets.

The member subscribes to Antimode's events topic alone, and fetches nothing: holding partition n
means holding shard n, in every topic. So topics need not be of one size, and neither a slow
scorer nor a rebalance holds up the other.
"""

import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.errors import KafkaError
from kafka.structs import OffsetAndMetadata

from antimode.backends.kafka.cluster import Cluster, reaching_kafka

_POLL_MS = 500
_STUCK_SECONDS = 300
_CLOSING_MS = 2000


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """The listener's methods run on the client's I/O thread, and must not block."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._consumer: Any = None
        self._shards: frozenset[int] | None = None
        self._settled = False
        self._asked = time.monotonic()
        self._unsent: dict[TopicPartition, OffsetAndMetadata] = {}
        self._lock = threading.Lock()

    @property
    def joined(self) -> bool:
        return self._shards is not None

    def shards(self) -> frozenset[int]:
        """Kept through a rebalance: the store lets only one of two holders commit."""
        self._asked = time.monotonic()
        return self._shards or frozenset()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        numbers = {partition.partition for partition in assigned}
        self._shards = frozenset(number for number in numbers if number < self._cluster.shards)
        self._settled = True

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._settled = False

    def on_partitions_lost(self, lost: Collection[TopicPartition]) -> None:
        self._shards, self._settled = None, False

    def publish(self, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        with self._lock:
            self._unsent.update(offsets)

    def run_once(self) -> bool:
        if time.monotonic() - self._asked > _STUCK_SECONDS:
            # The worker hangs. Another replica should have its shards.
            self.leave()
            return False
        with reaching_kafka():
            try:
                if self._consumer is None:
                    self._join()
                self._consumer.poll(_POLL_MS)
            except KafkaError:
                self.leave()
                raise
        self._commit()
        return True

    def _join(self) -> None:
        session_ms = round(self._cluster.settings.session_timeout * 1000)
        self._consumer = KafkaConsumer(
            **self._cluster.options,
            group_id=self._cluster.group,
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            # A group that forms while a restarted broker lacks the topic gets no shards till then.
            metadata_max_age_ms=5000,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 1000),
            max_poll_interval_ms=max(3 * session_ms, 30_000),
        )
        self._consumer.subscribe([self._cluster.events], listener=self)

    def _commit(self) -> None:
        if not self._settled:
            return
        with self._lock:
            unsent, self._unsent = self._unsent, {}
        held, count = self._shards or (), self._cluster.shards
        # One that fails is replaced by the next, and the store has the offsets that count.
        with suppress(KafkaError):
            ours = {at: offset for at, offset in unsent.items() if at.partition % count in held}
            self._consumer.commit(ours, _CLOSING_MS)

    def leave(self) -> None:
        if self._consumer is not None:
            self._commit()
            with suppress(KafkaError):
                self._consumer.close(autocommit=False, timeout_ms=_CLOSING_MS)
        self._consumer, self._shards, self._settled = None, None, False
