"""The inbox: where spans wait, text and all, for the rest of their trace. It has one reader."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from antimode.backends.log import Cursor, Fetch


class Inbox(Protocol):
    """Every method may raise UnavailableError."""

    @property
    def topics(self) -> Sequence[str]:
        """The user's own topics that it reads."""
        ...

    @property
    def trouble(self) -> str | None:
        """What is wrong with it, unless the log reports the same trouble."""
        ...

    def put(self, values: Sequence[bytes]) -> None:
        """Make all of these durable."""
        ...

    def read(
        self, cursors: Mapping[str, Cursor], paused: Collection[str], timeout: float
    ) -> list[Fetch]:
        """What follows the cursors, for every source that is not paused."""
        ...

    def is_own(self, source: str) -> bool:
        """Whether its records came by `put`. Another's are exports that someone else wrote."""
        ...

    def erase(self, done: Collection[int], floors: Mapping[str, Cursor]) -> None:
        """The records at the `done` offsets, and all before the floors, are never read again."""
        ...

    def rest(self) -> None:
        """Lets go of its reader, since another replica reads the inbox now."""
        ...

    def close(self) -> None: ...
