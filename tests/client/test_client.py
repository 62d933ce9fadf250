import asyncio
import contextvars
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from antimode_client import AsyncClient
from tests.servers.server import wait_until


def echo(call):
    return f"{call.variant}: {call.input}"


def ask(client, function=echo, input="hi", **options):
    return client.run("new", function, input=input, default="v0", **{"mirror": True} | options)


def test_run_reports_the_answer_with_the_requests_fields(service):
    def answer(call):
        call.input.append("the answer")
        return {"output": "ok", "attributes": {"b": 2}, "variant": "other", "cost_usd": 0.1}

    with service.client() as client:
        result = ask(client, answer, ["hi"], unit=7, attributes={"a": 1})
        unknown = client.run("absent", echo, default="v0")
    event = service.events[0]
    assert time.time() - 60 < event.pop("time") <= time.time()
    assert 0 < event.pop("latency_ms") < 60_000
    assert (result.output, result.variant, unknown.variant) == ("ok", "v1", "v0")
    assert event == {
        "id": result.id,
        "variant": "v1",
        "unit": "7",
        "input": ["hi"],
        "output": "ok",
        "attributes": {"a": 1, "b": 2},
        "cost_usd": 0.1,
        "rollout": {"name": "new", "attempt": "r1", "fallback": False},
    }


def test_an_exception_is_reported_without_its_text_and_raised_again(service):
    with service.client() as client, pytest.raises(KeyError, match="private"):
        ask(client, lambda call: {}["private"])
    assert service.events[0]["error"] == "KeyError"
    assert "private" not in str(service.events)


def test_a_request_that_cannot_be_sent_does_not_take_its_outcome_with_it(service):
    circular = []
    circular.append(circular)
    with service.client() as client:
        for awkward in (circular, "x" * 2**21):
            ask(client, lambda call: "ok", awkward)
    assert [(e.get("input"), e["output"]) for e in service.events] == [(None, "ok")] * 2


def test_a_long_outage_serves_the_baseline_and_resends_under_the_same_ids(service):
    service.flag["weight"] = 1.0
    with service.client(stale_after=1.5) as client:
        assert ask(client).variant == "v2"
        assert client.flush()
        service.status = 503
        wait_until(lambda: client._flags._age > 1.5)
        result = ask(client)
        assert result.variant == "v1"
        client.feedback(result.id, thumbs=0, comment="no")
        assert not client.flush(0.3)
        wait_until(lambda: any(record.get("variant") == "v1" for record in service.attempts))
        service.status = 200
    assert [(e["id"], e["rollout"]["fallback"]) for e in service.variant("v1")] == [
        (result.id, True)
    ]
    assert service.scores == [{"id": result.id, "comment": "no", "scores": {"thumbs": 0}}]
    assert (client.stats.sent, client.stats.dropped) == (3, 0)


def test_a_hung_service_holds_up_no_request_and_the_buffer_is_bounded(service):
    with service.client(buffer_mb=0.01) as client:
        service.answering.clear()
        ids = [ask(client).id for _ in range(1000)]
        stats = client.stats
        assert stats.buffered + stats.dropped == 1000
        assert stats.buffered < 150
        service.answering.set()
    assert len(service.events) == stats.buffered
    assert service.events[-1]["id"] == ids[-1]


def test_a_batch_that_is_refused_for_good_does_not_block_the_next(service):
    with service.client() as client:
        service.status = 413
        client.report(variant="v1")
        assert client.flush()
        service.status = 200
        kept = client.report({"variant": "v1"})
    assert [event["id"] for event in service.events] == [kept]
    assert (client.stats.sent, client.stats.rejected) == (1, 1)


def test_a_shadow_step_pairs_every_request_and_mirrors_whole_units(service):
    service.flag["mirror"] = 0.5
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    def answer(call):
        call.input.append(call.variant)
        return f"{tenant.get('nobody')} {call.shadow} {call.input}"

    with service.client(max_shadows=1000) as client:
        outputs = {ask(client, answer, [], unit=n % 50).output for n in range(100)}
    assert outputs == {"acme False ['v1']"}
    seen = {event["pair"]: event for event in service.variant("v1")}
    assert len(seen) == 100
    shadows = service.variant("v2")
    assert 30 < len(shadows) == 2 * len({event["unit"] for event in shadows}) < 70
    for shadow in shadows:
        other = seen[shadow["pair"]]
        assert (shadow["time"], shadow["unit"]) == (other["time"], other["unit"])
        assert (shadow["shadow"], shadow["output"]) == (True, "nobody True ['v2']")
        assert shadow["id"] != other["id"]


def test_without_room_no_request_gets_a_pair_and_an_overdue_shadow_is_one_error(service):
    service.flag["mirror"] = 0.5
    stuck = threading.Event()
    with service.client(max_shadows=2, shadow_timeout=0.1) as client:
        for unit in range(100):
            ask(client, lambda call: call.shadow and stuck.wait() and "late", unit=unit)
        service.wait_for(102)
        stuck.set()
    assert [event["error"] for event in service.variant("v2")] == ["TimeoutError"] * 2
    pairs = [event.get("pair") for event in service.variant("v1")]
    full = max(pairs.index(event["pair"]) for event in service.variant("v2")) + 1
    assert all(pairs[:full])
    assert not any(pairs[full:])
    assert 30 < client.stats.shadows_skipped < 70


@pytest.mark.parametrize("users_answer", ["left", "failed"])
def test_a_shadow_need_not_keep_up_with_an_answer_that_ended_early(service, users_answer):
    def pieces(call):
        yield "a"
        if not call.shadow:
            raise OSError
        stuck.wait()

    service.flag["mirror"], stuck = 1.0, threading.Event()
    with service.client(shadow_timeout=0.1) as client:
        with suppress(OSError), ask(client, pieces).output as stream:
            next(stream) if users_answer == "left" else list(stream)
        service.wait_for(2)
        stuck.set()
    assert [(e.get("error"), e.get("abandoned")) for e in service.variant("v2")] == [(None, True)]


def test_a_shadow_has_as_long_as_the_users_answer_and_its_failure_stays_hidden(service):
    service.flag["mirror"] = 1.0

    def slow(call):
        time.sleep(0.8)
        if call.shadow:
            raise SystemExit
        return "ok"

    with service.client(shadow_timeout=0.6) as client:
        assert ask(client, slow).output == "ok"
    assert service.variant("v2")[0]["error"] == "SystemExit"


def test_streams_are_reported_when_they_end_break_or_are_left(service):
    def pieces(call):
        yield "a"
        if call.input == "break":
            raise OSError
        yield "b"

    with service.client() as client:
        assert list(ask(client, pieces).output) == ["a", "b"]
        with pytest.raises(OSError):
            list(ask(client, pieces, "break").output)
        next(ask(client, pieces).output)
    told = [(e["output"], e.get("error"), e.get("abandoned")) for e in service.events]
    assert told == [("ab", None, None), ("a", "OSError", None), ("a", None, True)]


def test_half_an_answer_is_not_paired_with_a_shadows_whole_one(service):
    service.flag["mirror"] = 1.0
    with service.client() as client:
        next(ask(client, lambda call: iter("ab")).output)
    told = [(e["output"], e.get("abandoned")) for v in ("v1", "v2") for e in service.variant(v)]
    assert told == [("a", True), ("ab", None)]


def test_a_cancelled_call_is_abandoned_and_no_error(service):
    async def main():
        async with service.client(AsyncClient) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(ask(client, lambda call: asyncio.sleep(600)), 0.05)

    asyncio.run(main())
    assert [(event.get("error"), event["abandoned"]) for event in service.events] == [(None, True)]


def test_a_function_is_called_twice_only_if_its_caller_allows_it(service, caplog):
    service.flag["mirror"], calls = 1.0, []
    with service.client() as client:
        client.run("new", calls.append, default="v0")
    assert [call.variant for call in calls] == ["v1"]
    assert "pair" not in service.events[0]
    assert "mirror=True" in caplog.text


def test_a_stream_can_be_read_on_after_an_error(service):
    source = map(str.upper, ["a", None, "b"])
    with service.client() as client:
        stream = client.run("new", lambda call: source, default="v1").output
        assert next(stream) == "A"
        with pytest.raises(TypeError):
            next(stream)
        assert [*stream] == ["B"]
    assert [event["error"] for event in service.events] == ["TypeError"]


def test_the_async_twin_streams_mirrors_and_cancels_an_overdue_shadow(service):
    service.flag["mirror"] = 1.0
    cancelled = []

    async def pieces(call):
        for piece in (call.variant, "!"):
            yield piece

    async def hanging(call):
        try:
            await asyncio.sleep(600 * call.shadow)
        except asyncio.CancelledError:
            cancelled.append(call.variant)
            raise
        return "ok"

    async def main():
        async with service.client(AsyncClient, shadow_timeout=0.5) as client:
            assert [piece async for piece in (await ask(client, pieces)).output] == ["v1", "!"]
            assert (await ask(client, hanging)).output == "ok"
        assert cancelled == ["v2"]

    asyncio.run(main())
    assert [event["output"] for event in service.variant("v1")] == ["v1!", "ok"]
    told = [(event["output"], event.get("error")) for event in service.variant("v2")]
    assert told == [("v2!", None), (None, "TimeoutError")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_signal_to_stop_is_handled_on_the_clients_threads(service):
    def takes_sigterm(thread):
        status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
        return not int(status.split("SigBlk:")[1].split()[0], 16) >> (signal.SIGTERM - 1) & 1

    before = {*threading.enumerate()}
    with service.client():
        own = [t for t in {*threading.enumerate()} - before if t.name.startswith("antimode")]
        assert len(own) == 5
        wait_until(lambda: not any(map(takes_sigterm, own)), seconds=10)
        assert takes_sigterm(threading.main_thread())
