"""From the spans of one trace to one event a request, whatever order they came in."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from antimode.events.event import MAX_LABEL_CHARS, shorten
from antimode.events.otlp import batches, calls
from antimode.events.otlp.conventions import OWN, RESPONSE_ID, TEXT_PREFIXES, Span
from antimode.events.otlp.dialects import first
from antimode.events.otlp.endpoints import Endpoints
from antimode.events.otlp.evaluations import RequestIds
from antimode.events.otlp.names import ByNames, Names
from antimode.events.otlp.piece import Piece
from antimode.events.otlp.services import label, versions_of

_MAX_DEPTH = 64
_MAX_IDS = 64
_OWN_ID, _OWN_VARIANT = f"{OWN}id", f"{OWN}variant"
_SHORT_VALUES = bool, int, float
_START = attrgetter("start")

Fields = dict[str, Any]
_Key = tuple[str | None, str | None]
"""A request's variant, and its id if it was given one."""


class Request(NamedTuple):
    record: Fields
    ids: RequestIds
    truncated: bool


def is_whole(pieces: Sequence[Piece]) -> bool:
    """Whether every span that these name is here, up to where the trace entered the process."""
    here = {piece.span for piece in pieces if not piece.event}
    return here.issuperset([p.span if p.event or p.is_entry else p.parent for p in pieces])


def requests_of(pieces: Iterable[Piece], endpoints: Endpoints | None = None) -> list[Request]:
    """A trace is one request for each variant, `antimode.id` and item of a batch in it.

    `endpoints` learns from this trace, and tells a request that failed early from other failures.
    """
    endpoints = endpoints or Endpoints()
    spans = _tree(pieces)
    flags = {key: variant for span in spans for key, variant in span.flags.items()}
    named_variants = {span: variant for span in spans if (variant := _named_variant(span, flags))}
    # A flag is often evaluated beside the model's call, not above it.
    variants = set(named_variants.values())
    throughout = variants.pop() if len(variants) == 1 else None
    if not any(span.answers for span in spans):
        for span in spans:
            if endpoints.is_failed_request(span, throughout is not None):
                span.kind, span.answers = "", True
    named_ids = {span: name for span in spans if (name := label(span.attributes.get(_OWN_ID)))}
    versions = {} if throughout else versions_of(spans)
    groups: dict[_Key, list[Span]] = defaultdict(list)
    for span in spans:
        if span.kind is not None:
            variant = _nearest(span, named_variants) or throughout
            if variant or span in versions:
                groups[variant or versions[span], _nearest(span, named_ids)].append(span)

    groups = dict(_by_request(groups))
    owned, requests = _owned(spans, groups), []
    for key, members in groups.items():
        own, trace = owned[key], members[0].piece.trace
        endpoints.note(own[-1], bool(named_variants))
        record = _fields(members, own, flags)
        record["variant"], record["id"] = key[0], key[1] or trace
        responses = [shorten(str(r)) for span in members if (r := span.attributes.get(RESPONSE_ID))]
        ids = [span.piece.span for span in own[-_MAX_IDS:]]
        truncated = any(span.piece.truncated for span in members)
        requests.append(Request(record, RequestIds(trace, ids, responses[-_MAX_IDS:]), truncated))
    return requests


def _nearest(span: Span, named: dict[Span, str]) -> str | None:
    """What is named on the span, or else on the nearest span above it."""
    return next(filter(None, map(named.get, (span, *span.above))), None) if named else None


def _by_request(groups: dict[_Key, list[Span]]) -> Iterable[tuple[_Key, list[Span]]]:
    for (variant, named), members in groups.items():
        if answering := [span for span in members if span.answers]:
            items = [members] if named or len(answering) < 2 else batches.split(members)
            for item in items:
                last = item[-1].piece
                yield (variant, f"{last.trace}-{last.span}" if len(items) > 1 else named), item


def _tree(pieces: Iterable[Piece]) -> list[Span]:
    """Each span once, in the order in which they ended, a parent after its children."""
    bare: dict[str, Piece] = {}
    events: dict[str, dict[bytes, Piece]] = defaultdict(dict)
    for piece in pieces:
        if piece.event:
            events[piece.span][msgspec.msgpack.encode(piece)] = piece
        else:
            bare[piece.span] = piece
    spans = {
        name: Span(piece, sorted(events[name].values(), key=_START) if name in events else [])
        for name, piece in bare.items()
    }
    for span in spans.values():
        parent = spans.get(span.piece.parent)
        while parent and parent is not span and len(span.above) < _MAX_DEPTH:
            span.above.append(parent)
            parent = spans.get(parent.piece.parent)
    calls.nest_repeats(list(spans.values()))
    return sorted(spans.values(), key=lambda s: (s.piece.end, -len(s.above), s.piece.span))


def _named_variant(span: Span, flags: Fields) -> str | None:
    """Of several flags in a trace, there is no telling which one chose the variant."""
    flagged = next(iter(span.flags.values()), None) if len(flags) == 1 else None
    return label(span.attributes.get(_OWN_VARIANT, flagged))


def _owned(spans: list[Span], groups: dict[_Key, list[Span]]) -> dict[_Key, list[Span]]:
    """Each request's spans with the parents that only it has, in the order of `spans`."""
    owners: dict[Span, _Key | None] = {}
    for key, members in groups.items():
        for span in members:
            for parent in (span, *span.above):
                owners[parent] = key if owners.get(parent, key) == key else None
                if parent.piece.is_entry:
                    break
    owners |= {span: key for key, members in groups.items() for span in members}
    owned = defaultdict(list)
    for span in spans:
        if owner := owners.get(span):
            owned[owner].append(span)
    return owned


def _fields(members: list[Span], own: list[Span], flags: Fields) -> Fields:
    """`members` are the request's GenAI spans, and `own` adds the parents that only it has."""
    answering = [span for span in members if span.answers]
    start, end = min([span.piece.start for span in own]), own[-1].piece.end
    made = calls.innermost([span for span in answering if span.calls_a_model])
    last_call = made[-1] if made else None
    # The last word, but never that of an earlier call: it was a step on the way.
    final = answering[answering.index(last_call) if last_call else 0 :]
    source, output = _answer([span for span in final if not span.piece.failed]) or (final[-1], None)
    # A call that failed is no failed request if it was tried again, or something else answered.
    unanswered = output is None and bool(last_call and last_call.piece.failed)
    failed = unanswered or answering[-1].piece.failed or own[-1].piece.failed
    attributes: Fields = {}
    for span in (*reversed(source.above), *own):
        attributes |= span.attributes
    for key, variant in flags.items():
        attributes[f"feature_flag.{key}"] = variant
    layout = _LAYOUTS[tuple(attributes)]
    record = {
        "time": start / 1e9 or None,
        "unit": first(attributes, "gen_ai.conversation.id", "session.id"),
        "input": _input([source, *answering]),
        "output": None if failed else output,
        "context": [passage for span in members for passage in span.passages()] or None,
        "tool_calls": calls.tool_calls(members),
        "latency_ms": (end - start) / 1e6 if 0 < start <= end else None,
        "error": failed,
        "model": (last_call or source).model or source.model,
        "model_calls": calls.model_calls(members),
        "attributes": _nested(attributes, layout.paths),
    }
    for name, field in layout.own_fields:
        record[field] = attributes[name]
    return record


def _answer(spans: list[Span]) -> tuple[Span, str] | None:
    has_calls = any(span.calls_a_model for span in spans)
    for dumps_too in (False, True):
        for span in reversed(spans):
            output = span.output(dumps_too)
            # An agent also writes "" for an answer that it did not keep. Its call knows better.
            if output or (output == "" and (span.calls_a_model or not has_calls)):
                return span, output
    return None


def _input(spans: list[Span]) -> str | None:
    for dumps_too in (False, True):
        for span in spans:
            if asked := span.input(dumps_too):
                return asked
    return None


class _Layout(NamedTuple):
    """What follows from the names of a request's attributes, which seldom change."""

    paths: list[tuple[str, str, str]]
    """Each name that cannot hold a message, with its parts before and after the first dot."""
    own_fields: list[tuple[str, str]]
    """Each name that sets a field of the event, with that field."""


def _layout_of(names: Names) -> _Layout:
    return _Layout(
        [(n, *n.partition(".")[::2]) for n in sorted(names) if not n.startswith(TEXT_PREFIXES)],
        [(name, name.removeprefix(OWN)) for name in names if name.startswith(OWN)],
    )


_LAYOUTS = ByNames(_layout_of)


def _nested(attributes: Fields, paths: list[tuple[str, str, str]]) -> Fields:
    """A dotted name becomes a path, so that it is kept only if the configuration names it."""
    nested: Fields = {}
    for name, head, rest in paths:
        kind = type(value := attributes[name])
        if len(value) <= MAX_LABEL_CHARS if kind is str else kind in _SHORT_VALUES:
            if not rest:
                nested[head] = value
            elif type(group := nested.get(head)) is dict:
                group[rest] = value
            else:
                nested[head] = {rest: value}
    return nested
