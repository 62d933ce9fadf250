from antimode.events.otlp import names
from antimode.events.otlp.conventions import Span
from antimode.events.otlp.piece import Piece


def test_spans_with_the_same_names_keep_their_own_values():
    def span(kind, said, tokens):
        attributes = {
            "openinference.span.kind": kind,
            "llm.output_messages.0.message.content": said,
            "llm.token_count.prompt": tokens,
        }
        return Span(Piece("trace", "span", 0, attributes), [])

    read = [
        (one.kind, one.output(dumps_too=False), one.usage)
        for one in (span("LLM", "Yes", 7), span("CHAIN", "No", ""))
    ]
    assert read == [("llm", "Yes", {"input_tokens": 7}), ("chain", "No", {})]


def test_names_that_never_repeat_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(names, "_MAX_BYTES", 10_000)
    counts = names.ByNames(len)
    assert {counts["id", f"user.{number}"] for number in range(1000)} == {2}
    assert 0 < len(counts) < 20
