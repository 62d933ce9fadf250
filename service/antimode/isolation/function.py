"""A user's function as the service calls it: on many items at once, with a limit on each call."""

import json
import math
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator

from antimode.errors import InputError, UnavailableError
from antimode.isolation.child import PAUSED, RAISED, Adapter, Target, serve
from antimode.isolation.process import Child
from antimode.schema import format_duration

DEFAULT_TIMEOUT = 5.0
_IMPORT_SECONDS = 600.0
_BATCH_SECONDS = 1.0


def _check_path(path: str) -> str:
    module, _, function = path.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        raise ValueError("expected an import path such as my_scorers:is_polite")
    return path


FunctionPath = Annotated[str, AfterValidator(_check_path)]


def source_files(path: str, base_dir: Path) -> list[Path]:
    """Where a function beside the configuration is, or would be: its module, or its package."""
    top = path.partition(":")[0].partition(".")[0]
    return [base_dir / f"{top}.py", *sorted((base_dir / top).rglob("*.py"))]


class Failure(NamedTuple):
    """In place of the result of a call that gave none."""

    reason: str
    """Such as `timed out after 5s`. It never quotes the item."""
    detail: str | None = None
    """An exception's own words, which may."""


class UserFunction:
    """`module:function`, beside the configuration or installed. Safe to share between threads.

    Items are pickled, and results come back as JSON. An `adapter` runs in the other process: it
    is given the function, and returns what to call on each item. Raises InputError if the function
    cannot be imported, or the adapter raises ValueError.
    """

    def __init__(
        self,
        path: str,
        base_dir: Path,
        timeout: float = DEFAULT_TIMEOUT,
        adapter: Adapter | None = None,
    ) -> None:
        file = base_dir.resolve() / f"{path.partition(':')[0]}.py"
        source = file.read_bytes() if file.is_file() else None
        self._target = Target(path, file.parent, source, adapter, timeout)
        self._lock, self._interruptions = threading.Lock(), 0
        self._process = _Process(self._target)
        self.sources = self._process.imported()
        """The source text of the modules that export and define the function."""

    def map(self, items: Sequence[Any], seconds: float = math.inf) -> list[Any]:
        """A result or a Failure for each item, or for the first that `seconds` allow: at least one.

        Raises UnavailableError where no item is to blame.
        """
        results: list[Any] = []
        with self._lock:
            until, interruptions = time.monotonic() + seconds, self._interruptions
            while len(results) < len(items) and (not results or time.monotonic() < until):
                self._revive()
                left = max(min(until - time.monotonic(), _BATCH_SECONDS), 0)
                results += self._process.run(items[len(results) :], left)
                if interruptions != self._interruptions:
                    raise UnavailableError(f"'{self._target.path}' was interrupted")
        return results

    def interrupt(self) -> None:
        """End the process now, and the `map` that waits for it. The next starts a new one."""
        self._interruptions += 1
        self._process.kill()

    def _revive(self) -> None:
        if self._process.alive:
            return
        try:
            self._process = _Process(self._target)
            if self._process.imported() != self.sources:
                raise InputError(f"the source of '{self._target.path}' has changed; restart")
        except (InputError, OSError) as error:
            self._process.kill()
            raise UnavailableError(str(error)) from None


class _Process(Child):
    def __init__(self, target: Target) -> None:
        super().__init__(serve, target)
        self._target = target
        self._unread: deque[list[Any]] = deque()
        self._partial_line = b""

    def imported(self) -> list[str | None]:
        reply = self._next_reply(_IMPORT_SECONDS)
        if isinstance(reply, Failure):
            raise InputError(f"cannot import '{self._target.path}': it {reply.reason}")
        if reply[0] == RAISED:
            raise InputError(reply[1])
        return list(reply[1])

    def run(self, items: Sequence[Any], seconds: float) -> list[Any]:
        results: list[Any] = []
        with suppress(BrokenPipeError):
            self.requests.send((items, seconds))
        try:
            while not isinstance(reply := self._next_reply(self._target.timeout), Failure):
                if reply[0] == PAUSED:
                    return results
                raised = reply[0] == RAISED
                results.append(Failure(f"raised {reply[1]}", reply[2]) if raised else reply[1])
        except BaseException:
            self.kill()  # Its next replies would be taken for another batch's.
            raise
        return [*results, reply][: len(items)]

    def _next_reply(self, seconds: float) -> list[Any] | Failure:
        while not self._unread:
            if not self.replies.poll(seconds):
                self.kill()
                return Failure(f"timed out after {format_duration(seconds)}")
            if not (data := os.read(self.replies.fileno(), 1 << 16)):
                self.kill()
                return Failure("crashed its process")
            *lines, self._partial_line = (self._partial_line + data).split(b"\n")
            self._unread += json.loads(b"[%s]" % b",".join(lines))
        return self._unread.popleft()
