"""All that the two clients share: their settings, and the plan for each request."""

import atexit
import hashlib
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx

from antimode_client import watch, workers
from antimode_client.answers import Call, Fields, snapshot
from antimode_client.background import Background
from antimode_client.connection import Connection, warn
from antimode_client.exchange import Exchange
from antimode_client.flag import SPLIT_SECONDS, Flag
from antimode_client.flags import Choice, Flags
from antimode_client.model_calls import ModelCalls
from antimode_client.saved import SavedCopy
from antimode_client.threadless import Threadless, will_be_forked_by_uwsgi

_NO_FLAG = Flag("", "", "")
_ID_KEY, _id_numbers = os.urandom(32), itertools.count()


def _new_id() -> str:
    """Not `uuid4`, whose system call hands the interpreter to any other thread that is busy."""
    # The process and the clock tell apart the copies that a fork or a snapshot makes.
    unique = f"{os.getpid()} {time.time_ns()} {next(_id_numbers)}"
    return hashlib.blake2b(unique.encode(), digest_size=16, key=_ID_KEY).hexdigest()


def _process() -> tuple[int, bool]:
    """A process that has done its forking counts as a new one, which may have threads."""
    return os.getpid(), will_be_forked_by_uwsgi()


@dataclass(frozen=True)
class Result:
    output: Any
    """The answer's text, or an iterator over its pieces if it is streamed."""
    variant: str
    id: str
    raw: Any
    """What the function returned."""


@dataclass(frozen=True)
class Stats:
    """Of events and feedback together, in this process."""

    sent: int
    buffered: int
    dropped: int
    rejected: int
    shadows_skipped: int


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        stale_after: float = SPLIT_SECONDS,
        state_dir: str | os.PathLike[str] | None = None,
        buffer_mb: float = 32.0,
        max_shadows: int = 32,
        shadow_timeout: float = 30.0,
        transport: Callable[[], httpx.BaseTransport] = httpx.HTTPTransport,
    ) -> None:
        env = os.environ
        url = url or env.get("ANTIMODE_URL") or "http://127.0.0.1:8347"
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("Antimode's URL must begin with http:// or https://")
        token = (token or env.get("ANTIMODE_INGEST_TOKEN") or env.get("ANTIMODE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            # Later, httpx would quote it in an error that goes to the log.
            raise ValueError("Antimode's token has a character that no header may hold")
        self._connect = partial(Connection, url, token, transport)
        self._limits = int(buffer_mb * 2**20), max_shadows, shadow_timeout
        self._flags = Flags(stale_after, SavedCopy(url, state_dir))
        self._by_process: dict[tuple[int, bool], Background] = {}
        watch.install()
        _open_clients.add(self)
        self._start()
        self._on_open()

    def report(self, event: Mapping[str, Any] | None = None, /, **fields: Any) -> str:
        """Sends an event that you made yourself, and returns its id."""
        record = {**(event or {}), **fields}
        if record.get("id") in (None, ""):
            record["id"] = _new_id()
        if record.get("time") is None:
            latency = record.get("latency_ms")
            record["time"] = time.time() - (
                latency / 1000 if isinstance(latency, int | float) else 0
            )
        if (call := workers.caller()) and call.casts_shadow:
            record["shadow"] = True
        self._here.events.put(record)
        return str(record["id"])

    def feedback(
        self,
        id: object = None,
        *,
        unit: object = None,
        comment: str | None = None,
        escalated: bool | None = None,
        scores: Mapping[str, float] | None = None,
        **named_scores: float,
    ) -> None:
        """Scores an answer by its id, or a conversation by its unit."""
        record = {"id": id, "unit": unit, "comment": comment, "escalated": escalated}
        given: Fields = {name: value for name, value in record.items() if value is not None}
        self._here.scores.put(given | {"scores": {**(scores or {}), **named_scores}})

    @property
    def stats(self) -> Stats:
        self._here.reader.drain()
        boxes = self._here.events, self._here.scores
        return Stats(
            sent=sum(box.sent for box in boxes),
            buffered=sum(map(len, boxes)),
            dropped=sum(box.dropped for box in boxes),
            rejected=sum(box.rejected for box in boxes),
            shadows_skipped=self._here.shadows.skipped,
        )

    def _plan(
        self,
        rollout: str,
        input: Any,
        unit: object,
        default: str,
        mirror: bool,
        variants: Collection[str] | None,
        fields: Fields,
    ) -> Exchange:
        """The user's call, with its shadow call if it has one."""
        if isinstance(variants, str):
            raise TypeError("`variants` is a list of names")
        given_id = fields.pop("id", None)
        event_id = _new_id() if given_id in (None, "") else str(given_id)
        unit = None if unit is None else str(unit) or None
        given = fields.get("attributes")
        attributes = {"unit": unit, **fields, **(given if isinstance(given, Mapping) else {})}
        choice = self._flags.choose(rollout, unit or event_id, attributes, default, variants)
        variant, flag = choice.variant, choice.flag
        # A function may add its answer to the chat that it got.
        request = snapshot(fields | {"input": input})
        origin = (flag or _NO_FLAG).origin(rollout, choice.audiences, choice.is_fallback)
        identity = {"id": event_id, "time": time.time(), "variant": variant, "unit": unit}
        watch.install()
        outer = workers.caller()
        calls = ModelCalls(outer.model_calls if outer else None)
        is_unseen = bool(outer and outer.casts_shadow)
        call = Call(variant, input, is_unseen, unit, fields, choice.config_of(variant), calls)
        # What a shadow call asks for is not traffic, and counts only in that call's event.
        report = (lambda _: None) if call.shadow else self._here.events.put
        exchange = Exchange(
            call, request, identity | {"rollout": origin}, report, self._here.reader
        )
        exchange.on_outcome = partial(self._flags.note_outcome, rollout, variant)
        if flag and flag.mirrors(choice.audiences) and not (call.shadow or choice.is_fallback):
            if mirror:
                self._mirror(exchange, flag, choice, request)
            else:
                warn("%s is in a shadow step, which needs `run(..., mirror=True)`", rollout)
        return exchange

    def _mirror(self, exchange: Exchange, flag: Flag, choice: Choice, request: Fields) -> None:
        """Without room a request gets no pair, drawn or not, so the guard expects no answer."""
        call, event_id, shadow = exchange.call, exchange.identity["id"], None
        if flag.is_drawn_to_mirror(call.unit or event_id):
            try:
                # The two calls run at once, and either may change what it is given.
                input, fields = deepcopy((call.input, call.fields))
            except Exception as error:
                return warn("A request cannot be copied, so it is not mirrored: %r", error)
            own = {"id": f"{event_id}-shadow", "variant": flag.canary, "shadow": True}
            shadow = Exchange(
                Call(flag.canary, input, True, call.unit, fields, choice.config_of(flag.canary)),
                request,
                exchange.identity | own | {"pair": event_id},
                self._here.events.put,
                self._here.reader,
            )
        if self._here.shadows.admit(shadow):
            exchange.identity["pair"], exchange.shadow = event_id, shadow
        return None

    @property
    def _here(self) -> Background:
        """Started on first use, since a server may fork without telling Python, or patch after."""
        here = self._by_process.get(_process()) or self._start()
        here.prepare_for_exit()
        return here

    def _start(self) -> Background:
        kind = Threadless if will_be_forked_by_uwsgi() else Background
        made = kind(self._flags, *self._limits)
        if (here := self._by_process.setdefault(_process(), made)) is made:
            if self in _open_clients:
                made.start(self._connect)
                for parent in self._by_process.copy().values():
                    if isinstance(parent, Threadless) and parent is not made:
                        parent.hand_on(made)
            else:
                made.close()
        return here

    def _is_opening(self) -> bool:
        """This process has yet to ask for the flags, and any copy that it has may be old."""
        return not (self._here.flags_tried.is_set() or self._flags.is_fresh)

    def _on_open(self) -> None:
        pass

    def _wait_for_flags(self) -> None:
        self._here.wait_for_flags()

    def _close(self, timeout: float = 5.0) -> None:
        _open_clients.discard(self)
        self._here.close(timeout)


_open_clients: set[BaseClient] = set()


@atexit.register
def _close_all() -> None:
    if "uwsgi" in sys.modules:
        # When all of its processes are told to stop, the master tells each worker a second time.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    for client in list(_open_clients):
        client._close()
