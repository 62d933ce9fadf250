"""From the spans of one trace to one event a request, whatever order they came in."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from antimode.events.event import MAX_LABEL_CHARS, shorten
from antimode.events.otlp import batches, calls
from antimode.events.otlp.conventions import OWN, RESPONSE_ID, TEXT_PREFIXES, Span
from antimode.events.otlp.dialects import first
from antimode.events.otlp.endpoints import Endpoints
from antimode.events.otlp.evaluations import Marks
from antimode.events.otlp.piece import Piece
from antimode.events.otlp.services import label, versions_of

_MAX_DEPTH = 64
_MAX_MARKS = 64

Record = dict[str, Any]
_Key = tuple[str | None, str | None]
"""A request's variant, and its id if it was given one."""


class Request(NamedTuple):
    record: Record
    marks: Marks
    truncated: bool


def is_whole(pieces: Sequence[Piece]) -> bool:
    """Whether every span that these name is here, up to where the trace entered the process."""
    here = {piece.span for piece in pieces if not piece.event}
    return all(p.span in here and (p.event or p.is_entry or p.parent in here) for p in pieces)


def requests_of(pieces: Iterable[Piece], endpoints: Endpoints | None = None) -> list[Request]:
    """A trace is one request for each variant, `antimode.id` and item of a batch in it.

    `endpoints` learns from this trace, and tells a request that failed early from other failures.
    """
    endpoints = endpoints or Endpoints()
    spans = _tree(pieces)
    flags = {key: variant for span in spans for key, variant in span.flags.items()}
    marked = {mark for span in spans if (mark := _mark(span, flags))}
    # A flag is often evaluated beside the model's call, not above it.
    throughout = marked.pop() if len(marked) == 1 else None
    if not any(span.answers for span in spans):
        for span in spans:
            if endpoints.is_failed_request(span, throughout is not None):
                span.kind, span.answers = "", True
    groups: dict[_Key, list[Span]] = defaultdict(list)
    versions = versions_of(spans)
    for span in spans:
        if span.kind is None:
            continue
        line = [span, *span.above]
        variant = next(filter(None, (_mark(s, flags) for s in line)), throughout)
        if variant or span in versions:
            variant = variant or versions[span]
            named = next(filter(None, (label(s.attributes.get(f"{OWN}id")) for s in line)), None)
            groups[variant, named].append(span)

    groups = dict(_by_request(groups))
    owned, requests = _owned(spans, groups), []
    for key, members in groups.items():
        own, trace = owned[key], members[0].piece.trace
        endpoints.note(own[-1], throughout is not None or bool(marked))
        record = _record(members, own, flags) | {"variant": key[0], "id": key[1] or trace}
        responses = [shorten(str(r)) for span in members if (r := span.attributes.get(RESPONSE_ID))]
        ids = [span.piece.span for span in own]
        marks = Marks(trace, ids[-_MAX_MARKS:], responses[-_MAX_MARKS:])
        requests.append(Request(record, marks, any(span.piece.truncated for span in members)))
    return requests


def _by_request(groups: dict[_Key, list[Span]]) -> Iterable[tuple[_Key, list[Span]]]:
    for (variant, named), members in groups.items():
        if any(span.answers for span in members):
            items = [members] if named else batches.split(members)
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
        name: Span(piece, sorted(events[name].values(), key=lambda event: event.start))
        for name, piece in bare.items()
    }
    for span in spans.values():
        parent = spans.get(span.piece.parent)
        while parent and parent is not span and len(span.above) < _MAX_DEPTH:
            span.above.append(parent)
            parent = spans.get(parent.piece.parent)
    calls.nest_repeats(list(spans.values()))
    return sorted(spans.values(), key=lambda s: (s.piece.end, -len(s.above), s.piece.span))


def _mark(span: Span, flags: Record) -> str | None:
    """Of several flags in a trace, there is no telling which one chose the variant."""
    flagged = next(iter(span.flags.values()), None) if len(flags) == 1 else None
    return label(span.attributes.get(f"{OWN}variant", flagged))


def _owned(spans: list[Span], groups: dict[_Key, list[Span]]) -> dict[_Key, list[Span]]:
    """Each request's spans with the parents that only it has, in the order of `spans`."""
    owners: dict[Span, set[_Key]] = defaultdict(set)
    for key, members in groups.items():
        for span in members:
            for parent in _within_process(span):
                owners[parent].add(key)
    owners |= {span: {key} for key, members in groups.items() for span in members}
    owned = defaultdict(list)
    for span in spans:
        if len(owners[span]) == 1:
            owned[owners[span].pop()].append(span)
    return owned


def _within_process(span: Span) -> Iterable[Span]:
    for member in (span, *span.above):
        yield member
        if member.piece.is_entry:
            break


def _record(members: list[Span], own: list[Span], flags: Record) -> Record:
    """`members` are the request's GenAI spans, and `own` adds the parents that only it has."""
    answering = [span for span in members if span.answers]
    start, end = min(span.piece.start for span in own), max(span.piece.end for span in own)
    made = calls.innermost([span for span in answering if span.calls_a_model])
    last_call = made[-1] if made else None
    # The last word, but never that of an earlier call: it was a step on the way.
    final = answering[answering.index(last_call) if last_call else 0 :]
    source, output = _answer([span for span in final if not span.piece.failed]) or (final[-1], None)
    # A call that failed is no failed request if it was tried again, or something else answered.
    unanswered = output is None and bool(last_call and last_call.piece.failed)
    failed = unanswered or answering[-1].piece.failed or own[-1].piece.failed
    attributes: Record = {}
    for span in (*reversed(source.above), *own):
        attributes |= span.attributes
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
        "attributes": _nested(attributes | {f"feature_flag.{k}": v for k, v in flags.items()}),
    }
    return record | {k.removeprefix(OWN): v for k, v in attributes.items() if k.startswith(OWN)}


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
    found = (span.input(dumps_too) for dumps_too in (False, True) for span in spans)
    return next(filter(None, found), None)


def _nested(attributes: Record) -> Record:
    """A dotted name becomes a path, so that it is kept only if the configuration names it."""
    nested: Record = {}
    for name, value in sorted(attributes.items()):
        is_short = isinstance(value, str) and len(value) <= MAX_LABEL_CHARS
        if (is_short or isinstance(value, int | float)) and not name.startswith(TEXT_PREFIXES):
            head, _, rest = name.partition(".")
            if rest and not isinstance(nested.get(head), dict):
                nested[head] = {}
            (nested[head] if rest else nested)[rest or head] = value
    return nested
