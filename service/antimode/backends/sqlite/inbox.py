"""The inbox in one SQLite file: a log whose records are erased in any order."""

from collections.abc import Collection, Mapping, Sequence

from antimode.backends.log import Cursor, Fetch
from antimode.backends.sqlite.log import SqliteLog


class SqliteInbox(SqliteLog):
    def put(self, values: Sequence[bytes]) -> None:
        self.append([(None, value) for value in values])

    def read(
        self, cursors: Mapping[str, Cursor], paused: Collection[str], timeout: float
    ) -> list[Fetch]:
        offset = cursors.get(self._source, Cursor(0)).offset
        return [self._unless_replaced(self._wait_and_fetch(offset, timeout), cursors)]

    def is_own(self, source: str) -> bool:
        return True

    def erase(self, done: Collection[int], floors: Mapping[str, Cursor]) -> None:
        floor = floors[self._source].offset
        self._erase_before(floor, also=[offset for offset in done if offset >= floor])

    def rest(self) -> None:
        """It holds nothing between reads."""
