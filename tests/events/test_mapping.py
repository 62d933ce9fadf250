import math
from datetime import UTC, date, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from antimode.errors import InputError
from antimode.events.event import Event, ToolCall
from antimode.events.files.read import read_records
from antimode.events.mapping import MAX_ATTRIBUTES, EventParser
from antimode.events.plans import Fields

NOON = datetime(2025, 3, 14, 12, tzinfo=UTC).timestamp()


def parse(record, fields=None, provided=(), attributes=()):
    return EventParser(fields or {}, provided, attributes).parse(record)


def test_a_flat_row_fills_fields_scores_and_attributes():
    row = {"id": 7, "latency_s": "1.5", "helpful": "0.5", "language": "de", "tags": ["a"]}
    assert parse(row, provided=["helpful"]) == Event(
        id="7", latency_ms=1500, scores={"helpful": 0.5}, attributes={"language": "de"}
    )


@pytest.mark.parametrize("blank", [None, "", math.nan, np.float32("nan")])
def test_blanks_are_absent(blank):
    names = [name for name in Event.__struct_fields__ if name not in ("output", "tool_calls")]
    assert parse(dict.fromkeys([*names, "language"], blank)) == Event()


def test_an_empty_output_is_an_answer():
    assert parse({"output": ""}).output == ""
    assert parse({"output": None}).output is None


@pytest.mark.parametrize("value", [True, "timeout", 429, -100, "500", "TRUE", {"code": 1}])
def test_any_error_text_or_code_is_a_yes(value):
    assert parse({"error": value, "escalated": value}) == Event(error=True, escalated=True)


@pytest.mark.parametrize(
    "value", [False, 0, 0.0, "0", "0.0", "false", "FALSE", "", "no", "null", {}]
)
def test_spellings_of_no(value):
    assert parse({"error": value, "escalated": value}) == Event()


@pytest.mark.parametrize("value", [7, 7.0, "7", "7.0", " 7 ", np.int64(7)])
def test_numeric_identifiers_agree(value):
    assert parse({"id": value, "pair": value, "unit": value}) == Event(id="7", pair="7", unit="7")


def test_identifiers_that_differ_stay_different_and_bounded():
    given_ids = ["007", "7", "3.10", "3.1", "a\0", "a\ud800", "a", "x" * 999, "x" * 1000]
    ids = {parse({"id": value}).id for value in given_ids}
    assert len(ids) == len(given_ids)
    assert max(map(len, ids)) <= 256
    assert parse({"id": "None"}).id is None


@pytest.mark.parametrize(
    "value",
    [
        NOON,
        int(NOON),
        NOON * 1000,
        str(int(NOON) * 1000),
        "2025-03-14T12:00:00Z",
        "2025-03-14 13:00:00+01:00",
        "2025-03-14 12:00:00",
        "2025-03-14 12:00:00 UTC",
        "2025/03/14 12:00",
        "20250314T120000Z",
        "20250314120000",
        20250314120000,
        202503141200.0,
        "14.03.2025 12:00",
        "14/03/2025 12:00",
        "3/14/2025 12:00 PM",
        "Fri, 14 Mar 2025 12:00:00 GMT",
        "Fri Mar 14 2025 14:00:00 GMT+0200",
        datetime(2025, 3, 14, 12),
    ],
)
def test_times(value):
    assert parse({"time": value}).time == NOON


def test_dates():
    first_of_february = datetime(2025, 2, 1, tzinfo=UTC).timestamp()
    for value in ("01.02.2025", "2025/02/01", "1 Feb 2025", date(2025, 2, 1)):
        assert parse({"time": value}).time == first_of_february


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("time", -1, "before 1970"),
        ("time", "1969-12-31T00:00:00Z", "before 1970"),
        ("time", 1.7e18, "after 9999"),
        ("time", math.inf, "after 9999"),
        ("time", "01/02/2025", "day first or month first"),
        ("time", 20250314, "a date or a count of seconds"),
        ("time", "20250314", "a date or a count of seconds"),
        ("time", 20251399120000, "RFC 3339"),
        ("time", "12:30", "incomplete"),
        ("time", "2025-03-14 12:00 IST", "zone"),
        ("time", "secret", "RFC 3339"),
        ("time", True, "RFC 3339"),
        ("latency_ms", -1, "negative"),
        ("latency_s", math.inf, "infinite"),
        ("latency_ms", "1,234", "decimals or thousands"),
        ("latency_ms", "secret", "number"),
        ("cost_usd", 10**400, "too large"),
        ("cost_usd", True, "number"),
        ("input_tokens", 1.5, "whole"),
        ("variant", "secret" * 50, "longer"),
        ("pair", ["secret"], "text or a number"),
        ("attributes", "secret", "object"),
        ("scores", [1], "object"),
        ("tool_calls", "[{'name': 'secret'}]", "not valid JSON"),
    ],
)
def test_a_bad_value_names_its_field_and_is_not_quoted(field, value, cause):
    with pytest.raises(InputError, match=f"field '{field}'.*{cause}") as raised:
        parse({field: value}, provided=["helpful"])
    assert "secret" not in str(raised.value)


def test_an_error_names_the_mapped_source():
    with pytest.raises(InputError, match=r"field 'latency_s' \(from 'timing.total'\)"):
        parse({"timing": {"total": -1}}, {"latency_s": "timing.total"})


def test_paths():
    record = {
        "a.b": "literal",
        "a": {"b": "nested", "c.d": {"e": 3}},
        "choices": [{"text": "first"}, {"text": "last"}],
        "meta": '{"Lang": "de", "grade": 0.5}',
    }
    fields = {
        "variant": "a.b",
        "pair": "a.c.d.e",
        "output": "choices.0.text",
        "reference": "choices[-1].text",
        "unit": "choices.9.text",
        "attributes.language": "meta.lang",
        "scores.helpful": "meta.grade",
    }
    assert parse(record, fields, ["helpful"]) == Event(
        variant="literal",
        pair="3",
        output="first",
        reference="last",
        attributes={"language": "de"},
        scores={"helpful": 0.5},
    )


def test_a_mapped_column_is_shared_only_where_that_is_safe():
    event = parse({"model": "m", "id": 1}, {"variant": "model", "pair": "id"}, attributes=["model"])
    assert event == Event(id="1", pair="1", variant="m", model="m", attributes={"model": "m"})
    assert parse({"id": 1}, {"unit": "id"}) == Event(unit="1")
    assert parse({"time": 2}, {"latency_s": "time"}) == Event(latency_ms=2000)
    assert parse({"output": "gold"}, {"reference": "output"}) == Event(reference="gold")
    assert parse({"model": {"name": "m"}}, {"variant": "model.name"}) == Event(variant="m")
    assert parse({"task": 3}, {"unit": "task"}, attributes=["task"]).attributes == {"task": 3}


def test_a_record_without_the_mapped_column_uses_the_fields_own_name():
    assert parse({"variant": "b"}, {"variant": "model"}).variant == "b"


def test_an_empty_path_turns_a_field_into_an_attribute():
    assert parse({"time": "morning"}, {"time": ""}) == Event(attributes={"time": "morning"})


def test_names_in_another_case():
    expected = Event(latency_ms=5, scores={"helpful": 1}, attributes={"language": "de"})
    for record in (
        {"Latency (ms)": 5, " HELPFUL": "pass", "Language ": "de"},
        {"latencyMs": 5, "scores": {"Helpful": True}, "attributes": {"LANGUAGE": "de"}},
        {"latency_ms": 5, "scores.helpful": 1, "attributes.language": "de"},
    ):
        assert parse(record, provided=["helpful"], attributes=["language"]) == expected
    with pytest.raises(InputError, match="differ from 'output' only in case"):
        parse({"Output": "a", "OUTPUT": "b"})


def test_text_does_not_become_an_attribute_unasked():
    record = {"reply": "hi", "notes": "x" * 200, "question": "why", "prompt": "Tell me why"}
    assert parse(record, {"output": "reply"}).attributes == {}
    assert parse({"prompt": "v2"}).attributes == {"prompt": "v2"}
    assert len(parse(record, attributes=["notes"]).attributes["notes"]) == 128


def test_chats_become_text_and_tool_calls():
    call = {"type": "function", "function": {"name": "delete_user", "arguments": "{}"}}
    system, user = {"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}
    assert parse({"input": [user]}).input == "Hi"
    assert parse({"input": [system, user]}).input == "system: Be brief\nuser: Hi"
    completion = {
        "choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]
    }
    assert parse({"output": completion}) == Event(
        output="", tool_calls=[ToolCall("delete_user", "{}")]
    )
    blocks = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "Done"},
        {"type": "tool_use", "name": "search", "input": {"q": 1}},
    ]
    for output in (blocks, [user, {"role": "assistant", "content": blocks}]):
        assert parse({"output": output}) == Event(
            output="Done", tool_calls=[ToolCall("search", {"q": 1})]
        )
    assert parse({"output": [user]}).output is None


def test_other_structures_become_json_text():
    assert parse({"output": {"role": "admin", "n": 1}}).output == '{"role":"admin","n":1}'
    assert parse({"output": 18.0, "reference": True}) == Event(output="18", reference="true")
    assert parse({"context": ["a", {"page_content": "b"}]}).context == ["a", "b"]


def test_tool_calls_as_names_or_a_count():
    assert parse({"tool_calls": "a, b"}).tool_calls == [ToolCall("a"), ToolCall("b")]
    assert parse({"tool_calls": 8}) == Event(attributes={"tool_calls": 8})


def test_what_is_not_one_event_is_refused():
    with pytest.raises(InputError, match="must be an object"):
        parse([1])
    with pytest.raises(InputError, match="a list under 'events'"):
        parse({"count": 1, "events": [{"id": 1}]})
    wide = {f"a{n}": 1 for n in range(MAX_ATTRIBUTES + 1)}
    for record in (wide, {"attributes": wide}):
        with pytest.raises(InputError, match="more than 256 attributes"):
            parse(record)


def test_an_unknown_field_is_refused_with_a_suggestion():
    fields = TypeAdapter(Fields)
    assert fields.validate_python({"attributes.x": "y"}) == {"attributes.x": "y"}
    with pytest.raises(ValidationError, match="did you mean 'variant'"):
        fields.validate_python({"varient": "model"})


texts = st.text(
    st.characters(exclude_categories=()) | st.sampled_from("\0\ud800[{1,.:"), max_size=9
)
keys = st.sampled_from([*Event.__struct_fields__, "role", "content", "name", "type", "h"]) | texts
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(2**70) | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(keys, anything, max_size=6))
def test_any_record_is_refused_or_can_be_stored(record):
    for key, value in record.items():
        try:
            event = parse({key: value}, provided=["h"], attributes=["name"])
        except InputError:
            continue
        event.tool_calls = [ToolCall(call.name) for call in event.tool_calls or ()]
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(event), type=Event)
        assert stored.attributes == event.attributes


def test_every_public_data_set_loads(datasets):
    fields = {
        "variant": "model",
        "pair": "item_id",
        "time": "timestamp",
        "error": "error_code",
        "tool_calls": "tools_called",
    }
    parser = EventParser(fields, ["correct", "reward"])
    events = {
        f"{file.parent.name}/{file.stem}": [parser.parse(row) for _, row in read_records(str(file))]
        for file in datasets.glob("*/*.jsonl")
    }
    assert sum(event.error for event in events["llmperf/requests"]) == 539
    assert all(event.time for event in events["azure_trace/requests"])
    agent = events["tau_bench/airline_gpt4o"]
    assert sum(event.escalated for event in agent) == 48
    assert all(len(event.tool_calls) == event.attributes["tool_calls"] for event in agent)
