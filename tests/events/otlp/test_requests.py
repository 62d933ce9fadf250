import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode import Config, FileEvents, InputError, score
from antimode.events.otlp import wire
from antimode.events.otlp.requests import requests_of
from antimode.ingest.scoring import Scorer
from antimode.rubric.scored import COST
from tests.events.otlp.spans import (
    agent,
    chat,
    choice,
    evaluation,
    log,
    logs,
    messages,
    protobuf,
    span,
    traces,
)

SCORER = Scorer(
    Config.parse({"rubric": {"ok": {"type": "regex", "pattern": "."}}, "slices": ["app.tenant"]})
)
FAILED = {"code": 2}
MINI = 1000 * 0.15e-6 + 100 * 0.6e-6


def events(*exports):
    pieces = [piece for export in exports for piece in wire.pieces_of(wire.from_either(export))]
    return [SCORER.parse(request.record) for request in requests_of(pieces)]


def cost(event):
    return SCORER.score(event).values[COST]


AGENT_RUN = [
    traces(span(1, 1, {"app.tenant": "acme", "session.id": "s7"}, ms=(0, 900), at=100)),
    traces(span(1, 2, agent((2000, 200)), parent=1, ms=(10, 890), at=100)),
    traces(span(1, 3, chat("", "search"), parent=2, ms=(20, 300), at=100)),
    traces(
        span(
            1,
            4,
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"},
            parent=2,
            ms=(300, 400),
            at=100,
            status=FAILED,
        )
    ),
    traces(span(1, 5, chat(model="gpt-4o"), parent=2, ms=(400, 880), at=100)),
    logs(log(1, 5, "gen_ai.user.message", body={"content": "Why?"})),
    logs(choice(1, 5, "Because.")),
]


@given(st.permutations(AGENT_RUN), st.lists(st.sampled_from(AGENT_RUN)), st.booleans())
def test_an_agents_trace_is_one_event_in_any_order_and_with_retries(order, again, binary):
    (event,) = events(*(protobuf(export) if binary else export for export in order + again))
    assert (event.id, event.variant, event.unit) == (f"{1:032x}", "v1", "s7")
    assert (event.time, event.latency_ms, event.error) == (100, 900, False)
    assert (event.input, event.output, event.model) == ("Why?", "Because.", "gpt-4o")
    assert [call.name for call in event.tool_calls] == ["search"]
    assert event.attributes == {"app.tenant": "acme"}
    assert cost(event) == pytest.approx(MINI + 1000 * 2.5e-6 + 100 * 10e-6)


def test_a_parents_usage_counts_where_its_children_have_none():
    (event,) = events(traces(span(1, 1, agent((1000, 100))), span(1, 2, chat(tokens=()), parent=1)))
    assert cost(event) == pytest.approx(MINI)


def test_one_call_without_usage_leaves_the_cost_unknown():
    calls = span(1, 2, chat("a"), parent=1), span(1, 3, chat("b", tokens=()), parent=1)
    assert math.isnan(cost(*events(traces(span(1, 1), *calls))))


@pytest.mark.parametrize(("failing", "error", "output"), [(2, False, "late"), (3, True, None)])
def test_only_the_last_attempt_decides_an_error(failing, error, output):
    def attempt(number, text):
        status = FAILED if number == failing else {}
        return span(1, number, chat(text), parent=1, ms=(0, number), status=status, at=1)

    (event,) = events(traces(span(1, 1, at=1), attempt(2, "early"), attempt(3, "late")))
    assert (event.error, event.output) == (error, output)


@pytest.mark.parametrize(
    ("records", "output"),
    [
        ([], None),
        ([log(1, 1, "gen_ai.choice", body={"index": 0, "message": {"role": "assistant"}})], None),
        (
            [
                log(1, 1, "gen_ai.user.message", body={"content": "Why?"}),
                log(1, 1, "gen_ai.choice", body={"index": 0, "message": {"role": "assistant"}}),
            ],
            "",
        ),
        (
            [
                log(
                    1,
                    1,
                    "gen_ai.client.inference.operation.details",
                    {"gen_ai.output.messages": messages("assistant", "Yes")},
                )
            ],
            "Yes",
        ),
    ],
)
def test_an_answer_that_was_not_captured_is_absent_and_not_empty(records, output):
    (event,) = events(traces(span(1, 1, chat())), logs(*records))
    assert event.output == output


def flat(**message):
    given = {f"llm.output_messages.0.message.{key}": value for key, value in message.items()}
    return {"openinference.span.kind": "LLM", **given}


def written(*parts):
    return chat() | {"gen_ai.output.messages": [{"role": "assistant", "parts": list(parts)}]}


@pytest.mark.parametrize(
    ("attributes", "output"),
    [
        (chat(""), ""),
        (chat("", "search"), None),
        (written({"type": "text"}), None),
        (written({"type": "tool_call", "name": "final_result"}), None),
        (written({"type": "tool_call", "name": "final_result", "arguments": {"a": 1}}), '{"a":1}'),
        (flat(role="assistant"), None),
        (flat(role="assistant", content="__REDACTED__"), None),
        (chat("redacted-by-litellm"), None),
    ],
)
def test_only_a_model_that_said_nothing_gives_an_empty_answer(attributes, output):
    blank = {"openinference.span.kind": "AGENT", "output.value": ""}
    (event,) = events(traces(span(1, 1, blank, at=1), span(1, 2, attributes, parent=1, at=1)))
    assert event.output == output


@pytest.mark.parametrize(
    ("other", "name", "ms", "calls"),
    [
        (chat("a", response="r1"), "chat", (10, 90), 1),
        (chat("a", response="r1", tokens=()), "Client", (10, 90), 1),
        (chat("a", model="gpt-4o-mini-2024-07-18"), "Client", (10, 90), 1),
        (chat("a", response="r1"), "chat", (100, 200), 2),
        (chat("a", response="r2"), "Client", (10, 90), 2),
        (chat("a"), "chat", (10, 90), 2),
        (chat("b"), "Client", (10, 90), 2),
    ],
)
def test_a_call_costs_once_and_two_cost_twice(other, name, ms, calls):
    one = span(1, 2, chat("a", response="r1"), parent=1, name="chat", at=1)
    (event,) = events(
        traces(span(1, 1, at=1), one, span(1, 3, other, parent=1, name=name, ms=ms, at=1))
    )
    assert cost(event) == pytest.approx(calls * MINI)


def test_a_span_that_shows_only_the_last_of_its_calls_leaves_the_cost_unknown():
    below = (span(1, n, chat(tokens=()), parent=1) for n in (2, 3))
    assert math.isnan(cost(*events(traces(span(1, 1, chat("a")), *below))))


def test_messages_cut_short_by_an_attribute_limit_are_no_answer():
    cut = {"gen_ai.output.messages": chat("Yes")["gen_ai.output.messages"][:-9]}
    assert events(traces(span(1, 1, chat() | cut)))[0].output is None


def test_openinference():
    root = {"openinference.span.kind": "CHAIN", "input.value": "Why?", "output.value": "So."}
    model = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-4o-mini-2024-07-18",
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 100,
        "llm.token_count.prompt_details.cache_read": 400,
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "Draft",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "drop",
    }
    found = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "A"}
    below = span(1, 2, model, parent=1, at=1), span(1, 3, found, parent=1, at=1)
    (event,) = events(traces(span(1, 1, root, at=1), *below))
    assert (event.input, event.output, event.context) == ("Why?", "So.", ["A"])
    assert [call.name for call in event.tool_calls] == ["drop"]
    assert cost(event) == pytest.approx(MINI - 400 * 0.075e-6)
    dump = {"output.value": '{"state": 1}', "output.mime_type": "application/json"}
    assert events(traces(span(1, 1, root | dump, at=1), *below))[0].output == "Draft"


def flag(key, variant):
    return "feature_flag.evaluation", {
        "feature_flag.key": key,
        "feature_flag.result.variant": variant,
    }


@pytest.mark.parametrize(
    ("attributes", "flags", "version", "variant"),
    [
        ({}, [], None, "default"),
        ({}, [flag("prompt", "b")], "v1", "b"),
        ({}, [flag("prompt", "b"), flag("dark-mode", "on")], "v1", "v1"),
        ({"antimode.variant": "c"}, [flag("prompt", "b")], "v1", "c"),
    ],
)
def test_the_variant(attributes, flags, version, variant):
    root = span(1, 1, attributes, events=flags)
    (event,) = events(traces(root, span(1, 2, chat("a"), parent=1), version=version))
    assert event.variant == variant


def test_a_gateway_below_the_application_is_not_a_variant():
    gateway = traces(span(1, 2, chat("a"), parent=1, kind=2), version="gateway-9")
    (event,) = events(traces(span(1, 1, chat("a"))), gateway)
    assert (event.variant, cost(event)) == ("v1", pytest.approx(MINI))


@pytest.mark.parametrize("above", [True, False])
def test_a_gateway_that_records_the_call_too_is_no_second_request(above):
    theirs = chat("a", response="r") | {"service.name": "llm-gateway"}
    gateway = traces(span(1, 1, theirs, parent=0 if above else 2), version="0.9")
    own = traces(span(1, 2, parent=int(above)), span(1, 3, chat("a", response="r"), parent=2))
    (event,) = events(gateway, own)
    assert (event.variant, cost(event)) == ("v1", pytest.approx(MINI))


def test_a_gateway_that_mirrors_leaves_two_requests():
    gateway = traces(span(1, 1, {"gen_ai.operation.name": "invoke_agent"}), version="0.9")
    arms = [traces(span(1, n, chat("a"), parent=1, kind=2), version=f"v{n}") for n in (2, 3)]
    assert sorted(event.variant for event in events(gateway, *arms)) == ["v2", "v3"]


def test_mirrored_answers_in_one_trace_keep_their_own_latency():
    arms = [
        span(1, n, chat(name) | {"antimode.variant": name}, parent=1, ms=(0, n), at=1)
        for n, name in ((20, "a"), (30, "b"))
    ]
    found = events(traces(span(1, 1, at=1), *arms))
    assert [(e.variant, e.output, e.latency_ms) for e in found] == [("a", "a", 20), ("b", "b", 30)]


def test_ids_split_a_jobs_trace_and_other_traffic_is_no_request():
    items = [span(1, n, chat("a") | {"antimode.id": n}, parent=1, at=1) for n in (2, 3)]
    assert [event.id for event in events(traces(span(1, 1), *items))] == ["2", "3"]
    assert events(traces(span(1, 1), span(1, 2, {"gen_ai.operation.name": "embeddings"}))) == []


def test_a_circle_of_parents_ends():
    assert len(events(traces(span(1, 1, chat("a"), parent=2), span(1, 2, parent=1)))) == 1


def test_dotted_attributes_are_kept_only_if_named():
    given = {"app.question": "secret", "url.query": "secret", "question": "secret", "plan": "pro"}
    assert events(traces(span(1, 1, chat("a") | given)))[0].attributes == {"plan": "pro"}


@pytest.mark.parametrize(
    "spell",
    [
        lambda exports: "\n".join(map(json.dumps, exports)).encode(),
        lambda exports: json.dumps(exports, indent=1).encode(),
        lambda exports: b"".join(len(b).to_bytes(4) + b for b in map(protobuf, exports)),
    ],
)
def test_files_give_evaluations_as_scores(tmp_path, spell):
    exports = [
        logs(evaluation(1, 1, "helpful", 4), evaluation(3, 1, "helpful", 2, response="r2")),
        traces(*(span(n, 1, chat("a", response=f"r{n}")) for n in (1, 2, 3))),
    ]
    (path := tmp_path / "otlp").write_bytes(spell(exports))
    found = FileEvents(path, format="otlp")
    assert [event.scores["helpful"] for event in score(found, found.config())] == [4, 2, None]


def jaeger(number, tags, *parents):
    kinds = {str: "string", int: "int64", bool: "bool"}
    return {
        "traceID": "1",
        "spanID": str(number),
        "processID": "p1",
        "references": [{"refType": "CHILD_OF", "spanID": str(parent)} for parent in parents],
        "startTime": 1_000_000,
        "duration": 100_000,
        "tags": [{"key": k, "type": kinds[type(v)], "value": v} for k, v in tags.items()],
        "logs": [],
    }


@pytest.mark.parametrize("failed", [False, True])
def test_tempos_and_jaegers_downloads(failed):
    root = span(1, 1, at=1, status=FAILED if failed else {})
    export = traces(root, span(1, 2, chat("a"), parent=1, at=1))
    (batch,) = export["resourceSpans"]
    older = {"resource": batch["resource"], "instrumentationLibrarySpans": batch["scopeSpans"]}
    process = {"serviceName": "shop", "tags": [{"key": "service.version", "value": "v1"}]}
    spans = [jaeger(1, {"error": failed}), jaeger(2, chat("a"), 1)]
    downloads = [
        *({"batches": [batch]}, {"batches": [older]}, {"trace": export}),
        {"data": [{"spans": spans, "processes": {"p1": process}}]},
    ]
    assert [events(download) for download in downloads] == [events(export)] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"output": "secret"}', "line 1: not an OTLP export"),
        ('{"resourceSpans": "secret"}', "line 1: not OTLP traces in JSON$"),
        ('{"data": [{"spans": [{"secret": 1}]}]}', "line 1: not a trace as Tempo or Jaeger"),
        ("id,output\n1,secret", "byte 0: not an OTLP export"),
        (json.dumps(traces(span(0, 1))), "no valid trace id"),
        (json.dumps(traces(span(1, 1))), "no GenAI or OpenInference spans"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (path := tmp_path / "otlp.json").write_text(text)
    with pytest.raises(InputError, match=message):
        list(FileEvents(path, format="otlp"))


def asked(question, answer, *calls, system=None):
    prompt = (messages("system", system) if system else []) + messages("user", question)
    return chat(answer, *calls) | {"gen_ai.input.messages": json.dumps(prompt)}


def job(steps, root=None):
    below = [span(1, n, step, parent=1, ms=(n, n + 1), at=1) for n, step in enumerate(steps, 2)]
    return events(traces(span(1, 1, root, at=1), *below))


def test_a_batch_gives_each_item_with_its_own_tool_loop():
    found = job([asked("A?", "", "look"), asked("B?", "b"), asked("A?", "a"), asked("C?", "c")])
    assert {e.output: round(cost(e) / MINI) for e in found} == {"a": 2, "b": 1, "c": 1}
    assert len({event.id for event in found}) == 3


def test_a_batch_of_wrapped_items():
    items = [span(1, n, parent=1, name="item", ms=(0, n), at=1) for n in (20, 30)]
    calls = [span(1, n + 1, asked(f"{n}?", str(n)), parent=n, ms=(0, 9), at=1) for n in (20, 30)]
    found = events(traces(span(1, 1, at=1), *items, *calls))
    assert [(event.output, event.latency_ms) for event in found] == [("20", 20), ("30", 30)]


@pytest.mark.parametrize(
    ("steps", "root"),
    [
        ([asked("Safe?", "yes"), asked("Why?", "So.")], None),
        ([asked(q, "So.", system=f"Do {q}") for q in "abc"], None),
        ([asked("Why?", "So.", system="Help")] * 3, None),
        (
            [asked(q, f"The summary of part {q}") for q in "ab"]
            + [asked("Join: The summary of part a", "So.")],
            None,
        ),
        ([asked(q, "So.") for q in "abc"], {"http.route": "/ask"}),
        ([asked(q, "So.") for q in "abc"], agent(())),
    ],
)
def test_the_steps_of_one_request_stay_one_event(steps, root):
    assert [event.output for event in job(steps, root)] == ["So."]
