"""Scoring in other processes. They store nothing, so one that dies costs only its work."""

import logging
import os
import signal
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from antimode.backends.log import Fetch
from antimode.config import Config
from antimode.errors import AntimodeError, InputError, UnavailableError
from antimode.garbage import collecting_seldom
from antimode.worker.scoring import Portion, Scoring

logger = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
"""A share is as much as is likely to take this long, so that none is left half done."""
_FIRST_SHARE = 16


class Pool:
    """For one thread, except that any may `interrupt` it."""

    def __init__(self, config: Config, size: int) -> None:
        self._config, self._size = config, size
        self._children: list[_Child] = []
        self._here = Scoring(config)
        """It has read the files that the configuration names, which a new process reads again."""
        self._per_second = _FIRST_SHARE / _ROUND_SECONDS

    def keep_ready(self) -> None:
        """Start the processes, or replace those that have died."""
        for child in [child for child in self._children if not child.alive]:
            child.end()
            self._children.remove(child)
        while len(self._children) < self._size:
            self._children.append(_Child(self._config))

    def score(self, fetch: Fetch, seconds: float, audiences: Collection[str] = ()) -> list[Portion]:
        """Of the first records, in their order."""
        if not fetch.records:
            return []
        if self._size:
            try:
                return self._shared_out(fetch, seconds, audiences)
            except InputError as error:
                logger.warning("scoring in one process until the next reload: %s", error)
                self._size = 0
        return self._here.score(fetch, seconds, audiences)

    def _shared_out(
        self, fetch: Fetch, seconds: float, audiences: Collection[str]
    ) -> list[Portion]:
        self.keep_ready()
        likely = max(int(self._per_second * min(_ROUND_SECONDS, seconds / 2)), 1)
        size = min(-(-len(fetch.records) // self._size), likely)
        starts = range(0, min(len(fetch.records), size * self._size), size)
        shares = [fetch.records[start : start + size] for start in starts]
        with self._or_start_afresh():
            for child, share in zip(self._children, shares, strict=False):
                child.connection.send((replace(fetch, records=share), seconds, audiences))
            replies = [child.reply() for child in self._children[: len(shares)]]
        self._per_second = min(portion.done / max(took, 1e-6) for portion, took in replies)
        return _without_gaps([portion for portion, _ in replies], size)

    @contextmanager
    def _or_start_afresh(self) -> Iterator[None]:
        """After a failure, the others' replies would be taken for those of the next records."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | OSError):
                raise UnavailableError("a scoring process died, and is being replaced") from None
            raise

    def interrupt(self) -> None:
        self._here.interrupt()
        for child in list(self._children):
            child.signal()

    def close(self) -> None:
        children, self._children = self._children, []
        for child in children:
            child.end()


def _without_gaps(portions: Sequence[Portion], size: int) -> list[Portion]:
    """One offset is committed, so what follows an unfinished share is scored again."""
    last = next((n for n, portion in enumerate(portions) if portion.done < size), len(portions))
    return list(portions[: last + 1])


class _Child:
    def __init__(self, config: Config) -> None:
        from loky.backend import get_context

        self.connection, theirs = Pipe()
        sections = config.sections() | {"hooks": None}
        arguments = theirs, sections, config.base_dir, config.plan.fingerprint, os.getpid()
        self._process = get_context("loky").Process(target=_serve, args=arguments)
        with theirs:
            self._process.start()

    @property
    def alive(self) -> bool:
        return bool(self._process.is_alive())

    def reply(self) -> tuple[Portion, float]:
        reply: tuple[Portion, float] | AntimodeError = self.connection.recv()
        if isinstance(reply, AntimodeError):
            raise reply
        return reply

    def signal(self) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGUSR1)

    def end(self) -> None:
        self.signal()
        self.connection.close()
        self._process.join(5)
        if self.alive:
            self._process.kill()
            self._process.join()


def _serve(
    connection: Connection, sections: dict[str, object], base_dir: Path, rubric: str, parent: int
) -> None:
    # A signal to the whole service is the parent's to handle.
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    scoring: Scoring | None = None

    def end(*_: object) -> None:
        if scoring:
            scoring.interrupt()
        os._exit(0)

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        end()

    signal.signal(signal.SIGUSR1, end)
    threading.Thread(target=follow_parent, daemon=True).start()
    with suppress(EOFError, OSError), collecting_seldom():
        try:
            scoring = Scoring(config := Config.parse(sections, base_dir))
            if config.plan.fingerprint != rubric:
                raise InputError("a file that the rubric names has changed")
            while True:
                work = connection.recv()
                began = time.monotonic()
                connection.send((scoring.score(*work)[0], time.monotonic() - began))
        except AntimodeError as error:
            connection.send(error)
            while True:
                connection.recv()
    end()
