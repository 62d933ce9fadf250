"""Disk space that is set aside, so that a revert can still be written once the disk is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 8 << 20
_PIECE_BYTES = 128 << 10
"""This much is given up at a time, since whatever filled the disk will soon take the rest of it."""


def is_nearly_full(path: Path) -> bool:
    return shutil.disk_usage(path).free < _PIECE_BYTES * 4


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def fill(self) -> None:
        """Takes its space, but only if as much again stays free for everything else."""
        with suppress(OSError), self._path.open("ab") as file:
            lacking = RESERVE_BYTES - file.tell()
            if lacking > 0 and shutil.disk_usage(self._path).free > lacking + RESERVE_BYTES:
                # Zeros would take no room on a file system that compresses.
                file.write(os.urandom(lacking))

    def release(self) -> bool:
        """False if the disk has room already, or nothing is left."""
        with suppress(OSError):
            if (size := self._path.stat().st_size) and shutil.disk_usage(self._path).free < size:
                os.truncate(self._path, max(size - _PIECE_BYTES, 0))
                return True
        return False
