"""From the spans of one trace to one event a request, whatever order they came in."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from antimode.events.event import MAX_LABEL_CHARS, attribute_text, shorten
from antimode.events.otlp.conventions import OWN, RESPONSE_ID, TEXT_PREFIXES, Span, first
from antimode.events.otlp.evaluations import Marks
from antimode.events.otlp.piece import Piece

_MAX_DEPTH = 64
_MAX_MARKS = 64

Record = dict[str, Any]
_Key = tuple[str | None, str | None]
"""A request's variant, and its id if it was given one."""


class Request(NamedTuple):
    record: Record
    marks: Marks


def is_whole(pieces: Sequence[Piece]) -> bool:
    """Whether every span that these name is here, up to where the trace entered the process."""
    here = {piece.span for piece in pieces if not piece.event}
    return all(p.span in here and (p.event or p.is_entry or p.parent in here) for p in pieces)


def requests_of(pieces: Iterable[Piece]) -> list[Request]:
    """A trace is one request for each variant and each `antimode.id` in it."""
    spans = _tree(pieces)
    flags = {key: variant for span in spans for key, variant in span.flags.items()}
    marked = {mark for span in spans if (mark := _mark(span, flags))}
    # A flag is often evaluated beside the model's call, not above it.
    throughout = marked.pop() if len(marked) == 1 else None
    groups: dict[_Key, list[Span]] = defaultdict(list)
    for span in spans:
        if span.kind is not None:
            line = [span, *span.above]
            outermost = [s for s in line if s.kind is not None][-1]
            variant = next(filter(None, (_mark(s, flags) for s in line)), throughout) or _text(
                outermost.attributes.get("service.version")
            )
            named = next(filter(None, (_text(s.attributes.get(f"{OWN}id")) for s in line)), None)
            groups[variant, named].append(span)

    groups = {key: members for key, members in groups.items() if any(s.answers for s in members)}
    owned, requests = _owned(spans, groups), []
    for key, members in groups.items():
        own, trace = owned[key], members[0].piece.trace
        record = _record(members, own, flags) | {"variant": key[0], "id": key[1] or trace}
        responses = [shorten(str(r)) for span in members if (r := span.attributes.get(RESPONSE_ID))]
        ids = [span.piece.span for span in own]
        requests.append(Request(record, Marks(trace, ids[-_MAX_MARKS:], responses[-_MAX_MARKS:])))
    return requests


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
    return sorted(spans.values(), key=lambda s: (s.piece.end, -len(s.above), s.piece.span))


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.strip() or None
    return attribute_text(value) if isinstance(value, int | float) else None


def _mark(span: Span, flags: Record) -> str | None:
    """Of several flags in a trace, there is no telling which one chose the variant."""
    flagged = next(iter(span.flags.values()), None) if len(flags) == 1 else None
    return _text(span.attributes.get(f"{OWN}variant", flagged))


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
    # A call that failed and was tried again is not a failed request.
    last_call = next((span for span in reversed(answering) if span.calls_a_model), None)
    failed = answering[-1].piece.failed or own[-1].piece.failed
    source, output = (answering[-1], None) if failed else _answer(answering, last_call)
    attributes: Record = {}
    for span in (*reversed(source.above), *own):
        attributes |= span.attributes
    record = {
        "time": start / 1e9 or None,
        "unit": first(attributes, "gen_ai.conversation.id", "session.id"),
        "input": source.input() or next(filter(None, (s.input() for s in answering)), None),
        "output": output,
        "context": [passage for span in members for passage in span.passages()] or None,
        "tool_calls": _tool_calls(members),
        "latency_ms": (end - start) / 1e6 if 0 < start <= end else None,
        "error": failed,
        "model": (last_call or source).model or source.model,
        "model_calls": _model_calls(members),
        "attributes": _nested(attributes | {f"feature_flag.{k}": v for k, v in flags.items()}),
    }
    return record | {k.removeprefix(OWN): v for k, v in attributes.items() if k.startswith(OWN)}


def _answer(answering: list[Span], last_call: Span | None) -> tuple[Span, str | None]:
    """The last word, but never that of an earlier call: it was a step on the way."""
    final = answering[answering.index(last_call) if last_call else 0 :]
    for dumps_too in (False, True):
        for span in reversed(final):
            if (output := span.output(dumps_too)) is not None:
                return span, output
    return answering[-1], None


def _tool_calls(members: list[Span]) -> list[Record] | None:
    asked = {span: calls for span in members if (calls := span.tool_calls()) is not None}
    found = [call for span in _innermost(list(asked)) for call in asked[span]]
    names = {call.name for call in found}
    # An agent's own output, or a tool's span, may show a call that no model's output did.
    others = [call for calls in asked.values() for call in calls]
    others += filter(None, (span.tool_run() for span in members))
    found += [call for call in others if call.name not in names]
    return [msgspec.structs.asdict(call) for call in found] if found or asked else None


def _innermost(spans: list[Span]) -> list[Span]:
    parents = {parent for span in spans for parent in span.above}
    return [span for span in spans if span not in parents]


def _model_calls(members: list[Span]) -> list[Record]:
    """A parent often repeats its children's usage, so only the innermost counts."""
    counted = _innermost([span for span in members if span.usage])
    parents, leaves = {parent for span in counted for parent in span.above}, set(counted)
    # These leave the cost unknown, where leaving them out would make it too low.
    uncounted = [
        span
        for span in members
        if span.calls_a_model
        and not (span.piece.failed or span in parents or leaves & {span, *span.above})
    ]
    return [
        {
            "model": span.model or next((s.model for s in members if span in s.above), None),
            **span.usage,
        }
        for span in counted + uncounted
    ]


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
