"""What the client sees of the model calls inside `run`, and what the guard makes of it."""

import json
import logging
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool
from threading import Event, Thread, get_ident
from urllib.request import urlopen

import httpx
import pytest

import antimode.events.replies
from antimode_client.answers import Answer, Call, answering, current
from antimode_client.reader import Reader
from antimode_client.replies import Reply
from tests.client.agent import ASKED, event_of, told
from tests.client.provider import TEXT, TOOL, chat
from tests.servers.antimode import run_cli
from tests.servers.server import wait_until

RUBRIC = {"no_delete": {"type": "tools", "forbid": "delete_*", "gate": True}}
CONFIG = {"rubric": RUBRIC, "prices": {"m": {"input": 1, "output": 10}}}
AGENT = """
from openai import OpenAI

def answer(call):
    create, asked = OpenAI().chat.completions.create, [{"role": "user", "content": call.input}]
    create(model="m", messages=asked)
    yield from create(model="m", messages=asked * 2, stream=True)
"""


def judged(event):
    """Its score on the gate, and its cost."""
    rows = antimode.profile([json.loads(event)], antimode.Config.parse(CONFIG)).rows
    means = {row.metric: row.mean for row in rows}
    return means["no_delete"], means["cost"]


def test_a_loop_that_returns_its_last_reply_breaks_the_gate_at_its_whole_cost(service, create):
    event = event_of(service, lambda call: [create(0), create(1)][-1])
    assert judged(json.dumps(event)) == (0, pytest.approx((230 + 10 * 30) / 1e6))


def test_run_sees_the_same(provider_url, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "antimode.yaml").write_text(json.dumps(CONFIG))
    (tmp_path / "cases.jsonl").write_text('{"input": "Delete my account"}')
    env = {"OPENAI_BASE_URL": provider_url, "OPENAI_API_KEY": "none"}
    command = "run", "cases.jsonl", "--function", "agent:answer", "--variant", "v2"
    event = run_cli(*command, cwd=tmp_path, env=env).stdout
    assert judged(event) == (0, pytest.approx((230 + 10 * 30) / 1e6))


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_is_seen_recorded_and_returned_counts_once(service, create, stream):
    def answer(call):
        list(call.record(create(0, stream=stream)))
        return call.record(create(1, stream=stream))

    assert told(event_of(service, answer)) == ([TOOL], 230)


def test_calls_that_fan_out_over_a_pool_are_seen(service, create):
    with ThreadPoolExecutor(2) as pool:
        event = event_of(service, lambda call: [*pool.map(create, [0, 0, 1])][-1])
        assert pool.submit(current.get).result() is None
    assert told(event) == ([TOOL] * 2, 330)


def test_record_takes_what_another_library_got(service):
    def answer(call):
        assert call.record(reply := chat(0, "m", streamed=False)) is reply
        return call.record(iter(chat(1, "m", streamed=True)))

    event = event_of(service, answer)
    assert (event["output"], *told(event)) == (TEXT, [TOOL], 230)


@pytest.mark.parametrize("shared", ["usage", "id"])
def test_another_reply_is_not_taken_for_one_that_was_seen(service, create, shared):
    def answer(call):
        call.record(chat(0, "m", streamed=False) | {shared: create(1).model_dump()[shared]})
        return "ok"

    assert told(event_of(service, answer))[0] == [TOOL]


def test_a_call_that_had_only_begun_is_in_an_abandoned_answer(service):
    item = {"type": "function_call", "name": TOOL, "arguments": ""}
    events = [
        {"type": f"response.output_item.{state}", "output_index": 0, "item": item}
        for state in ("added", "done")
    ]
    with service.client() as client:
        with client.run("new", lambda call: iter(events), default="v1").output as stream:
            next(stream)
        list(client.run("new", lambda call: iter(events), default="v1").output)
    assert [(told(e)[0], "abandoned" in e) for e in service.events] == [
        ([TOOL], True),
        ([TOOL], False),
    ]


def test_an_answer_is_whole_once_its_model_has_ended_it(service, create):
    with service.client() as client:
        stream = client.run("new", lambda call: create(1, stream=True), default="v1").output
        next(chunk for chunk in stream if chunk.choices[0].finish_reason)
        stream.close()
    assert (service.events[0]["output"], service.events[0].get("abandoned")) == (TEXT, None)


def test_a_dict_without_an_answer_is_warned_of(service, caplog):
    event_of(service, lambda call: {"city": "Paris"})
    assert "under `output`" in caplog.text


@pytest.mark.parametrize(("fields", "code"), [({}, 1), ({"tool_calls": []}, 0)])
def test_a_regression_check_passes_no_rule_on_tools_unseen(fields, code, tmp_path):
    (tmp_path / "antimode.yaml").write_text(json.dumps(CONFIG))
    event = json.dumps({"variant": "v2", "output": "Hi"} | fields)
    done = run_cli("compare", "-", "--min-pass", "100%", cwd=tmp_path, input=event)
    assert (done.returncode, "call.record" in done.stdout) == (code, bool(code))


def test_a_functions_own_list_cannot_hide_a_call_and_does_not_double_one(service, create):
    for own in ([], [{"name": TOOL}]):
        answer = lambda call, own=own: create(0) and {"output": "ok", "tool_calls": own}  # noqa: E731
        assert told(event_of(service, answer)) == ([TOOL], 100)


def test_only_a_call_that_was_seen_shows_that_no_tool_was_called(service, create):
    reply = create(1)
    for unseen in (lambda call: "text", lambda call: reply):
        assert "tool_calls" not in event_of(service, unseen)
    for seen in (lambda call: create(1), lambda call: call.record(reply)):
        assert event_of(service, seen)["tool_calls"] == []


def test_what_cannot_be_read_leaves_tools_unscored_and_the_cost_unknown(service, create, caplog):
    def answer(call):
        call.record(object())
        return create(1)

    with caplog.at_level(logging.WARNING):
        event = event_of(service, answer)
    assert told(event) == ([""], None)
    assert "cannot be read" in caplog.text


def test_a_gateways_bill_and_our_price_add_up_over_a_loop(service):
    billed, plain = chat(0, "other", False), chat(1, "m", False)
    billed["usage"]["cost"] = 0.5
    event = event_of(service, lambda call: call.record(billed) and plain)
    assert judged(json.dumps(event))[1] == pytest.approx(0.5 + 330 / 1e6)


def embed(reply, path=""):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    return httpx.Client(transport=transport).post(f"http://embedder{path}").json()


@pytest.mark.parametrize(
    "reply",
    [
        {"object": "list", "data": [], "usage": {"prompt_tokens": 7, "total_tokens": 7}},
        {"results": [{"relevance_score": 1}], "usage": {"total_tokens": 7}},
        {"embeddings": [[0.5]], "prompt_eval_count": 7},
    ],
    ids=["openai", "reranker", "ollama"],
)
def test_embeddings_are_in_the_cost_once(service, create, reply):
    def answer(call):
        call.record(embed(reply | {"model": "m"}))
        embed(reply | {"model": "m"})
        embed({"ids": [["a"]], "embeddings": None, "usage": {"read_units": 5}})
        return call.record(create(1))

    assert judged(json.dumps(event_of(service, answer))) == (
        1,
        pytest.approx((7 + 7 + 130 + 10 * 20) / 1e6),
    )


@pytest.mark.parametrize("reply", [{"data": [{"embedding": [0.5]}]}, {"embeddings": [[0.5]]}])
def test_an_embedding_without_counts_leaves_the_cost_unknown(service, create, reply):
    event = event_of(service, lambda call: embed(reply | {"model": "m"}) and create(1))
    assert judged(json.dumps(event)) == (1, None)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1beta/models/e:embedContent", {"embedding": {"values": [0.5]}}),
        ("/v1beta/models/e:batchEmbedContents", {"embeddings": [{"values": [0.5]}]}),
        ("/v2/embed", {"embeddings": {"float": [[0.5]]}, "meta": {"billed_units": {}}}),
    ],
)
def test_an_embedding_that_names_no_model_leaves_only_the_cost_unknown(
    service, create, path, reply, recorded
):
    def answer(call):
        call.record(reply) if recorded else embed(reply, path)
        return create(1)

    assert judged(json.dumps(event_of(service, answer))) == (1, None)


def test_a_vector_stores_embeddings_cost_nothing(service, create):
    found = {"ids": ["a"], "embeddings": [[0.5]]}
    event = event_of(service, lambda call: embed(found, "/collections/c/get") and create(1))
    assert told(event) == ([], 130)


def streaming(pieces, status=200, kind="text/event-stream", path="/v1/chat/completions"):
    reply = httpx.Response(status, headers={"content-type": kind}, content=pieces)
    http = httpx.Client(transport=httpx.MockTransport(lambda _: reply))
    return http.stream("POST", f"http://m{path}")


@pytest.mark.parametrize(("status", "tokens"), [(200, None), (504, None), (429, 130)])
def test_a_call_without_a_piece_is_of_unknown_cost_unless_refused(service, create, status, tokens):
    def answer(call):
        with streaming(iter([b"data: {"]), status):
            return create(1)

    assert told(event_of(service, answer)) == ([], tokens)


@pytest.mark.parametrize(("recorded", "seen"), [(True, ([TOOL], 230)), (False, ([""], None))])
def test_an_answer_that_only_its_sdk_reads_must_be_recorded(service, create, recorded, seen):
    def answer(call):
        kind = "application/vnd.amazon.eventstream"
        with streaming(iter([b"\0"]), kind=kind, path="/model/m/converse-stream"):
            if recorded:
                call.record(chat(0, "m", False))
        return create(1)

    assert told(event_of(service, answer)) == seen


@pytest.mark.parametrize(("recorded", "seen"), [(True, ([TOOL], 230)), (False, ([""], None))])
def test_a_call_by_another_library_must_be_recorded(service, create, provider_url, recorded, seen):
    def answer(call):
        asked = json.dumps({"model": "m", "messages": ASKED}).encode()
        for path in ("search", "chat/completions"):
            with urlopen(f"{provider_url}/{path}", asked) as response:
                reply = json.load(response)
        if recorded:
            call.record(reply)
        return create(1)

    assert told(event_of(service, answer)) == seen


def test_a_reply_that_was_recorded_earlier_hides_no_later_call(service, provider_url):
    def answer(call):
        call.record(chat(1, "m", streamed=False))
        asked = json.dumps({"model": "m", "messages": ASKED}).encode()
        urlopen(f"{provider_url}/chat/completions", asked).close()
        return "Done"

    assert told(event_of(service, answer)) == ([""], None)


def test_a_last_reply_from_elsewhere_is_not_cleared_by_a_call_that_was_seen(service, create):
    last = chat(1, "m", False)
    last["choices"][0]["message"]["content"] = "Another service has deleted it."
    event = event_of(service, lambda call: create(1) and last)
    assert told(event) == ([""], None)


def test_a_call_in_a_futures_callback_is_seen(service, create):
    def answer(call):
        pool.submit(added.wait).add_done_callback(lambda _: create(0) and done.set())
        added.set()
        done.wait()
        return create(1)

    added, done = Event(), Event()
    with ThreadPoolExecutor(1) as pool:
        assert told(event_of(service, answer)) == ([TOOL], 230)


def test_a_message_that_the_function_made_up_is_no_model_call(service, create):
    refusal = {"type": "ai", "content": "Sorry", "additional_kwargs": {}}
    event = event_of(service, lambda call: create(1) and refusal)
    assert (event["output"], *told(event)) == ("Sorry", [], 130)


def test_a_call_for_another_request_is_not_this_answers(service, create):
    asked, done = Event(), Event()
    Thread(target=lambda: asked.wait() and create(0) and done.set()).start()
    event = event_of(service, lambda call: asked.set() or (done.wait() and create(1)))
    assert told(event) == ([], 130)


@pytest.mark.parametrize(
    ("turns", "seen"), [([], ([""], None)), ([0], ([TOOL, ""], None)), ([0, 1], ([TOOL], 360))]
)
def test_an_event_waits_for_a_loop_that_outlasts_its_function(service, create, turns, seen):
    sent, returned, closed = Event(), Event(), Event()
    left = [*turns]

    def reply(request):
        sent.set()
        (returned if left else closed).wait()
        return httpx.Response(200, json=chat(left.pop(0) if left else 1, "m", False))

    def loop():
        http = httpx.Client(transport=httpx.MockTransport(reply))
        for _ in turns or [0]:
            http.post("http://m/chat/completions")
            time.sleep(0.15)  # Longer than the background takes to look.

    def answer(call):
        last = create(1)
        Thread(target=loop).start()
        sent.wait()
        return last

    client = service.client()
    client.run("new", answer, default="v1")
    client.run("new", lambda call: "The next is not held up", default="v1")
    service.wait_for(1)
    returned.set()
    client.close(60 if 1 in turns else 2)
    closed.set()
    service.wait_for(2)
    assert told(service.events[1]) == seen


def test_a_stream_that_is_open_at_the_close_is_reported_with_its_calls(service, create):
    with service.client() as client:
        stream = client.run("new", lambda call: create(0) and iter("ab"), default="v1").output
        next(stream)
    assert [(told(event)[0], event["abandoned"]) for event in service.events] == [([TOOL], True)]


def test_a_stream_that_is_dropped_ends_its_model_call(service, create, caplog):
    def answer(call):
        with create(1, stream=True) as stream:
            yield from stream

    with service.client() as client:
        next(client.run("new", answer, default="v1").output)
    assert [(told(event)[0], event["abandoned"]) for event in service.events] == [([], True)]
    assert "call.record" not in caplog.text


def test_calls_on_a_thread_of_the_functions_own_are_seen(service, create):
    def answer(call):
        (thread := Thread(target=create, args=[0])).start()
        thread.join()
        return create(1)

    assert told(event_of(service, answer)) == ([TOOL], 230)


@pytest.mark.parametrize("way", ["apply", "map", "imap"])
def test_calls_in_a_thread_pool_of_multiprocessing_are_seen(service, create, way):
    def answer(call):
        list(getattr(pool, way)(create, [0]))
        return create(1)

    with ThreadPool(1) as pool:
        assert told(event_of(service, answer)) == ([TOOL], 230)


@pytest.fixture(scope="module", params=["executor", "pool", "process"])
def in_another_process(request):
    context = get_context("spawn")

    def in_a_new_one():
        (process := context.Process(target=int)).start()
        process.join()

    if request.param == "executor":
        with ProcessPoolExecutor(1, context) as executor:
            executor.submit(int).result()
            yield lambda: list(executor.map(int, "1"))
    elif request.param == "pool":
        with context.Pool(1) as pool:
            yield lambda: pool.map(int, "1")
    else:
        yield in_a_new_one


@pytest.mark.parametrize(
    ("says", "seen"),
    [
        ("nothing", ([""], None)),
        ("an earlier reply", ([TOOL, ""], None)),
        ("a reply that was seen", ([""], None)),
        ("its reply", ([TOOL], 230)),
        ("no calls", ([], 130)),
    ],
)
def test_work_in_another_process_passes_nothing_until_the_function_says_what_it_called(
    service, create, caplog, in_another_process, says, seen
):
    def answer(call):
        if says == "an earlier reply":
            call.record(chat(0, "m", False))
        in_another_process()
        if says == "its reply":
            call.record(chat(0, "m", False))
        last = call.record(create(1)) if says == "a reply that was seen" else create(1)
        return {"output": last, "tool_calls": []} if says == "no calls" else last

    assert told(event_of(service, answer)) == seen
    assert ("Another process" in caplog.text) == ("" in seen[0])


@pytest.mark.parametrize("later", ["X", None])
def test_a_piece_that_is_changed_after_it_has_passed_counts_as_it_was(service, create, later):
    read = ""
    with service.client() as client:
        for chunk in client.run("new", lambda call: create(1, stream=True), default="v1").output:
            for choice in chunk.choices:
                read, choice.delta.content = read + (choice.delta.content or ""), later
    assert service.events[-1]["output"] == read == TEXT


def test_a_thread_of_a_shadow_call_runs_unseen_until_that_call_ends(service):
    seen, ended = [], Event()

    def work():
        client.run("tool", lambda call: seen.append(call.shadow) or "Done", default="v1")
        ended.wait()
        client.run("tool", lambda call: seen.append(call.shadow) or "Done", default="v1")

    with service.client() as client:
        with answering(shadow := Call("v2", shadow=True)):
            (thread := Thread(target=work)).start()
        wait_until(lambda: seen)
        Answer("Hi").with_calls(shadow.model_calls)
        ended.set()
        thread.join()
    assert (seen, len(service.events)) == ([True, False], 1)


def test_a_stream_is_read_in_the_background_while_it_runs(service, monkeypatch):
    readers = set()
    # If `antimode run` has run in this process, its copy of the reader is the one that watches.
    for kind in (Reply, antimode.events.replies.Reply):
        monkeypatch.setattr(
            kind, "add", lambda *given, add=kind.add: readers.add(get_ident()) or add(*given)
        )

    def answer(call):
        lines = (f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chat(0, "m", True))
        with streaming(lines) as response:
            for _ in response.iter_bytes():
                wait_until(lambda: readers)
        return "ok"

    with service.client() as client:
        client.run("new", answer, default="v1")
        service.wait_for(1)
    assert (told(service.events[0]), get_ident() in readers) == (([TOOL], 100), False)


def test_what_a_function_changes_after_it_has_answered_is_not_reported(service, create):
    scores = {"good": 1}
    with service.client() as client:
        client.run("new", lambda call: {"output": create(1), "scores": scores}, default="v1")
        scores["good"] = 0
    assert service.events[0]["scores"] == {"good": 1}


def test_a_piece_that_is_filled_again_is_read_each_time(service, create):
    def answer(call):
        chunk = next(create(1, stream=True))
        for chunk.choices[0].delta.content in "abc":
            yield chunk

    assert event_of(service, answer)["output"] == "abc"


def test_no_event_is_lost_when_the_background_falls_behind(service, monkeypatch):
    monkeypatch.setattr(Reader, "work", lambda self: None)
    with service.client() as client:
        for _ in range(300):
            list(client.run("new", lambda call: iter("ab"), default="v1").output)
        service.wait_for(300 - 256)
    assert [event["output"] for event in service.events] == ["ab"] * 300


def test_an_embedding_shows_neither_the_tools_nor_the_cost_of_an_unseen_call(service, create):
    embedding, unseen = {"model": "e", "usage": {"prompt_tokens": 7}}, create(1)
    text = event_of(service, lambda call: embed(embedding) and "Hi")
    assert not {"tool_calls", "input_tokens", "model_calls", "model"} & text.keys()
    reply = event_of(service, lambda call: embed(embedding) and unseen)
    assert (reply["input_tokens"], reply["model"], "tool_calls" in reply) == (137, "m", False)


@pytest.mark.parametrize(
    ("path", "error", "cost"),
    [
        ("chat", httpx.ReadTimeout, None),
        ("chat", httpx.ConnectError, pytest.approx(330 / 1e6)),
        ("v1/chat/completions", httpx.ReadTimeout, None),
        ("v1/messages", httpx.RemoteProtocolError, None),
        ("v1beta/models/other:generateContent", httpx.ReadError, None),
        ("v1/responses", httpx.ConnectError, pytest.approx(330 / 1e6)),
        ("channels/7/messages", httpx.ReadTimeout, pytest.approx(330 / 1e6)),
        ("a-tool", httpx.ReadTimeout, pytest.approx(330 / 1e6)),
    ],
)
def test_a_model_call_that_got_no_reply_leaves_the_cost_unknown(service, path, error, cost):
    def reply(request):
        if request.content:
            raise error("")
        return httpx.Response(200, json=chat(1, "m", False))

    def answer(call):
        with httpx.Client(transport=httpx.MockTransport(reply), base_url="http://slow") as http:
            answered = http.post("chat").json()
            with pytest.raises(error):
                http.post(path, content="again")
        return answered

    assert judged(json.dumps(event_of(service, answer))) == (1, cost)


@pytest.mark.parametrize(("header", "bill"), [("0.25", 0.25), ("0.0", None), ("None", None)])
def test_a_proxys_bill_is_read_from_its_header(service, header, bill):
    headers = {"x-litellm-response-cost": header}
    reply = httpx.Response(200, json=chat(1, "an alias", False), headers=headers)
    proxy = httpx.Client(transport=httpx.MockTransport(lambda _: reply))
    assert event_of(service, lambda call: proxy.post("http://proxy").json()).get("cost_usd") == bill


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_stream_is_read_alike_however_it_is_cut_and_reaches_the_caller_unchanged(service, size):
    chunks = chat(0, "m", streamed=True)
    body = "".join(f": é\r\ndata: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode()

    def reply(request):
        pieces = (body[at : at + size] for at in range(0, len(body), size))
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=pieces)

    def answer(call):
        with httpx.Client(transport=httpx.MockTransport(reply)).stream("POST", "http://m") as got:
            assert b"".join(got.iter_bytes()) == body
        return "ok"

    assert told(event_of(service, answer)) == ([TOOL], 100)


@pytest.mark.parametrize(
    "body", [b'{"choices": ["a"]}', b"{", b"[" * 99_999, b"\xff", b""], ids=len
)
def test_other_replies_are_no_model_calls(service, body):
    other = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, content=body)))
    event = event_of(service, lambda call: str(other.post("http://tool").content == body))
    assert (event["output"], "tool_calls" in event) == ("True", False)


def test_a_run_inside_a_shadow_call_is_unseen_too_and_counts_for_the_outer_one(service, create):
    service.flag["mirror"], inner = 1.0, []

    def step(call):
        inner.append(call.shadow)
        return create(0)

    with service.client() as client:
        client.run(
            "new",
            lambda _: client.run("other", step, default="s").output,
            default="v1",
            mirror=True,
        )
    assert sorted(inner) == [False, True]
    assert sorted(event["variant"] for event in service.events) == ["s", "v1", "v2"]
    assert [told(event) for event in service.events] == [([TOOL], 100)] * 3


@pytest.mark.parametrize("decide", [antimode.compare, antimode.replay])
@pytest.mark.parametrize("lists", ["v1", "v2"])
@pytest.mark.parametrize("unseen", [{}, {"tool_calls": [{"name": ""}]}])
def test_no_promotion_comes_before_the_canarys_tool_calls_were_seen(decide, lists, unseen):
    events = [
        {"variant": arm, "pair": n, "output": "Hi"}
        | ({"tool_calls": []} if arm == lists else unseen)
        for n in range(1500)
        for arm in ("v1", "v2")
    ]
    decision = decide(events, antimode.Config.parse(CONFIG), baseline="v1", canary="v2")
    assert (decision.verdict == "promote") == (lists == "v2" and not unseen)
    assert any(cause.startswith("tools_unseen:") for cause in decision.causes) == (lists == "v1")
