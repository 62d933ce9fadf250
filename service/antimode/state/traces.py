"""What the store holds of OTLP: how far it has been read, counts, and the requests passed on."""

import math
from collections.abc import Iterable

import msgspec
from pydantic import BaseModel

from antimode.backends.log import Cursor
from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.events.otlp.evaluations import Marks

PLACE = "service", "otlp"
_MAX_HANDOVERS = 256


class OtlpStatus(BaseModel):
    requests: int = 0
    without_variant: int = 0
    """Requests whose spans name no variant. They count under `default`, in no rollout."""
    unfinished: int = 0
    """Requests passed on while a parent span was still missing."""
    repeats: int = 0
    """Requests whose spans came again, or came after the rest had been passed on."""
    logs_without_span: int = 0
    evaluations: int = 0
    evaluations_unused: int = 0
    """They name no request that is known, or hold no score that the rubric can take."""
    rejected: int = 0
    last_rejection: str | None = None
    waiting: int = 0
    """Traces that are held now."""


class State(msgspec.Struct):
    floors: dict[str, Cursor] = {}
    """Where a new reader begins, so that it gets every piece that is held."""
    in_use: bool = False
    read_through: float = -math.inf
    held_since: float = math.inf
    handovers: list[tuple[float, float]] = []
    """When some events reached the log, and when the first of them had reached the inbox."""
    generation: int = 0
    generation_began: float = 0.0
    generation_size: int = 0
    status: dict[str, int | str] = {}

    def shown(self) -> OtlpStatus | None:
        return OtlpStatus.model_validate(self.status) if self.in_use else None

    def hand_over(self, logged: float, arrived: float) -> None:
        if len(self.handovers) >= _MAX_HANDOVERS:
            arrived = min(arrived, self.handovers.pop()[1])
        self.handovers.append((logged, arrived))


def decode_state(stored: bytes | None) -> State:
    return msgspec.msgpack.decode(stored, type=State) if stored else State()


def read_state(store: Store) -> State:
    return decode_state(store.get(PLACE[0], [PLACE[1]])[0])


def with_traces(store: Store, clock: float) -> tuple[float, float]:
    """The stream's clock, allowing for OTLP: how far all is read, and how far all is counted.

    A trace waits on purpose, which must make it neither late nor a sign of a backlog.
    """
    state = read_state(store)
    if not state.in_use:
        return clock, clock
    read = min(clock, state.read_through)
    unread = (arrived for logged, arrived in state.handovers if logged >= clock)
    return read, min(read, state.held_since, *unread)


class Sent(msgspec.Struct, array_like=True):
    """A request that has been passed on, as its event is known."""

    id: str | None
    variant: str
    marks: Marks


class Memory:
    """Recent requests by trace and by response, in two generations. The older goes whole."""

    def __init__(self, store: Store, config: Config) -> None:
        limits = config.limits
        self._store, self._limit = store, limits.late_events
        self._seconds = limits.late_window if config.criteria.provided else limits.resend_window

    def recall(self, state: State, keys: Iterable[str]) -> dict[str, list[Sent]]:
        found: dict[str, list[Sent]] = {key: [] for key in keys}
        for generation in (state.generation - 1, state.generation) if found else ():
            for key, value in zip(
                found, self._store.get(_table(generation), [*found]), strict=True
            ):
                if value:
                    found[key] = msgspec.msgpack.decode(value, type=list[Sent])
        return found

    def keep(self, change: Change, state: State, sent: dict[str, list[Sent]], now: float) -> None:
        if not sent:
            return
        if now - state.generation_began > self._seconds or 2 * state.generation_size > self._limit:
            change.expire(_table(state.generation - 1), 0)
            state.generation += 1
            state.generation_began, state.generation_size = now, 0
        for key, requests in sent.items():
            change.put(_table(state.generation), key, msgspec.msgpack.encode(requests))
        change.expire(_table(state.generation), self._seconds)
        state.generation_size += len(sent)


def _table(generation: int) -> str:
    return f"otlp/sent/{generation}"
