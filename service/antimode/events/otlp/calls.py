"""The calls to models and tools in a request, each once, however many spans recorded it."""

from typing import Any

import msgspec

from antimode.events.otlp.conventions import RESPONSE_ID, Span

_NEIGHBOURS = 32


def nest_repeats(spans: list[Span]) -> None:
    """Where two instrumentations recorded one call side by side, puts one span below the other."""
    if len(made := innermost([span for span in spans if span.calls_a_model])) < 2:
        return
    made.sort(key=lambda span: (span.piece.start, -span.piece.end, span.piece.span))
    distinct: list[Span] = []
    for span in made:
        recent = range(max(len(distinct) - _NEIGHBOURS, 0), len(distinct))
        same = next((n for n in recent if _are_one_call(distinct[n], span)), None)
        if same is None:
            distinct.append(span)
        else:
            outer, distinct[same] = distinct[same], span
            span.above = list(dict.fromkeys([outer, *outer.above, *span.above]))


def _are_one_call(outer: Span, inner: Span) -> bool:
    """One instrumentation names all its calls alike, and some servers give all replies one id."""
    ids = outer.attributes.get(RESPONSE_ID), inner.attributes.get(RESPONSE_ID)
    if all(ids) and ids[0] != ids[1]:
        return False
    line = [span for span in (outer, *outer.above) if span.calls_a_model]
    named_apart = all(span.piece.name != inner.piece.name for span in line)
    if all(ids):
        return named_apart or inner.piece.start < outer.piece.end
    if not named_apart or inner.piece.end > outer.piece.end:
        return False
    one, other = (str(span.model or "").rpartition("/")[2] for span in (outer, inner))
    facts = [(_tokens(span), span.output(dumps_too=False)) for span in (outer, inner)]
    agree = [a == b for a, b in zip(*facts, strict=True) if a and b]
    # A model's name may gain its date on the way: gpt-4o-2024-08-06.
    return bool(agree) and all(agree) and one.split("-20")[0] == other.split("-20")[0]


def _tokens(span: Span) -> list[Any]:
    return [span.usage[name] for name in ("input_tokens", "output_tokens") if name in span.usage]


def tool_calls(members: list[Span]) -> list[dict[str, Any]] | None:
    asked = {span: calls for span in members if (calls := span.tool_calls()) is not None}
    if not any(asked.values()) and all(span.calls_a_model for span in members):
        return [] if asked else None
    found = [call for span in innermost(list(asked)) for call in asked[span]]
    names = {call.name for call in found}
    # An agent's own output, or a tool's span, may show a call that no model's output did.
    others = [call for calls in asked.values() for call in calls]
    others += filter(None, map(Span.tool_run, members))
    found += [call for call in others if call.name not in names]
    return [msgspec.structs.asdict(call) for call in found] if found or asked else None


def innermost(spans: list[Span]) -> list[Span]:
    if len(spans) < 2:
        return spans
    parents = {parent for span in spans for parent in span.above}
    return [span for span in spans if span not in parents]


def model_calls(members: list[Span]) -> list[dict[str, Any]]:
    """A parent often repeats its children's usage, so only the innermost counts."""
    counted = innermost([span for span in members if span.usage])
    parents, leaves = {parent for span in counted for parent in span.above}, set(counted)
    # These leave the cost unknown, where leaving them out would make it too low.
    uncounted = [
        span
        for span in members
        if span.calls_a_model
        and not (span.piece.failed or span in parents or leaves & {span, *span.above})
    ]
    wrappers = {parent for span in members for parent in span.above}
    # A call's span that has several calls below it shows only the last one's usage.
    for span in counted:
        if span.calls_a_model and span in wrappers:
            below = [s for s in members if s.calls_a_model and span in s.above]
            uncounted += [s for s in innermost(below) if not s.piece.failed][:-1]
    return [
        {
            "model": span.model or next((s.model for s in members if span in s.above), None),
            **span.usage,
        }
        for span in counted + uncounted
    ]
