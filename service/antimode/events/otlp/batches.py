"""Tells the requests of a batch job, which share a trace, from the steps of one request."""

from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from antimode.events.otlp import calls
from antimode.events.otlp.conventions import Span
from antimode.events.otlp.dialects import first

_AGENTS = ("invoke_agent", "agent")
_HTTP = ("http.route", "http.request.method", "http.method")
_FEWEST_BARE_CALLS = 3
_QUOTED_CHARS = 16
"""A shorter answer, such as "yes", is in another prompt by chance."""


class _Branch(NamedTuple):
    """A span below the job's own, with the GenAI spans within it."""

    top: Span
    members: list[Span]
    instructions: str | None
    question: str | None
    last_call: Span
    answer: str | None


def split(members: list[Span]) -> list[list[Span]]:
    """One variant's GenAI spans, of which several answer, by request and in their order."""
    answering = [span for span in members if span.answers]
    shared = set.intersection(*({span, *span.above} for span in answering))
    if any(span.kind is not None for span in shared):
        return [members]
    below: dict[Span, list[Span]] = defaultdict(list)
    for span in members:
        *_, top = span, *takewhile(lambda parent: parent not in shared, span.above)
        below[top].append(span)
    branches = [
        _branch(top, spans) for top, spans in below.items() if any(s.answers for s in spans)
    ]
    if not _are_requests(branches, shared):
        return [members]

    # A retry or a tool loop goes on with a question that is still open.
    owner: dict[Span, Span] = {}
    unanswered: dict[str | None, Span] = {}
    for branch in branches:
        began = unanswered.pop(branch.question, branch.top)
        owner |= dict.fromkeys(branch.members, began)
        if branch.answer is None:
            unanswered[branch.question] = began
    # A search or a tool beside the calls serves the next one.
    requests: dict[Span, list[Span]] = defaultdict(list)
    following = owner[answering[-1]]
    for span in reversed(members):
        following = owner.get(span, following)
        requests[following].append(span)
    return [spans[::-1] for spans in reversed(requests.values())]


def _branch(top: Span, members: list[Span]) -> _Branch:
    answering = [span for span in members if span.answers]
    last = (calls.innermost([span for span in answering if span.calls_a_model]) or answering)[-1]
    outer = answering[-1]
    question = outer.question() or last.question()
    answer = outer.output(dumps_too=True) or last.output(dumps_too=True)
    is_open = outer.piece.failed or (outer.calls_a_model and outer.tool_calls())
    return _Branch(top, members, last.instructions(), question, last, None if is_open else answer)


def _are_requests(branches: list[_Branch], shared: set[Span]) -> bool:
    """The same work on different questions, where the last does not build on the others."""
    *earlier, last = branches
    if any(
        (b.top.piece.name, b.instructions) != (last.top.piece.name, last.instructions)
        for b in earlier
    ):
        return False
    # An agent is given the conversation so far, but its own steps lie within it.
    prompt = last.question if last.top.kind in _AGENTS else last.last_call.input(dumps_too=True)
    quotable = [b.answer for b in earlier if b.answer and len(b.answer) >= _QUOTED_CHARS]
    if prompt and any(answer in prompt for answer in quotable):
        return False
    questions = len({branch.question for branch in branches} - {None})
    if last.instructions or not last.top.calls_a_model:
        return questions > 1
    # Without a system prompt, a pipeline's different steps look alike.
    serves_one = any(first(span.attributes, *_HTTP) for span in shared)
    return questions >= _FEWEST_BARE_CALLS and not serves_one
