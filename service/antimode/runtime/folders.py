"""Each application's log and store on one machine.

The first has the data folder itself, and keeps it. Those added later have `apps/NAME` in it.
"""

import fcntl
import logging
import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from antimode.backends.sqlite.inbox import SqliteInbox
from antimode.backends.sqlite.log import InUseError, SqliteLog
from antimode.backends.sqlite.store import SqliteStore
from antimode.backends.store import Clock
from antimode.config import Config
from antimode.errors import InputError
from antimode.migrations import is_outdated
from antimode.runtime.duties import ROLES, Role
from antimode.state.tables import LABELS

logger = logging.getLogger(__name__)
_STORE = "state.sqlite"


class Folders:
    def __init__(
        self, data_dir: Path, roles: frozenset[Role] = ROLES, clock: Clock = time.time
    ) -> None:
        self._root, self._clock, self._shared = data_dir, clock, roles != ROLES
        if self._shared and "worker" in roles:
            self._be_the_only_worker()
        self._owner = data_dir / "application"

    def open(
        self, config: Config, among: Sequence[Config]
    ) -> tuple[SqliteLog, SqliteStore, SqliteInbox]:
        folder = self._root / "apps" / config.name
        if folder.exists() or self._first(among) != config.name:
            self._root.mkdir(parents=True, exist_ok=True, mode=0o700)
            return open_folder(config, folder, self._clock, self._shared)
        opened = open_folder(config, self._root, self._clock, self._shared)
        self._give_to(config.name)
        return opened

    def store_of(self, name: str) -> SqliteStore:
        """For a restore, which takes one application at a time and knows nothing of the others."""
        self._root.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder = self._root / "apps" / name
        if not (folder.exists() or self._owner.exists() or (self._root / _STORE).exists()):
            self._give_to(name)
        if not folder.exists() and self._owner_name() in (name, None):
            folder = self._root
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return SqliteStore(folder / _STORE, self._clock)

    def _owner_name(self) -> str | None:
        return self._owner.read_text("utf-8-sig").strip() if self._owner.exists() else None

    def _give_to(self, name: str) -> None:
        unfinished = self._owner.with_suffix(f".{os.getpid()}")
        unfinished.write_text(f"{name}\n", "utf-8")
        unfinished.replace(self._owner)

    def _be_the_only_worker(self) -> None:
        """Until this process ends. With one shard, a second would only repeat its work."""
        self._root.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            lock = os.open(self._root / "worker.lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{self._root} already has a worker; for more cores, give that one --workers"
            ) from None

    def _first(self, among: Sequence[Config]) -> str:
        # A service that has only ever had one application keeps its data under any name.
        if len(among) == 1 and not (self._root / "apps").exists():
            return among[0].name
        if owner := self._owner_name():
            return owner
        if not (self._root / _STORE).exists():
            return among[0].name
        # The last release stored no name, but its counts are filed under their criteria.
        with closing(SqliteStore(self._root / _STORE, self._clock)) as store:
            labels = LABELS.read(store)
        shared = {config.name: len(labels.metrics(config.metrics)) for config in among}
        likely = [name for name, count in shared.items() if count == max(shared.values())]
        if len(likely) > 1 and labels.variants():
            raise InputError(
                f"{self._root} holds the data of one of {', '.join(likely)}. "
                f"Serve that one alone once, or write its name into the file {self._owner}"
            )
        return likely[0]


def open_folder(
    config: Config, folder: Path, clock: Clock, shared: bool = False
) -> tuple[SqliteLog, SqliteStore, SqliteInbox]:
    bound = config.limits.backlog_mb << 20
    log = _open_log(folder, bound, clock, shared)
    inbox = SqliteInbox(folder / "spans.sqlite", bound, clock, shared)
    return log, SqliteStore(folder / _STORE, clock), inbox


def _open_log(folder: Path, bound: int, clock: Clock, shared: bool) -> SqliteLog:
    """An older release cannot be shut out of its data folder, so the migration waits for it."""
    while True:
        try:
            return SqliteLog(folder / "log.sqlite", bound, clock, shared)
        except InUseError:
            with closing(SqliteStore(folder / _STORE, clock)) as store:
                if not is_outdated(store):
                    raise
            logger.warning("waiting for the older release that is using %s to stop", folder)
