"""The inbox on Kafka: a topic of Antimode's own, and the user's topics of OTLP exports.

Exporters do not key those by trace, so one reader takes every partition.
"""

import random
from collections.abc import Collection, Mapping, Sequence

from antimode.backends.kafka.cluster import source_name
from antimode.backends.kafka.log import KafkaLog
from antimode.backends.kafka.reader import PartitionReader
from antimode.backends.log import Cursor, Fetch


class KafkaInbox:
    """A source without a cursor begins at its `starts`, if it has one."""

    trouble = None

    def __init__(self, log: KafkaLog, starts: Mapping[str, int]) -> None:
        self._log, self._cluster, self._starts = log, log.cluster, starts
        self._reader, self.topics = PartitionReader(log.cluster), log.cluster.their_exports

    def put(self, values: Sequence[bytes]) -> None:
        anywhere = random.randrange(self._log.shards)
        self._log.produce(self._cluster.spans, [(anywhere, value) for value in values])

    def read(
        self, cursors: Mapping[str, Cursor], paused: Collection[str], timeout: float
    ) -> list[Fetch]:
        survey, wanted = self._cluster.survey(self._cluster.otlp_topics), {}
        for partition in survey.ends:
            if (source := source_name(partition)) in paused:
                continue
            start = self._starts.get(source)
            wanted[partition] = cursors.get(source) or Cursor(
                self._cluster.bounds(partition)[0] if start is None else start
            )
        return self._reader.read(wanted, survey, timeout)

    def is_own(self, source: str) -> bool:
        return source.startswith(f"{self._cluster.spans}/")

    def erase(self, done: Collection[int], floors: Mapping[str, Cursor]) -> None:
        self._log.eraser.note({source: floor.offset for source, floor in floors.items()})

    def rest(self) -> None:
        self._reader.close()

    def close(self) -> None:
        self._reader.close()
