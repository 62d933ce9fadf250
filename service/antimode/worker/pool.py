"""Scoring in other processes. They store nothing, so one that dies costs only its work."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from antimode.backends.log import Fetch
from antimode.config import Config
from antimode.errors import AntimodeError, InputError, UnavailableError
from antimode.garbage import collecting_seldom
from antimode.isolation.process import Child
from antimode.worker.scoring import Portion, Scoring

logger = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
"""A share is as much as is likely to take this long, so that none is left half done."""
_FIRST_SHARE = 16


class Pool:
    """For one thread, except that any may `interrupt` it."""

    def __init__(self, config: Config, size: int) -> None:
        self._config, self._size = config, size
        self._children: list[Child] = []
        self._here = Scoring(config)
        """It has read the files that the configuration names, which a new process reads again."""
        self._per_second = _FIRST_SHARE / _ROUND_SECONDS

    def keep_ready(self) -> None:
        """Start the processes, or replace those that have died."""
        self._children = [child for child in self._children if child.alive]
        while len(self._children) < self._size:
            sections = self._config.sections() | {"hooks": None}
            given = sections, self._config.base_dir, self._config.plan.fingerprint
            self._children.append(Child(_serve, *given))

    def score(self, fetch: Fetch, seconds: float, audiences: Collection[str] = ()) -> list[Portion]:
        """Scores as many of the first records as there is time for, and keeps their order."""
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
                child.requests.send((replace(fetch, records=share), seconds, audiences))
            replies = [_reply_of(child) for child in self._children[: len(shares)]]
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
            child.kill()

    def close(self) -> None:
        children, self._children = self._children, []
        for child in children:
            child.kill()


def _without_gaps(portions: Sequence[Portion], size: int) -> list[Portion]:
    """One offset is committed, so what follows an unfinished share is scored again."""
    last = next((n for n, portion in enumerate(portions) if portion.done < size), len(portions))
    return list(portions[: last + 1])


def _reply_of(child: Child) -> tuple[Portion, float]:
    reply: tuple[Portion, float] | AntimodeError = child.replies.recv()
    if isinstance(reply, AntimodeError):
        raise reply
    return reply


def _serve(
    requests: Connection,
    replies: Connection,
    sections: dict[str, object],
    base_dir: Path,
    rubric: str,
) -> None:
    """Each reply is a portion and the seconds that it took, or else why there will be none."""
    work = None
    try:
        scoring = Scoring(config := Config.parse(sections, base_dir))
        if config.plan.fingerprint != rubric:
            raise InputError("a file that the rubric names has changed")
        with collecting_seldom():
            while True:
                work, began = requests.recv(), time.monotonic()
                replies.send((scoring.score(*work)[0], time.monotonic() - began))
    except AntimodeError as error:
        if work is None:
            requests.recv()
        replies.send(error)
