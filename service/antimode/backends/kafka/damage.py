"""Finding the end of a batch that cannot be read. The client says neither where it is nor that."""

from contextlib import closing
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import CorruptRecordError, KafkaError, KafkaTimeoutError, UnsupportedCodecError

from antimode.backends.kafka.settings import TIMEOUT_MS

_POLL_MS = 100


def is_damage(error: Exception) -> bool:
    """Whether `poll` failed on what it had fetched. Each decompressor has errors of its own."""
    is_known = isinstance(error, CorruptRecordError | UnsupportedCodecError)
    return is_known or not isinstance(error, KafkaError | MemoryError)


def next_readable(options: dict[str, Any], at: TopicPartition, offset: int, end: int) -> int:
    """`offset` itself, unless it fails twice: a fault on the wire does not come again."""

    def is_readable(offset: int) -> bool:
        return offset >= end or _can_read(options, at, offset)

    if is_readable(offset) or is_readable(offset):
        return offset
    bad, step = offset, 1
    while not is_readable(good := min(bad + step, end)):
        bad, step = good, 2 * step
    while good - bad > 1:
        middle = (bad + good) // 2
        bad, good = (bad, middle) if is_readable(middle) else (middle, good)
    return good


def _can_read(options: dict[str, Any], at: TopicPartition, offset: int) -> bool:
    # A consumer that has met a bad batch must not be asked for that offset again: it would spin.
    eager = {"fetch_min_bytes": 1, "isolation_level": "read_uncommitted"}
    with closing(KafkaConsumer(**options | eager)) as consumer:
        consumer.assign([at])
        consumer.seek(at, offset)
        for _ in range(TIMEOUT_MS // _POLL_MS):
            try:
                if consumer.poll(_POLL_MS, 1) or consumer.position(at) > offset:
                    return True
            except Exception as error:
                if is_damage(error):
                    return False
                raise
    raise KafkaTimeoutError
