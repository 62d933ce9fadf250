"""What the store holds of OTLP: how far it has been read, counts, and the requests passed on."""

from collections.abc import Iterable

import msgspec
from pydantic import BaseModel

from antimode.backends.store import Change, Store
from antimode.backends.table import Table
from antimode.config import Config
from antimode.events.otlp.evaluations import RequestIds
from antimode.state.tables import TRACES, TraceState


class Sent(msgspec.Struct, array_like=True):
    """A request whose event is on the log, with the id and variant that it has there."""

    id: str | None
    variant: str
    ids: RequestIds


SENT = Table("otlp/sent", list[Sent], "msgpack")


class OtlpStatus(BaseModel):
    requests: int = 0
    without_variant: int = 0
    """Requests whose spans name no variant. They count under `default`, in no rollout."""
    unfinished: int = 0
    """Requests passed on while a parent span was still missing."""
    repeats: int = 0
    """Requests whose spans came again, or came after the rest had been passed on."""
    truncated: int = 0
    """Requests of which the application's SDK dropped a part."""
    last_truncation: str | None = None
    without_model: int = 0
    """Traces that are no request, as no model or agent answers in them."""
    logs_without_span: int = 0
    evaluations: int = 0
    evaluations_unused: int = 0
    """They name no request that is known, or hold no score that the rubric can take."""
    rejected: int = 0
    last_rejection: str | None = None
    waiting: int = 0
    """Traces that are held now."""


def otlp_status(store: Store) -> OtlpStatus | None:
    state = TRACES.read(store)
    return OtlpStatus.model_validate(state.status) if state.in_use else None


class SentRequests:
    """Recent requests by trace and by response, so that repeats and evaluations find them.

    They are kept in two tables, and the older is dropped whole when the newer is old or full.
    """

    def __init__(self, store: Store, config: Config) -> None:
        limits = config.limits
        self._store, self._limit = store, limits.late_events
        self._seconds = limits.late_window if config.criteria.provided else limits.resend_window

    def get(self, state: TraceState, keys: Iterable[str]) -> dict[str, list[Sent]]:
        found: dict[str, list[Sent]] = {key: [] for key in keys}
        for generation in (state.generation - 1, state.generation) if found else ():
            found |= SENT.part(generation).get(self._store, found)
        return found

    def keep(
        self, change: Change, state: TraceState, sent: dict[str, list[Sent]], now: float
    ) -> None:
        if not sent:
            return
        if now - state.generation_began > self._seconds or 2 * state.generation_size > self._limit:
            change.expire(SENT.part(state.generation - 1).name, 0)
            state.generation += 1
            state.generation_began, state.generation_size = now, 0
        table = SENT.part(state.generation)
        for key, requests in sent.items():
            table.put(change, key, requests)
        change.expire(table.name, self._seconds)
        state.generation_size += len(sent)
