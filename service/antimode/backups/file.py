"""The backup file, which is the same whichever backend it came from.

It is a line that names the layout, a header, batches of records, and the SHA-256 of all that.
The header and each batch are MessagePack, after their length.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec

from antimode.backends.store import Store, StoredRecord
from antimode.errors import InputError
from antimode.migrations import FORMAT_VERSION

_SIGNATURE, _LAYOUT = b"Antimode backup ", b"1\n"
_LENGTH_BYTES, _CHECKSUM_BYTES = 4, 32
_BATCH_BYTES, _BATCH_RECORDS = 1 << 20, 2000


class Header(msgspec.Struct):
    application: str
    time: float
    format: int
    """The version of the stored state."""


def backup_of(store: Store, application: str) -> Iterator[bytes]:
    """The file in parts. If the store cannot be copied at all, asking for the first one raises."""
    header, checksum = Header(application, store.now(), FORMAT_VERSION), hashlib.sha256()
    unsent = _SIGNATURE + _LAYOUT + _frame(header)
    for batch in _batches(store.snapshot()):
        part, unsent = unsent + _frame(batch), b""
        checksum.update(part)
        yield part
    yield checksum.digest()


def _frame(value: object) -> bytes:
    encoded = msgspec.msgpack.encode(value)
    return len(encoded).to_bytes(_LENGTH_BYTES) + encoded


def _batches(records: Iterable[StoredRecord]) -> Iterator[list[StoredRecord]]:
    """At least one, which may be empty."""
    batch: list[StoredRecord] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(record.value)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_RECORDS:
            yield batch
            batch, size = [], 0
    yield batch


class Backup:
    """A file that is known to be whole, and one that this release can read."""

    def __init__(self, file: BinaryIO, name: object) -> None:
        """Errors call the file by that `name`."""
        self._file, later = file, f"{name} is a backup of a later release; upgrade Antimode"
        self._end = file.seek(0, os.SEEK_END) - _CHECKSUM_BYTES
        file.seek(0)
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise InputError(f"{name} is not a backup that `antimode backup` has made")
        if self._end > 0 and file.read(len(_LAYOUT)) != _LAYOUT:
            raise InputError(later)
        self.checksum = self._checksum()
        if file.read() != self.checksum:
            raise InputError(f"{name} is cut off or damaged: its checksum does not match")
        file.seek(len(_SIGNATURE + _LAYOUT))
        self.header = msgspec.msgpack.decode(self._next_frame(), type=Header)
        if self.header.format > FORMAT_VERSION:
            raise InputError(later)
        self._start = file.tell()

    def batches(self) -> Iterator[list[StoredRecord]]:
        self._file.seek(self._start)
        while self._file.tell() < self._end:
            yield msgspec.msgpack.decode(self._next_frame(), type=list[StoredRecord])

    def _next_frame(self) -> bytes:
        return self._file.read(int.from_bytes(self._file.read(_LENGTH_BYTES)))

    def _checksum(self) -> bytes:
        checksum = hashlib.sha256()
        self._file.seek(0)
        for start in range(0, self._end, _BATCH_BYTES):
            checksum.update(self._file.read(min(_BATCH_BYTES, self._end - start)))
        return checksum.digest()
