"""Where requests enter an application, so that one that fails before any model's call is known."""

from antimode.events.event import shorten
from antimode.events.otlp.conventions import Span

_MAX_ENDPOINTS = 1000


class Endpoints:
    """The entry spans, by service and name, under which a model was last seen to answer."""

    def __init__(self) -> None:
        self._names_variant: dict[str, bool] = {}

    def note(self, span: Span, names_variant: bool) -> None:
        """`names_variant` is false if only the service's version gave the variant."""
        if span.piece.is_entry and span.kind is None:
            self._names_variant.pop(key := _key(span), None)
            self._names_variant[key] = names_variant
            if len(self._names_variant) > _MAX_ENDPOINTS:
                del self._names_variant[next(iter(self._names_variant))]

    def is_failed_request(self, span: Span, names_variant: bool) -> bool:
        """A failure that came before its flag was read belongs to neither arm."""
        if not (span.piece.is_entry and span.piece.failed):
            return False
        must_name_variant = self._names_variant.get(_key(span))
        return must_name_variant is not None and (names_variant or not must_name_variant)


def _key(span: Span) -> str:
    service, route = span.attributes.get("service.name"), span.attributes.get("http.route")
    return shorten(f"{service} {route} {span.piece.name}")
