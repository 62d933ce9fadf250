"""Where requests enter an application, so that one that fails before any model's call is known."""

from antimode.events.event import shorten
from antimode.events.otlp.conventions import Span

_MAX_ENDPOINTS = 1000


class Endpoints:
    """The entry spans, by service and name, under which a model was last seen to answer."""

    def __init__(self) -> None:
        self._marked: dict[str, bool] = {}

    def note(self, span: Span, is_marked: bool) -> None:
        """`is_marked`: a flag or an attribute named the variant, and not the service's version."""
        if span.piece.is_entry and span.kind is None:
            self._marked.pop(key := _key(span), None)
            self._marked[key] = is_marked
            if len(self._marked) > _MAX_ENDPOINTS:
                del self._marked[next(iter(self._marked))]

    def is_failed_request(self, span: Span, is_marked: bool) -> bool:
        """A failure that came before its flag was read belongs to neither arm."""
        if not (span.piece.is_entry and span.piece.failed):
            return False
        needs_mark = self._marked.get(_key(span))
        return needs_mark is not None and (is_marked or not needs_mark)


def _key(span: Span) -> str:
    service, route = span.attributes.get("service.name"), span.attributes.get("http.route")
    return shorten(f"{service} {route} {span.piece.name}")
