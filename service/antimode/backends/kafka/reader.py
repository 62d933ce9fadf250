"""Reading partitions from the store's offsets, with a clock that no producer can mislead."""

import math
import time
import uuid
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError

from antimode.backends.kafka.cluster import Cluster, Survey, reaching_kafka, source_name
from antimode.backends.kafka.damage import is_damage, next_readable
from antimode.backends.log import Cursor, Fetch, Record
from antimode.errors import UnavailableError

_BATCH_RECORDS, _BATCH_BYTES = 16_384, 24 << 20
_FETCH_BYTES, _PARTITION_BYTES = 6 << 20, 1 << 20
"""The client holds several copies of a response, and in a backlog no partition should fill one."""
_RECORDS_AT_ONCE = 256
"""Records are decompressed as they are taken, so they are taken a few at a time."""
_GATHER_SECONDS = 0.15
"""A commit has a fixed cost, which light traffic should not pay for every record."""
_REPLY_SECONDS = 0.05
"""The longest that a round waits for the records that came while the last one was worked on."""
_MAX_MARKS = 1024
_YEAR_2001 = 1e9


@dataclass
class _Source:
    """The records between two offsets of one partition, kept until they are committed."""

    start: int
    end: int
    life: str
    records: list[Record] = field(default_factory=list)
    size: int = 0
    loss: str | None = None
    through: float = -math.inf
    marks: list[tuple[int, float]] = field(default_factory=list)
    """An end offset, and a time at which the partition still ended there."""

    @property
    def is_behind(self) -> bool:
        """The partition is known to hold records that have not been read."""
        return bool(self.marks) and self.marks[-1][0] > self.end

    def drop_before(self, offset: int) -> None:
        if offset > self.start:
            del self.records[: bisect_left(self.records, offset, key=attrgetter("offset"))]
            self.start, self.size = offset, sum([len(record.value) for record in self.records])

    def mark(self, end: int, when: float) -> None:
        if self.marks and self.marks[-1][0] >= end:
            self.marks.pop()
        elif len(self.marks) >= _MAX_MARKS:
            del self.marks[1::2]
        self.marks.append((end, when))
        while self.marks and self.marks[0][0] <= self.start:
            self.through = max(self.through, self.marks.pop(0)[1])

    def time_at_end(self) -> float:
        return max([self.through, *[when for end, when in self.marks if end <= self.end]])

    def extend(self, fetched: list[Any]) -> None:
        """A timestamp is the producer's word, so it is taken only where it could be true."""
        earliest, now = max(self.through, _YEAR_2001), time.time()
        records = [
            Record(
                record.offset,
                stamp if earliest <= (stamp := record.timestamp / 1000) <= now else now,
                record.value or b"",
            )
            for record in fetched
        ]
        self.records += records
        self.size += sum([len(record.value) for record in records])
        self.end = records[-1].offset + 1


class PartitionReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._options = cluster.options | {
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "isolation_level": "read_committed",
            "fetch_min_bytes": 64 << 10,
            "fetch_max_wait_ms": 100,
            "fetch_max_bytes": _FETCH_BYTES,
            "max_partition_fetch_bytes": _PARTITION_BYTES,
        }
        self._consumer: Any = None
        self._sources: dict[TopicPartition, _Source] = {}
        self._topic_ids: Mapping[str, str] = {}
        self._last_read = -math.inf

    def read(
        self, cursors: Mapping[TopicPartition, Cursor], survey: Survey, timeout: float
    ) -> list[Fetch]:
        if not cursors:
            self.close()
            time.sleep(timeout)
            return []
        if survey.topic_ids != self._topic_ids:
            # The client would hold on to the leader epochs of a topic that is gone.
            self.close()
            self._topic_ids = survey.topic_ids
        with reaching_kafka():
            try:
                self._follow(cursors, survey)
                self._fill(timeout)
                self._refuse_other_topics(survey)
            except BaseException:
                self.close()
                raise
        now, fetches = time.time(), []
        for partition, source in self._sources.items():
            fetches.append(
                Fetch(
                    partition.partition % self._cluster.shards,
                    source_name(partition),
                    source.records,
                    Cursor(source.start, source.through, source.life),
                    Cursor(source.end, source.time_at_end(), source.life),
                    ceiling=now,
                    relayed=partition.topic == self._cluster.relay,
                    loss=source.loss,
                )
            )
            source.loss = None
        return fetches

    def _follow(self, cursors: Mapping[TopicPartition, Cursor], survey: Survey) -> None:
        if self._consumer is None:
            self._consumer = KafkaConsumer(**self._options)
        if cursors.keys() != self._sources.keys():
            self._consumer.assign(list(cursors))
            self._sources = {}
        for partition, (offset, through, life) in cursors.items():
            source, topic_id = self._sources.get(partition), survey.topic_ids[partition.topic]
            life = life or topic_id
            if not life.startswith(topic_id):
                source = self._open(partition, self._cluster.bounds(partition)[0], topic_id)
                source.loss = f"the topic {partition.topic} was deleted and created again"
            elif not source or source.life != life or not source.start <= offset <= source.end:
                source = self._open(partition, offset, life)
            source.drop_before(offset if source.life == life else 0)
            source.through = max(source.through, min(through, survey.time))
            source.mark(survey.ends[partition], survey.time)
            (self._consumer.pause if source.records else self._consumer.resume)(partition)

    def _refuse_other_topics(self, survey: Survey) -> None:
        """Kafka serves a topic by its name, so a new one would be read from the old offsets."""
        for (topic, _), source in self._sources.items():
            is_same = self._cluster.topic_ids.get(topic) == survey.topic_ids[topic]
            if (source.records or source.loss) and not is_same:
                raise UnavailableError(f"the topic {topic} was deleted while it was read")

    def _open(self, partition: TopicPartition, offset: int, life: str) -> _Source:
        self._consumer.seek(partition, offset)
        source = self._sources[partition] = _Source(offset, offset, life)
        return source

    def _fill(self, timeout: float) -> None:
        began, sources = time.monotonic(), self._sources.values()
        has_leftovers = any(source.records for source in sources)
        # The client fetched these before the caller's last round, so newer records are waiting.
        self._take_reply(0)
        while not has_leftovers and not self._is_full():
            left = self._deadline(began, timeout) - time.monotonic()
            self._take_reply(max(left, min(timeout, _REPLY_SECONDS)))
            if time.monotonic() >= self._deadline(began, timeout):
                break
        self._last_read = time.monotonic()
        for partition, source in self._sources.items():
            # Past the last record there may be transaction markers, and aborted records.
            source.end = max(source.end, self._consumer.position(partition, 0) or 0)

    def _deadline(self, began: float, timeout: float) -> float:
        """When to stop waiting for more records.

        The caller's own round counts as time spent gathering. A wait on top of it would make the
        next round longer too, and a broken gate waits for up to three rounds.
        """
        sources = self._sources.values()
        if not any(source.records for source in sources):
            return began + timeout
        since = began if any(source.is_behind for source in sources) else self._last_read
        return min(began + timeout, since + _GATHER_SECONDS)

    def _is_full(self) -> bool:
        sources = self._sources.values()
        return (
            sum([len(source.records) for source in sources]) >= _BATCH_RECORDS
            or sum([source.size for source in sources]) >= _BATCH_BYTES
        )

    def _take_reply(self, seconds: float) -> None:
        """Wait up to so long for the broker's reply, and take as much of it as fits the batch."""
        while taken := self._take(seconds):
            seconds = 0
            # A short take may have stopped at a bad batch, which only the very next poll reports.
            if taken == _RECORDS_AT_ONCE and self._is_full():
                return

    def _take(self, seconds: float) -> int:
        try:
            fetched = self._consumer.poll(seconds * 1000, _RECORDS_AT_ONCE)
        except OffsetOutOfRangeError as error:
            for partition, offset in error.args[0].items():
                self._skip(partition, offset, offset)
            return 0
        except LogTruncationError as error:
            for partition, divergent in error.divergent_offsets.items():
                offset = self._sources[partition].end
                self._skip(partition, offset, divergent.offset if divergent else offset)
            return 0
        except Exception as error:
            if not is_damage(error):
                raise
            self._skip_damage()
            return 0
        for partition, records in fetched.items():
            self._sources[partition].extend(records)
        return sum(map(len, fetched.values()))

    def _skip(self, partition: TopicPartition, offset: int, nearest: int) -> None:
        """Go on from the nearest offset that the log still has."""
        if self._sources[partition].records:
            return  # The same error comes again once these are committed.
        first, end = self._cluster.bounds(partition)
        target, life = min(max(nearest, first), end), self._sources[partition].life
        name = source_name(partition)
        if target > offset:
            loss = f"{target - offset:,} records of {name} were deleted before they were read"
            self._open(partition, target, life).loss = loss
        elif target < offset:
            life = f"{self._topic_ids[partition.topic]}/{uuid.uuid4().hex[:8]}"
            loss = f"{name} was cut back from offset {offset:,} to {target:,}"
            self._open(partition, target, life).loss = loss

    def _skip_damage(self) -> None:
        self._close_consumer()
        self._consumer = KafkaConsumer(**self._options)
        self._consumer.assign(list(self._sources))
        for partition, source in list(self._sources.items()):
            self._consumer.seek(partition, source.end)
            if source.records or source.loss:
                self._consumer.pause(partition)  # Its turn comes once these are committed.
                continue
            end = self._cluster.bounds(partition)[1]
            if (good := next_readable(self._options, partition, source.end, end)) > source.end:
                self._open(partition, good, source.life).loss = (
                    f"{good - source.end:,} records of {source_name(partition)}, from offset "
                    f"{source.end:,}, are in a corrupt batch"
                )

    def close(self) -> None:
        self._sources = {}
        self._close_consumer()

    def _close_consumer(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            with suppress(KafkaError):
                consumer.close(autocommit=False, timeout_ms=1000)
