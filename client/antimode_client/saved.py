"""The flags on disk, for a process that starts while the service is down.

They choose what users get, so they are kept only in a folder that no other user can write.
"""

import hashlib
import json
import os
import tempfile
import uuid
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from antimode_client.connection import warn
from antimode_client.flag import Flag


def flags_in(listing: dict[str, Any]) -> dict[str, Flag]:
    """From the service or from disk. A later release may give more fields."""
    known = [field.name for field in fields(Flag)]
    return {
        name: Flag(**{key: given[key] for key in known if key in given})
        for name, given in listing["flags"].items()
    }


class Copy(NamedTuple):
    flags: dict[str, Flag]
    reverted: list[str]
    time: float
    """When the service last confirmed it."""


class SavedCopy:
    def __init__(self, url: str, folder: str | os.PathLike[str] | None) -> None:
        self._name = f"flags-{hashlib.sha256(url.rstrip('/').encode()).hexdigest()[:16]}.json"
        given = folder or os.environ.get("ANTIMODE_STATE_DIR")
        places = [Path(given)] if given else _usual_folders()
        self._folder = next(filter(_is_private, places), None)
        if self._folder is None:
            warn("The flags are not saved: give as `state_dir` a folder that only you can write")

    def read(self) -> Copy | None:
        """A damaged copy is as good as none."""
        if not self._folder:
            return None
        damage = OSError, ValueError, TypeError, KeyError, AttributeError
        with suppress(*damage), (self._folder / self._name).open("rb") as file:
            if _is_ours_alone(status := os.fstat(file.fileno())):
                saved = json.load(file)
                return Copy(flags_in(saved), [*map(str, saved["reverted"])], status.st_mtime)
        return None

    def write(self, flags: dict[str, Flag], reverted: list[str]) -> None:
        """Whole or not at all, since other processes read and write it too."""
        if not (self._folder and _is_private(self._folder)):
            return
        content = {
            "flags": {name: vars(flag) for name, flag in flags.items()},
            "reverted": reverted,
        }
        saved = self._folder / self._name
        unfinished = saved.with_suffix(f".{uuid.uuid4().hex}")
        try:
            unfinished.touch(mode=0o600)
            unfinished.write_text(json.dumps(content), "utf-8")
            unfinished.replace(saved)
        except OSError as error:
            warn("Antimode's flags cannot be saved for the next process: %r", error)
            # The old copy may name a variant that has since been taken back.
            for path in (unfinished, saved):
                with suppress(OSError):
                    path.unlink()

    def touch(self) -> None:
        if self._folder:
            with suppress(OSError):
                os.utime(self._folder / self._name)


def _usual_folders() -> list[Path]:
    """A container's user often has no home that it can write."""
    folders = []
    with suppress(RuntimeError):
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        folders.append(Path(state, "antimode-client"))
    with suppress(OSError):
        folders.append(Path(tempfile.gettempdir(), f"antimode-client-{_user()}"))
    return folders


def _is_private(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _is_ours_alone(folder.stat()) and os.access(folder, os.W_OK)
    return False


def _is_ours_alone(status: os.stat_result) -> bool:
    """Windows has no such modes, and keeps a user's home private by other means."""
    return os.name != "posix" or (status.st_uid == _user() and not status.st_mode & 0o022)


def _user() -> int:
    return os.geteuid() if os.name == "posix" else 0
