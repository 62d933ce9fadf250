import json
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

import antimode
from antimode import AntimodeError, Config, InputError
from antimode.judging import client as judging_client
from tests.servers.judge import Raw, by_output
from tests.servers.server import wait_until

ARMS = {"baseline": "a", "canary": "b"}
LOOSE = {"good": 0.3, "good.missing": 0.3, "errors": None, "escalation": None}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(judging_client, "_FIRST_PAUSE", 0.001)


def configured(judge, judging=None, criterion=None, rubric=None, **sections):
    return Config.parse(
        {
            "rubric": {"good": judge.criterion(**criterion or {}), **(rubric or {})},
            "judging": judging,
            "prices": {"judge": {"input": 0, "output": 0}},
            "guard": {"min_units": 10, "tolerances": LOOSE},
            **sections,
        }
    )


def scored(config, *outputs):
    results = antimode.score([{"output": output} for output in outputs], config)
    return [(result.scores["good"], result.reasons["good"]) for result in results]


def pairs(count, canary="fine b"):
    return [
        {"variant": variant, "pair": number, "output": f"{output} {number}"}
        for number in range(count)
        for variant, output in (("a", "fine a"), ("b", canary))
    ]


def in_turn(*replies):
    waiting = list(replies)
    return lambda evidence: waiting.pop(0) if waiting else by_output(evidence)


def test_answers_keep_their_order_and_concurrency_is_bounded(judge):
    finished = []

    def first_is_slowest(evidence):
        wait_until(lambda: len(judge.calls) >= 3)
        if evidence["output"] == "bad 0":
            wait_until(lambda: len(finished) == 11)
        finished.append(evidence)
        return by_output(evidence)

    judge.answer = first_is_slowest
    outputs = [f"{'fine' if number % 3 else 'bad'} {number}" for number in range(12)]
    results = scored(configured(judge, {"concurrency": 3}), *outputs)
    assert [value for value, _ in results] == [0, 1, 1] * 4
    assert [reason.partition("It says ")[2] for _, reason in results] == outputs
    assert judge.most_at_once == 3
    assert {call.path for call in judge.calls} == {"/v1/chat/completions"}


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_question(judge, as_date):
    until = int(time.time()) + 2
    header = formatdate(until, usegmt=True) if as_date else "0.4"
    judge.answer = in_turn(Raw(429, headers={"Retry-After": header}))
    results = scored(configured(judge, {"concurrency": 1, "attempts": 1}), "fine", "fine")
    assert results[0] == (None, "the judge answered 429")
    assert results[1][0] == 1
    assert judge.calls[1].time >= (until if as_date else judge.calls[0].time + 0.4)


def test_passing_faults_are_retried(judge):
    judge.answer = in_turn(Raw(429, headers={"Retry-After": "soon"}), Raw(503), Raw(500))
    assert scored(configured(judge), "bad")[0][0] == 0
    assert len(judge.calls) == 4


@pytest.mark.parametrize(
    ("reply", "reason", "calls"),
    [
        (Raw(500, b"SECRET"), "answered 500", 2),
        (Raw(401, b"SECRET"), "check key_env", 1),
        (Raw(307, headers={"Location": "/elsewhere"}), "answered 307", 1),
        (Raw(429, headers={"Retry-After": "9" * 400}), "answered 429", 1),
        (Raw(body=b"<html>SECRET\xff"), "not a chat completion", 1),
        (Raw(body=b'{"choices": []}'), "not a chat completion", 1),
        (Raw(body=b" " * (2 << 20)), "over 1 MiB", 1),
        (Raw(body=b"{", headers={"Content-Length": "99"}), "broke off", 2),
        (None, "unreadable", 1),
        ("I would rather not say.", "unreadable", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_unscored_and_spares_the_other_criteria(judge, reply, reason, calls, caplog):
    judge.answer = lambda _: reply
    config = configured(judge, {"attempts": 2}, rubric={"has": {"type": "contains", "all": "f"}})
    (result,) = antimode.score([{"output": "fine"}], config)
    assert result.scores == {"good": None, "has": 1}
    assert reason in result.reasons["good"]
    assert reason in caplog.text
    assert "SECRET" not in caplog.text + result.reasons["good"]
    assert len(judge.calls) == calls


def test_a_reply_that_never_ends_times_out(judge):
    judge.answer = lambda _: Raw(drip=True)
    config = configured(judge, {"timeout": 0.2, "attempts": 2})
    assert scored(config, "fine") == [(None, "the judge did not answer within 0.2s")]


def test_an_answer_that_was_cut_off_is_not_read(judge):
    judge.answer, judge.finish_reason = lambda _: "1", "length"
    assert scored(configured(judge, criterion={"range": [0, 10]}), "fine")[0][0] is None


def test_an_outage_is_not_hammered_with_retries(judge):
    judge.answer = lambda _: Raw(503)
    scored(configured(judge, {"concurrency": 1, "attempts": 2}), *["fine"] * 30)
    assert len(judge.calls) == 20 * 2 + 10


def test_the_key_comes_only_from_the_variable_that_is_named(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    scored(configured(judge), "fine")
    config = configured(judge, criterion={"key_env": "gsk_pasted"})
    with pytest.raises(InputError, match=r"rubric\.good\.key_env") as raised:
        scored(config, "fine")
    assert "gsk_pasted" not in str(raised.value)
    monkeypatch.setenv("gsk_pasted", "key\n")
    scored(config, "fine")
    assert [call.headers.get("authorization") for call in judge.calls] == [None, "Bearer key"]


@pytest.mark.parametrize(
    ("prices", "usd_a_call"),
    [({"judge": {"input": 0, "output": 100}}, 0.05), ({}, 100 * 15e-6 + 500 * 75e-6)],
)
def test_spending_stops_at_the_cap_whether_or_not_the_price_is_known(judge, prices, usd_a_call):
    judge.usage["completion_tokens"] = 500
    config = configured(judge, {"daily_usd": 0.5, "concurrency": 1}, prices=prices)
    results = scored(config, *["fine"] * 20)
    assert 0.5 - 2 * usd_a_call < len(judge.calls) * usd_a_call <= 0.5
    assert {reason for _, reason in results[len(judge.calls) :]} == {judging_client.OVER_CAP}


def test_a_reply_without_usage_is_not_free(judge):
    judge.usage = None
    scored(configured(judge, {"daily_usd": 0.2}, prices={}), *["fine"] * 20)
    assert 0 < len(judge.calls) <= 0.2 / (512 * 75e-6)


def test_every_file_command_sees_the_judges_scores(judge):
    config, events = configured(judge), pairs(30, canary="bad")
    assert antimode.compare([*events, {"output": "other"}], config, **ARMS).verdict == "revert"
    assert len(judge.calls) == 60
    assert antimode.compare(pairs(30), config, **ARMS).verdict == "promote"
    assert antimode.replay(events, config, **ARMS).verdict == "revert"
    rows = antimode.profile(events[:8], config).rows
    assert {row.variant: row.mean for row in rows if row.metric == "good"} == {"a": 1, "b": 0}
    judge.calls.clear()
    antimode.discover(events[:8], config)
    assert len(judge.calls) == 8


def test_a_change_of_model_stops_a_comparison_and_is_no_evidence(judge):
    judge.model = lambda evidence: "judge-2" if "bad" in evidence["output"] else "judge-1"
    config, events = configured(judge, criterion={"gate": True}), pairs(20, canary="bad")
    decision = antimode.compare(events, config, **ARMS)
    assert (decision.verdict, "rubric" in decision.causes) == ("stop", True)
    assert "judge-1 and then judge-2" in decision.reason
    with pytest.raises(AntimodeError, match="judge-1 and then judge-2"):
        antimode.replay(events, config, **ARMS)


@pytest.mark.parametrize("decide", [antimode.compare, antimode.replay])
def test_a_judge_that_fails_on_one_arm_stops_but_does_not_revert(judge, decide):
    def spares_the_first_few(evidence):
        _, arm, number = evidence["output"].split()
        return Raw(400) if arm == "b" and int(number) > 2 else by_output(evidence)

    judge.answer = spares_the_first_few
    assert decide(pairs(50), configured(judge), **ARMS).verdict == "stop"


@pytest.mark.parametrize(
    ("decide", "verdict"), [(antimode.compare, "stop"), (antimode.replay, "wait")]
)
def test_a_pass_from_before_an_outage_does_not_promote(judge, decide, verdict):
    config = configured(judge, guard={"min_units": 60, "tolerances": LOOSE})
    assert decide(pairs(60), config, **ARMS).verdict == "promote"
    judge.answer = lambda e: Raw(400) if int(e["output"].split()[2]) >= 40 else by_output(e)
    decision = decide(pairs(60), config, **ARMS)
    assert decision.verdict == verdict
    assert "unscored:good" in decision.causes


def test_another_criterions_gate_reverts_whatever_the_judge_does(judge):
    judge.answer = lambda _: json.dumps({"label": "?"})
    gate = {"clean": {"type": "contains", "none": "bad", "gate": True}}
    config = configured(judge, rubric=gate)
    assert antimode.compare(pairs(3, canary="bad"), config, **ARMS).verdict == "revert"


def test_a_program_that_stops_reading_early_still_exits(judge):
    program = (
        "import antimode\n"
        f"config = antimode.Config.parse({{'rubric': {{'good': {judge.criterion()}}}}})\n"
        "next(results := antimode.score([{'output': 'fine'}] * 20, config))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert done.returncode == 0
    assert b"Traceback" not in done.stderr
