"""Models' responses: OpenAI's through its real SDK, and Anthropic's in their documented shape."""

import json
import random
import threading
import weakref
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletionChunk, ChatCompletionMessage
from pydantic import BaseModel

from antimode_client.answers import Answer
from antimode_client.model_calls import ModelCalls
from tests.client.provider import chat

TOOL = {"name": "refund", "arguments": '{"order":7}'}
EXPECTED = {"output": "Hello", "tool_calls": [TOOL], "model": "m-1"}
EXPECTED |= {"input_tokens": 30, "output_tokens": 5, "cached_tokens": 20}
USAGE = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35}
USAGE |= {"prompt_tokens_details": {"cached_tokens": 20}}
MESSAGE = {"content": "Hello", "tool_calls": [{"id": "c", "type": "function", "function": TOOL}]}
DELTAS = [
    {"role": "assistant", "content": "Hel"},
    {"content": "lo"},
    {"tool_calls": [{"index": 0, "function": {"name": "refund", "arguments": '{"ord'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": 'er":7}'}}]},
    {},
]
RESPONSE = {
    "object": "response",
    "model": "m-1",
    "output": [
        {"type": "reasoning", "summary": []},
        {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]},
        {"type": "function_call", **TOOL},
    ],
    "usage": {
        "input_tokens": 30,
        "output_tokens": 5,
        "input_tokens_details": {"cached_tokens": 20},
    },
}
WHOLE = {
    "/chat/completions": {"model": "m-1", "choices": [{"message": MESSAGE}], "usage": USAGE},
    "/responses": RESPONSE,
}
STREAMED = {
    "/chat/completions": [
        *({"model": "m-1", "choices": [{"index": 0, "delta": delta}]} for delta in DELTAS),
        {"model": "m-1", "choices": [], "usage": USAGE},
    ],
    "/responses": [
        {"type": "response.output_text.delta", "delta": "Hello"},
        {"type": "response.completed", "response": RESPONSE},
    ],
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        streamed = json.loads(self.rfile.read(int(self.headers["content-length"])))["stream"]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        pieces = "".join(f"data: {json.dumps(piece)}\n\n" for piece in STREAMED[self.path])
        self.wfile.write((pieces if streamed else json.dumps(WHOLE[self.path])).encode())


@pytest.fixture(scope="module")
def openai():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield OpenAI(base_url=f"http://127.0.0.1:{server.server_port}", api_key="none")
        server.shutdown()


def fields_of(returned):
    answer = Answer(returned)
    for piece in answer.stream or ():
        answer.add(piece)
    return answer.fields


@pytest.mark.parametrize("stream", [False, True])
def test_openai(openai, stream):
    chat = openai.chat.completions.create(model="m", messages=[], stream=stream)
    assert fields_of(chat) == EXPECTED
    response = openai.responses.create(model="m", input="hi", stream=stream)
    assert fields_of({"output": response, "context": ["c"]}) == EXPECTED | {"context": ["c"]}


def as_objects(value):
    return json.loads(json.dumps(value), object_hook=lambda fields: SimpleNamespace(**fields))


@pytest.mark.parametrize("shape", [as_objects, lambda value: value])
def test_anthropic(shape):
    usage = {"input_tokens": 6, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 4}
    tool = {"type": "tool_use", "name": "refund", "input": {}}
    start = {"type": "message", "model": "m-1", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hmm"}},
        {"type": "content_block_delta", "index": 1, "delta": {"text": "Hello"}},
        {"type": "content_block_start", "index": 2, "content_block": tool},
        {"type": "content_block_delta", "index": 2, "delta": {"partial_json": '{"order"'}},
        {"type": "content_block_delta", "index": 2, "delta": {"partial_json": ":7}"}},
        {"type": "message_delta", "usage": {"output_tokens": 5, "input_tokens": None}},
    ]
    tokens = {name: value for name, value in EXPECTED.items() if name.endswith("_tokens")}
    expected = EXPECTED | {"model_calls": [tokens | {"model": "m-1", "cache_write_tokens": 4}]}
    assert fields_of(iter(shape(events))) == expected

    content = [{"type": "text", "text": "Hello"}, tool | {"input": TOOL["arguments"]}]
    whole = start | {"content": content, "usage": usage | {"output_tokens": 5}}
    assert fields_of(shape(whole)) == expected


def mixed_stream(seed):
    """New chunks, one that is filled again, text and event fields. Each is blanked afterwards."""
    pick, chunk = random.Random(seed), None
    for number in range(30):
        kind = pick.choices(["new", "again", "text", "fields"], [6, 2, 1, 1])[0]
        if kind in ("text", "fields"):
            yield f"{number} " if kind == "text" else {"scores": {"place": number}}
            continue
        if kind == "new" or chunk is None:
            chunk = ChatCompletionChunk(**chat(1, "m", streamed=True)[0])
        chunk.choices[0].delta.content = f"{number} "
        yield chunk
        chunk.choices[0].delta.content = None


@pytest.mark.parametrize("seed", range(20))
def test_each_piece_counts_as_it_was_when_it_passed(seed):
    numbers = [n for n, piece in enumerate(mixed_stream(seed)) if not isinstance(piece, dict)]
    assert fields_of(mixed_stream(seed))["output"] == "".join(f"{number} " for number in numbers)


def chunk_of(pick):
    """Mostly text, and now and then something beside it."""
    delta = {"content": pick.choice(["a", "b ", "c", "", None]), "refusal": None}
    calls = [{"index": pick.randrange(2), "function": {"name": "refund", "arguments": "{}"}}]
    delta |= pick.choices([{}, {"tool_calls": calls}, {"refusal": "No"}], [8, 1, 1])[0]
    ending = pick.choices([None, "stop", "error"], [18, 1, 1])[0]
    choice = {"index": pick.choices([0, 1], [9, 1])[0], "delta": delta, "finish_reason": ending}
    return {"object": "chat.completion.chunk", "choices": [choice][: pick.choice([0, 1, 1, 1, 1])]}


@pytest.mark.parametrize("seed", range(30))
def test_the_quick_way_to_an_objects_text_agrees_with_the_reader_of_dicts(seed):
    pick = random.Random(seed)
    chunks = [chunk_of(pick) for _ in range(20)]
    objects = [ChatCompletionChunk.construct(**chunk) for chunk in chunks]
    assert fields_of(iter(objects)) == fields_of(iter(chunks))


def test_a_stream_keeps_none_of_its_objects_for_the_collector():
    answer, kept = Answer(None), []
    for chunk in chat(1, "m", streamed=True):
        answer.add(piece := ChatCompletionChunk(**chunk))
        kept.append(weakref.ref(piece))
    del piece
    assert not any(piece() for piece in kept)


def test_an_applications_own_values_are_not_taken_for_a_models():
    assert fields_of({"output": "b", "choices": ["a", "b"]})["output"] == "b"
    assert fields_of({"output": "b", "choices": []})["output"] == "b"
    assert fields_of({"output": {"type": "ping_host"}}) == {"output": {"type": "ping_host"}}
    assert fields_of("") == {"output": ""}


class Trip(BaseModel):
    city: str = "unknown"
    stops: list[int] = []


WHOLE_TRIP = {"city": "Paris 🗼", "stops": [12, 3]}
GROWING = [{}, {"city": "Par"}, {"city": "Paris 🗼", "stops": [1]}, WHOLE_TRIP]


@pytest.mark.parametrize(
    "pieces",
    [
        GROWING,
        [WHOLE_TRIP],
        [{"city": "Paris \ud83d"}, WHOLE_TRIP],
        [Trip(**fields) for fields in GROWING],
        [{"output": fields} for fields in GROWING],
    ],
)
def test_a_structured_answer_that_grows_is_its_last_piece(pieces):
    answer = Answer(None)
    for piece in ({"context": ["c"]}, *pieces, {"scores": {"good": 1}}):
        answer.add(piece)
    assert answer.fields == {"context": ["c"], "output": WHOLE_TRIP, "scores": {"good": 1}}
    assert not [*answer.troubles(ModelCalls())]


def test_a_value_that_a_parser_drops_for_one_piece_does_not_lose_the_answer():
    pieces = [{"to": "Rome", "eur": 120}, {"to": "Rome"}, {"to": "Rome", "eur": 120.5}]
    assert fields_of(iter(pieces)) == {"output": pieces[-1]}


def test_a_structured_answer_sets_no_field_and_counts_as_it_passed():
    pieces = [{}, {"error": "No"}, {"error": "None", "output": "4"}]
    pieces.append({"error": "None", "output": "42", "variant": "x"})
    assert fields_of(iter(pieces)) == {"output": pieces[-1]}

    def changed_later():
        yield {"context": ["c"]}
        for fields in GROWING:
            yield (trip := Trip(**fields))
            trip.city = "Rome"

    assert fields_of(changed_later())["output"] == WHOLE_TRIP


@pytest.mark.parametrize(
    "pieces",
    [
        [{"token": "I promise"}, {"token": "."}],
        [{"token": "I promise"}, {"done": True}],
        [Trip(city="Paris"), Trip(city="Rome")],
        [{"messages": [ChatCompletionMessage(role="assistant", content="Hi")]}],
        [{"context": ["c"]}],
        [{"error": True, "detail": "No model"}],
    ],
)
def test_a_last_piece_that_is_not_the_whole_answer_is_not_scored(pieces):
    assert "output" not in fields_of(iter(pieces))


def test_a_dict_beside_streamed_text_holds_event_fields():
    assert fields_of(iter([{"topic": "a"}, "Hi"])) == {"topic": "a", "output": "Hi"}
