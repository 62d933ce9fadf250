"""What real endpoints answer, and what it may cost."""

import json
import time

import msgspec
import pytest

from antimode.judging.client import OVER_CAP
from antimode.judging.replies import CUT_PROMPT, Completion
from tests.offline.test_panel import configured, scored
from tests.servers.judge import Raw, by_output


def error(status, **said):
    return Raw(status, json.dumps({"error": {"message": "about SECRET"} | said}).encode())


def completion(finish_reason, **message):
    choice = {"finish_reason": finish_reason} | ({"message": message} if message else {})
    return Raw(body=json.dumps({"choices": [choice]}).encode())


@pytest.mark.parametrize(
    "hidden",
    [
        {"total_tokens": 4110},
        {"total_tokens": "4110"},
        {"total_tokens": 4110.0},
        {"reasoning_tokens": 4000},
        {"completion_tokens_details": {"reasoning_tokens": 4000}},
    ],
)
def test_the_cap_holds_where_reasoning_is_left_out_of_completion_tokens(judge, hidden):
    judge.usage |= hidden
    config = configured(judge, {"daily_usd": 0.05}, prices={"judge": {"input": 0, "output": 2}})
    results = scored(config, *["fine"] * 40)
    assert 0 < len(judge.calls) * 4010 * 2e-6 <= 0.05
    assert results[-1] == (None, OVER_CAP)


@pytest.mark.parametrize(("counted", "thought"), [(0, ""), (10, "so " * 4000)])
def test_a_count_too_low_for_the_replys_words_is_not_believed(counted, thought):
    message = {"content": "word " * 60, "reasoning_content": thought}
    usage = {"prompt_tokens": 100, "completion_tokens": counted}
    reply = msgspec.convert({"choices": [{"message": message}], "usage": usage}, Completion)
    assert reply.tokens[1] >= len(f"{message['content']}{thought}".split())


def test_charges_that_will_be_given_back_do_not_close_the_day(judge):
    config = configured(judge, {"daily_usd": 0.003}, prices={"judge": {"input": 0, "output": 2}})
    judge.answer = lambda evidence: time.sleep(0.02) or by_output(evidence)
    assert [score for score, _ in scored(config, *["fine"] * 30)] == [1] * 30


def test_a_verdict_may_come_in_parts(judge):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "yes"}]
    judge.answer = lambda _: completion("stop", content=parts)
    assert scored(configured(judge), "fine")[0][0] == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (error(429, code="insufficient_quota"), "no quota"),
        (error(402), "no quota"),
        (error(400, message="Your credit balance is too low"), "no quota"),
        (error(400, message="This model's maximum context length is 8192"), "lower max_chars"),
        (error(400, code="content_filter", param="prompt"), "content filter"),
        (completion("content_filter"), "content filter"),
        (completion("stop", content=None, refusal="No SECRET"), "refused to answer"),
        (error(400, code="context_length_exceeded"), "lower max_chars"),
        (error(400, param="response_format"), "does not take `response_format`"),
        (error(400, message="Unknown field: seed, in SECRET"), "does not take `seed`"),
        (error(400, param="SECRET", code="SECRET"), "answered 400"),
    ],
)
def test_each_refusal_has_its_own_message_and_is_not_retried(judge, reply, reason, caplog):
    judge.answer = lambda _: reply
    [(score, said)] = scored(configured(judge, criterion={"parameters": {"seed": 1}}), "fine")
    assert (score, reason in said, len(judge.calls)) == (None, True, 1)
    assert "SECRET" not in said + caplog.text


def reasoning_model(judge):
    def answer(evidence):
        asked = judge.calls[-1].body
        if "temperature" in asked:
            return error(400, param="temperature", code="unsupported_value")
        if asked["max_completion_tokens"] < 3000:
            return completion("length", content="")
        return by_output(evidence)

    return answer


def test_a_reasoning_model_works_with_the_default_settings(judge):
    judge.answer = reasoning_model(judge)
    results = scored(configured(judge, {"concurrency": 1, "attempts": 1}), "fine", "bad", "fine")
    assert [score for score, _ in results] == [1, 0, 1]
    assert len(judge.calls) == 3 + 2


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [({"temperature": 0}, "`temperature`"), ({"max_completion_tokens": 512}, "cut off")],
)
def test_what_the_user_has_set_is_never_changed(judge, parameters, reason):
    judge.answer = reasoning_model(judge)
    [(score, said)] = scored(configured(judge, criterion={"parameters": parameters}), "fine")
    assert (score, reason in said) == (None, True)


LONG = "The parcel left our warehouse on Monday, and should arrive within three days. "


@pytest.mark.parametrize(
    ("sentences", "counted", "cut"),
    [(400, 4096, True), (400, 2050, True), (260, 4095, True), (400, 6900, False), (9, 250, False)],
)
def test_evidence_that_the_endpoint_cut_short_is_unscored(judge, sentences, counted, cut):
    judge.usage["prompt_tokens"] = counted
    [(score, said)] = scored(configured(judge), LONG * sentences + "bad")
    assert (score, said == CUT_PROMPT) == (None if cut else 0, cut)


@pytest.mark.parametrize(
    "passing",
    [error(200, code=502), error(200, code="429"), error(200), completion("error", content="no")],
)
def test_a_passing_error_inside_a_200_is_retried(judge, passing):
    judge.answer = lambda evidence: passing if len(judge.calls) == 1 else by_output(evidence)
    assert scored(configured(judge), "fine")[0][0] == 1


@pytest.mark.parametrize(("code", "reason"), [(402, "no quota"), (400, "error inside a 200")])
def test_a_lasting_error_inside_a_200_is_not(judge, code, reason):
    judge.answer = lambda _: error(200, code=code)
    [(score, said)] = scored(configured(judge), "fine")
    assert (score, reason in said, len(judge.calls)) == (None, True, 1)


def test_a_verdict_may_follow_reasoning(judge):
    judge.answer = lambda _: "<reasoning>It could be no.</reasoning>yes"
    assert scored(configured(judge), "fine")[0][0] == 1


def test_an_endpoint_that_takes_no_schema_is_asked_without_one(judge):
    refusal = error(400, message="This response_format type is unavailable now")
    judge.answer = lambda e: refusal if "response_format" in judge.calls[-1].body else by_output(e)
    results = scored(configured(judge, {"concurrency": 1}), "fine", "bad")
    assert ([score for score, _ in results], len(judge.calls)) == ([1, 0], 3)


def test_the_cap_counts_a_gateways_own_bill(judge):
    judge.usage["cost"] = 0.02
    limits, free = {"daily_usd": 0.05, "concurrency": 1}, {"judge": {"input": 0, "output": 0}}
    assert scored(configured(judge, limits, prices=free), *["fine"] * 9)[-1] == (None, OVER_CAP)
    assert len(judge.calls) == 3
