"""Work that depends only on the names of attributes, done once for each set of names."""

from collections.abc import Callable
from typing import TypeVar

Names = tuple[str, ...]
Result = TypeVar("Result")

_MAX_BYTES = 16 << 20
_BYTES_A_NAME = 300
"""What a name and all that is worked out from it take in memory, beyond its characters."""


class ByNames(dict[Names, Result]):
    """An application's spans repeat a few sets of names. When it is full, it starts again."""

    def __init__(self, work_out: Callable[[Names], Result]) -> None:
        self._work_out, self._bytes = work_out, 0

    def __missing__(self, names: Names) -> Result:
        if self._bytes > _MAX_BYTES:
            self.clear()
            self._bytes = 0
        self._bytes += sum(map(len, names)) + _BYTES_A_NAME * len(names)
        self[names] = result = self._work_out(names)
        return result
