"""The log on Kafka. Partition p of every topic that is read belongs to shard p modulo `shards`."""

import random
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaError
from kafka.structs import OffsetAndMetadata

from antimode.backends.kafka.cluster import (
    MAX_RECORD_BYTES,
    NO_ANSWER,
    Cluster,
    partition_of,
    reaching_kafka,
    source_name,
)
from antimode.backends.kafka.eraser import Eraser
from antimode.backends.kafka.group import Membership
from antimode.backends.kafka.partitioner import shards_of
from antimode.backends.kafka.reader import PartitionReader
from antimode.backends.kafka.settings import TIMEOUT_MS
from antimode.backends.log import Cursor, Cursors, Fetch
from antimode.errors import UnavailableError
from antimode.loop import Loop

_TICK_SECONDS = 0.25
"""Even idle shards commit this often, since the watermark needs two commits to pass the relay."""
_SILENT_SECONDS = 5.0
_SEQUENCE = "antimode sequence "


class KafkaLog:
    """A source that the store and the group do not know begins at its `starts`, if it has one."""

    def __init__(self, cluster: Cluster, starts: Mapping[str, int], reads: bool = True) -> None:
        """Unless it `reads`, it stays out of the consumer group, and so is dealt no shard."""
        self._reads = reads
        self.cluster, self._starts, self.shards = cluster, starts, cluster.shards
        self._survey, self.topics = cluster.survey(), cluster.their_events
        self._sequences: dict[int, int] = {}
        self._reader, self._member = PartitionReader(cluster), Membership(cluster)
        self.eraser = Eraser(cluster)
        self._producer: Any = None
        self._producer_lock = threading.Lock()
        self._loops = [
            Loop("the survey of Kafka", self._take_survey, _TICK_SECONDS),
            Loop("the consumer group", self._member.run_once, 1.0),
            Loop("deleting scored records", self.eraser.run_once, self.eraser.pause),
        ]
        for loop in self._loops if reads else self._loops[::2]:
            loop.start()

    def _take_survey(self) -> None:
        self._survey = self.cluster.survey()

    @property
    def takes_records(self) -> bool:
        return not (self._loops[0].trouble or self._silence())

    @property
    def trouble(self) -> str | None:
        surveying, membership, erasing = (loop.trouble for loop in self._loops)
        joining = None if self._member.joined or not self._reads else "joining the consumer group"
        erasing = erasing and f"scored records cannot be deleted: {erasing}"
        return surveying or self._silence() or membership or joining or erasing

    def _silence(self) -> str | None:
        silent = time.time() - self._survey.time > _SILENT_SECONDS
        return NO_ANSWER if silent else None

    def append(self, entries: Sequence[tuple[str | None, bytes]]) -> None:
        homes = shards_of([key for key, _ in entries], self.shards, random.randrange(self.shards))
        self.produce(self.cluster.events, zip(homes, [value for _, value in entries], strict=True))

    def relay(self, parcels: Sequence[tuple[int, bytes]]) -> None:
        self.produce(self.cluster.relay, parcels)

    def produce(self, topic: str, entries: Iterable[tuple[int, bytes]]) -> None:
        if silence := self._silence():
            raise UnavailableError(self._loops[0].trouble or silence)
        with reaching_kafka():
            producer = self._open_producer()
            try:
                sent = [producer.send(topic, value, partition=shard) for shard, value in entries]
                producer.flush(2 * TIMEOUT_MS / 1000)
                for future in sent:
                    future.get(0)
            except (KafkaError, ValueError) as error:
                # What it still holds must neither pile up nor be sent long after the refusal.
                self._close_producer(producer)
                raise UnavailableError(f"Kafka did not take the records: {error}") from None

    def _open_producer(self) -> Any:
        with self._producer_lock:
            self._producer = self._producer or KafkaProducer(
                **self.cluster.options,
                acks="all",
                compression_type=self.cluster.settings.codec,
                batch_size=256 << 10,
                linger_ms=50,  # Each caller flushes, so this only fills the batches.
                max_request_size=MAX_RECORD_BYTES,
                max_block_ms=TIMEOUT_MS,
                delivery_timeout_ms=2 * TIMEOUT_MS,
                allow_auto_create_topics=False,
                metrics_enabled=False,
            )
            return self._producer

    def _close_producer(self, producer: Any) -> None:
        with self._producer_lock:
            if self._producer is producer:
                self._producer = None
        with suppress(KafkaError):
            producer.close(3 * TIMEOUT_MS / 1000)

    def poll(self, committed: Cursors, timeout: float) -> list[Fetch]:
        survey, stored = self._survey, {shard: committed(shard) for shard in self._member.shards()}
        held = {
            partition: stored[shard].get(source_name(partition))
            for partition in survey.ends
            if (shard := partition.partition % self.shards) in stored
        }
        begun = self._beginnings([at for at, cursor in held.items() if cursor is None])
        cursors = {at: cursor or begun[at] for at, cursor in held.items()}
        return self._reader.read(cursors, survey, min(timeout, _TICK_SECONDS))

    def _beginnings(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, Cursor]:
        group = self.cluster.committed() if partitions else {}
        found = {}
        for partition in partitions:
            offset = group[partition].offset if partition in group else -1
            if offset < 0:
                offset = self._starts.get(source_name(partition), -1)
            found[partition] = Cursor(self.cluster.bounds(partition)[0] if offset < 0 else offset)
        return found

    def acknowledge(self, shard: int, offsets: Mapping[str, int], sequence: int) -> None:
        self._sequences[shard] = sequence
        note = f"{_SEQUENCE}{sequence}"
        self._member.publish(
            {
                partition_of(source): OffsetAndMetadata(at, note, -1)
                for source, at in offsets.items()
            }
        )
        self.eraser.note(offsets)

    def acknowledged(self, shard: int) -> int:
        found = self.cluster.committed().get(TopicPartition(self.cluster.events, shard))
        note = (found and found.metadata) or ""
        published = int(note.removeprefix(_SEQUENCE)) if note.startswith(_SEQUENCE) else 0
        return max(published, self._sequences.get(shard, 0))

    def backlog(self, offsets: Mapping[str, int]) -> int:
        survey, known = self._survey, {**self._starts, **offsets}
        if self.takes_records:
            with suppress(UnavailableError):
                survey = self.cluster.survey()
        return sum(max(end - known.get(source_name(at), 0), 0) for at, end in survey.ends.items())

    def close(self) -> None:
        for loop in self._loops:
            loop.stop()
        self._member.leave()
        self._reader.close()
        if self._producer:
            self._close_producer(self._producer)
        self.cluster.close()
