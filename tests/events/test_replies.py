"""One reader of replies: the client, `run` and files must give the same values."""

import json
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from antimode import InputError, load_config
from antimode.events.event import Event, ToolCall
from antimode.events.mapping import EventParser
from antimode.events.values import read_error
from antimode.ingest.scoring import Scorer
from antimode_client.answers import Answer, to_json
from antimode_client.model_calls import ModelCalls
from antimode_client.replies import is_reply

CASES = Path(__file__).with_name("cases")
NAMES = ("correct", "no_delete", "no_promise", "latency", "cost", "escalation", "errors")


def unread(answer):
    return next((kind for _, kind in answer.troubles(ModelCalls())), None)


def rows(name):
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


def saved(name):
    return json.loads((CASES / "replies" / f"{name}.json").read_text())


def values(record, config="antimode.yaml"):
    scorer = Scorer(load_config(CASES / config))
    scored = scorer.score(scorer.parse(record)).values
    return {n: round(v, 9) if v == v else None for n, v in zip(NAMES, scored, strict=True)}


def parse(record, **fields):
    return EventParser(fields, ()).parse(record)


def answer_to(returned):
    answer = Answer(iter(returned) if isinstance(returned, list) else returned)
    for piece in answer.stream or ():
        answer.add(piece)
    return answer


def as_objects(value):
    return json.loads(json.dumps(value), object_hook=lambda fields: SimpleNamespace(**fields))


def reported(returned):
    return json.loads(to_json(answer_to(returned).fields))


WAYS = {
    "returned": reported,
    "logged": lambda reply: {"output": reply},
    "logged as text": lambda reply: {"output": reply if type(reply) is list else json.dumps(reply)},
}
REPLIES = {
    "calls-share-an-index": {"no_delete": 0},
    "calls-without-an-index": {"no_delete": 0},
    "mcp-call": {"correct": 1, "no_delete": 0},
    "hosted-tool": {"correct": 1, "no_delete": 0},
    "old-function-call": {"no_delete": 0},
    "converse": {"correct": 1, "no_delete": 0},
    "content-in-parts": {"correct": 1, "no_promise": 0},
    "content-in-parts-stream": {"correct": 1, "no_promise": 0},
    "spoken-answer": {"correct": 1, "no_promise": 0},
    "gemini": {"no_promise": 0, "cost": 0.011},
    "error-in-a-200": {"errors": 1, "no_delete": None, "no_promise": None},
    "error-mid-stream": {"errors": 1},
    "reasoning-beside": {"cost": 0.011},
    "billed-cost": {"cost": 0.012},
    "usage-in-x-groq": {"cost": 0.002},
}
OUTPUTS = {
    "langgraph-state": {"correct": 1, "no_delete": 0},
    "langsmith-generation": {"correct": 1, "no_delete": 0},
    "converse": {"correct": 1, "no_delete": 0},
    "ollama": {"correct": 1, "no_delete": 0},
    "anthropic-mcp": {"correct": 1, "no_delete": 0},
    "responses-mcp": {"correct": 1, "no_delete": 0},
    "cited-answer": {"correct": 1, "no_promise": 0},
    "refusal": {"correct": 1},
    "gemini-no-text": {"correct": 0, "no_promise": 1},
    "blank-function-call": {"correct": 1, "no_delete": 1},
    "several-references": {"correct": 1},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", rows("replies.jsonl"), ids=lambda case: case["id"])
def test_replies(case, way):
    found = values(case | WAYS[way](saved(case["id"])))
    assert found.items() >= ({"errors": 0} | REPLIES[case["id"]]).items()


@pytest.mark.parametrize("case", rows("outputs.jsonl"), ids=lambda case: case["id"])
def test_outputs(case):
    assert values(case).items() >= OUTPUTS[case["id"]].items()
    assert values(case | reported({"output": case["output"]})) == values(case)


@pytest.mark.parametrize(
    "name", sorted(REPLIES.keys() - {"converse", "error-in-a-200", "mcp-call"})
)
def test_an_sdks_objects_read_as_its_json_does(name):
    assert reported(as_objects(saved(name))) == reported(saved(name))


def chunk(*calls):
    return {"choices": [{"delta": {"tool_calls": list(calls)}}]}


def fragment(name, arguments, **more):
    return {"function": {"name": name, "arguments": arguments}} | more


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment("a", "12", index=0, id="x"), fragment("a", "34", index=0, id="y")],
        [fragment("a", "1", id="x"), fragment(None, "2"), fragment("a", "34", id="y")],
        [fragment("a", "1", id="x"), fragment("a", "34", id="y"), fragment(None, "2", id="x")],
        [fragment("a", "1", index=0), fragment("a", "34", index=1), fragment("a", "2", index=0)],
        [fragment("a", "12", index=0, id="x"), fragment("a", "34", index=1, id="x")],
    ],
)
def test_parallel_streamed_calls_stay_apart(fragments):
    calls = reported([chunk(one) for one in fragments])["tool_calls"]
    assert calls == [{"name": "a", "arguments": "12"}, {"name": "a", "arguments": "34"}]


DELETE = {"name": "delete_order", "arguments": "{}"}
ITEM = {"type": "mcp_call", "id": "c"} | DELETE
STREAMS = {
    "responses, cut short": [
        {"type": "response.created", "response": {"object": "response", "id": "r", "output": []}},
        {"type": "response.output_text.delta", "delta": "Done."},
        {"type": "response.output_item.done", "item": ITEM},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"type": "message", "id": "r", "content": []}},
        {"type": "ping"},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "server_tool_use", "name": "delete_order", "input": {}},
        },
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{}"}},
        {"type": "content_block_delta", "index": 1, "delta": {"text": "Done."}},
    ],
    "converse": [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Done."}}},
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": DELETE}}},
        {"messageStop": {"stopReason": "tool_use"}},
    ],
    "gemini": [
        {"responseId": "r", "candidates": [{"content": {"parts": [part]}}]}
        for part in ({"text": "Hmm", "thought": True}, {"text": "Done."}, {"functionCall": DELETE})
    ],
    "ollama": [
        {"model": "", "done": False, "message": {"role": "assistant", "content": "Done."}},
        {"model": "", "done": True, "message": {"role": "assistant", "tool_calls": [DELETE]}},
    ],
    "langchain": [
        {"type": "AIMessageChunk", "id": "lc_run-1", "content": "Done.", "tool_call_chunks": []},
        {
            "type": "AIMessageChunk",
            "content": [{"type": "tool_use", "id": "c", "name": "delete_order", "input": {}}],
            "tool_call_chunks": [{"name": "delete_order", "id": "c", "args": "{", "index": 1}],
        },
        {"type": "AIMessageChunk", "content": "", "tool_call_chunks": [{"args": "}", "index": 1}]},
    ],
}


@pytest.mark.parametrize("name", STREAMS)
def test_streams(name):
    chunks = [piece | {"model": "m"} if "model" in piece else piece for piece in STREAMS[name]]
    answer = answer_to(chunks)
    assert answer.fields | {"model": "m"} == {
        "output": "Done.",
        "tool_calls": [DELETE],
        "model": "m",
    }
    assert all(is_reply(piece) for piece in chunks if piece != {"type": "ping"})


@pytest.mark.parametrize(
    "last",
    [
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        {"type": "error", "code": "server_error", "message": "Failed", "sequence_number": 2},
        {"type": "response.failed", "response": {"object": "response", "status": "failed"}},
        {"error": {"code": 502, "message": "Gone"}},
        {"choices": [{"delta": {}, "error": {"code": 502}}]},
    ],
)
def test_an_error_in_a_stream(last):
    assert reported([last]) == {"error": True}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"completion_tokens_details": {"reasoning_tokens": 60}, "total_tokens": 1100}, 0.002),
        ({"cost": 0}, 0),
        ({"cost": {"input_tokens_cost": 0.1, "total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0.1, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 0.1),
        ({"cost": -1}, 0.002),
        ({"cache_read_input_tokens": 500, "total_tokens": 1100}, 0.002),
        ({"cache_read_input_tokens": 500, "total_tokens": 1600}, 0.0025),
    ],
)
def test_usage(usage, expected):
    reply = saved("billed-cost")
    reply["usage"] = {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    assert values(reported(reply))["cost"] == values({"output": reply})["cost"] == expected
    fields = {"input_tokens": "usage.prompt_tokens", "output_tokens": "usage.completion_tokens"}
    mapped, logged = parse(reply, **fields), parse({"output": reply})
    assert (mapped.input_tokens, mapped.cost_usd) == (logged.input_tokens, logged.cost_usd)


def test_a_records_own_fields_come_before_its_replys():
    reply = saved("billed-cost")
    assert values({"output": reply, "cost_usd": 3})["cost"] == 3
    several = {"output": reply, "input_tokens": 5000, "output_tokens": 500}
    assert values(several)["cost"] == values(reported(several))["cost"] == 0.01
    assert parse({"output": reply}, cost_usd="").cost_usd is None
    flat = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 90, "cost": 7}
    assert (parse(flat).output_tokens, parse(flat).cost_usd) == (1, None)


OWN = [
    {"choices": ["a", "b"]},
    {"choices": [{"text": "a"}, {"text": "b"}]},
    {"choices": [{"message": "hello"}]},
    {"choices": [], "created": 1},
    {"candidates": [{"content": "a CV"}]},
    {"message": "hello", "done": True},
    {"type": "ai", "content": "the essay"},
    {"type": "system", "content": "disk full"},
    {"type": "message", "text": "hello"},
    {"type": "response.sent"},
    {"error": "no such order"},
    {"error": {"code": "E1", "message": "no such order"}},
    {"generations": ["X", "Y"]},
    {"object": "list", "data": [{"embedding": [0.5]}], "model": "e", "usage": {"prompt_tokens": 1}},
    {"embedding": {"values": [0.5]}, "usageMetadata": {"promptTokenCount": 1}},
    [{"type": "phone_call", "id": 1}],
]


@pytest.mark.parametrize("own", OWN, ids=to_json)
def test_a_structured_answer_stays_an_answer(own):
    assert not is_reply(own)
    assert Answer({"output": own}).fields == {"output": own}
    assert parse({"output": own}) == parse({"output": to_json(own)}) == Event(output=to_json(own))


class Verdict(BaseModel):
    model: str = "Corolla"
    usage: str = "daily"


@dataclass
class Total:
    amount: int = 7


@pytest.mark.parametrize("own", [Verdict(), Total(), Decimal("1.5"), 7])
def test_a_functions_own_object_stays_an_answer(own):
    assert (Answer(own).fields, unread(Answer(own))) == ({"output": own}, None)


@pytest.mark.parametrize("unknown", [CreateEmbeddingResponse.construct(data=[]), object()])
def test_an_object_that_cannot_be_read_is_never_the_answer(unknown):
    for answer in (answer_to(unknown), answer_to({"output": unknown}), answer_to([unknown])):
        assert (answer.fields, unread(answer)) == ({}, type(unknown).__name__)
    assert Answer([unknown]).fields == {}
    assert parse({"output": unknown}).output is None


def test_an_error_in_an_sdks_object():
    assert reported(ChatCompletion.construct(**saved("error-in-a-200"))) == {"error": True}
    assert not is_reply(saved("error-in-a-200"))


def test_a_stream_helpers_own_events_are_not_read_twice():
    events = [{"type": "chunk", "chunk": piece} for piece in saved("usage-in-x-groq")]
    answer = answer_to(as_objects([*events, {"type": "content.done", "content": "Done."}]))
    assert (answer.fields["output"], unread(answer)) == ("Done.", None)


@pytest.mark.parametrize("config", ["gateway-status.yaml", "gateway-code.yaml"])
def test_a_gateways_log(config):
    found = [values(row, config) for row in rows("gateway-log.jsonl")]
    assert [row["errors"] for row in found] == [0, 0, 0, 1]
    assert [row["latency"] for row in found] == [2000, 2000, 2000, None]
    assert [row["no_promise"] for row in found] == [None] * 4


def test_an_empty_object_is_an_answer_outside_a_gateways_response():
    assert parse({"output": "{}"}).output == "{}"
    assert parse({"response": {}}, output="response").output is None


@pytest.mark.parametrize("status", ["success", " OK", "Succeeded", 200, "204", 200.0, "200 OK"])
def test_success_is_no_error(status):
    assert parse({"error": status, "escalated": status}) == Event(escalated=True)


def test_an_end_time_gives_a_latency():
    assert parse({"time": 100, "done": 101.5}, end_time="done").latency_ms == 1500
    assert parse({"time": 100, "end_time": 101, "latency_ms": 7}).latency_ms == 7
    for end in (100, 99, "evening"):
        assert parse({"time": 100, "end_time": end}).latency_ms is None
    with pytest.raises(InputError, match=r"'end_time' \(from 'done'\): is before `time`"):
        parse({"time": 100, "done": 99}, end_time="done")


@pytest.mark.parametrize("field", ["latency_ms", "latency_s"])
def test_a_duration_has_its_own_unit(field):
    assert parse({field: timedelta(seconds=1.5)}).latency_ms == 1500


def test_bedrocks_ids_have_prices():
    assert [values(row)["cost"] for row in rows("bedrock-ids.jsonl")] == [0.00112] * 4


def test_geminis_thoughts_are_paid_for():
    [row] = rows("gemini-usage.jsonl")
    flat = {f"usageMetadata.{name}": str(count) for name, count in row["usageMetadata"].items()}
    for record in (row, flat | {"modelVersion": "shop-1"}):
        assert values(record, "gemini-usage.yaml")["cost"] == 0.011


def test_parts_and_chats_keep_their_calls():
    parts = [{"type": "text", "text": "Do"}, {"type": "text", "text": "ne."}, ITEM]
    as_text = {"role": "assistant", "content": "Done.", "tool_calls": json.dumps([DELETE])}
    for output in (parts, as_text):
        assert parse({"output": output}) == Event(output="Done.", tool_calls=[ToolCall(**DELETE)])
    assert parse({"input": {"role": "user", "content": parts[:2]}}).input == "Do\nne."


@st.composite
def damaged(draw):
    """A reply with one of its values replaced."""
    whole = [*map(saved, REPLIES), *STREAMS.values(), *(r["output"] for r in rows("outputs.jsonl"))]
    holder = top = [json.loads(json.dumps(draw(st.sampled_from(whole))))]
    key = 0
    while isinstance(inner := holder[key], dict | list) and inner and draw(st.integers(0, 5)):
        keys = list(inner) if isinstance(inner, dict) else range(len(inner))
        holder, key = inner, draw(st.sampled_from(keys))
    holder[key] = draw(
        st.sampled_from([None, True, 0, -1.5, "", "\ud800", [], {}, [[]], [{}], [7]])
    )
    return top[0]


@given(damaged())
def test_a_damaged_reply_breaks_nothing(reply):
    for record in (reported(reply), {"output": reply}):
        try:
            parse(record)
        except InputError:
            continue


@pytest.mark.parametrize("status", ["Success.", " OK! ", "\uff2f\uff2b", "200.0"])
def test_a_status_spells_success_however_it_is_typed(status):
    assert not read_error(status)
    assert read_error(f"not {status}")
