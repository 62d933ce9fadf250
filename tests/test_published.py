"""Real results that other people published, reproduced from their data."""

import json
import random

import pytest

import antimode
from tests.guard.support import check
from tests.servers.antimode import Antimode

BY_ITEM = {"variant": "model", "pair": "item_id"}
PROVIDED = {"correct": {"type": "provided"}}
PRIME = {
    "fields": BY_ITEM,
    "rubric": {"correct": {"type": "match", "extract": r"\b(yes|no)\b", "ignore_case": True}},
    "slices": ["slice"],
}


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def shuffled_by_item(rows):
    return sorted(rows, key=lambda row: random.Random(row["item_id"]).random())


def overall(events, settings, metric):
    rows = antimode.profile(events, antimode.Config.parse(settings)).rows
    return {row.variant: row for row in rows if (row.slice, row.metric) == ("all", metric)}


@pytest.fixture(scope="module")
def prime(datasets):
    return shuffled_by_item(rows_of(datasets / "llmdrift/prime.jsonl"))


def test_gpt_4_in_june_profiles_as_published_and_is_reverted_for_the_primes(prime):
    found = overall(prime, PRIME, "correct")
    assert (found["gpt-4-0314"].mean, found["gpt-4-0613"].mean) == (0.84, 0.511)
    result = antimode.replay(prime, antimode.Config.parse(PRIME), "gpt-4-0314", "gpt-4-0613")
    assert (result.verdict, result.canary_units <= 200) == ("revert", True)
    assert "slice=prime" in result.blamed
    assert "slice=prime" in result.reason


def test_gpt_4_in_june_is_reverted_by_the_service(prime, start_server, hook_receiver):
    hooks = [{"type": "webhook", "url": hook_receiver.url, "events": ["revert"]}]
    quick = {
        "guard": {"min_duration": 0, "warmup": 0, "lateness": "2s", "interval": "1s"},
        "hooks": hooks,
    }
    service = start_server(Antimode, config=PRIME | quick)
    service.post("/v1/rollouts", {"name": "june", "baseline": "gpt-4-0314", "canary": "gpt-4-0613"})
    assert service.post("/v1/events", prime)["accepted"] == 4000
    rollout = service.wait_for_verdict("june", "revert")
    assert rollout["canary_units"] <= 200
    assert rollout["blamed"][0] == "slice=prime"
    assert hook_receiver.wait_for(1)[0].json["reason"] == rollout["reason"]


def test_gpt_3_5_in_june_is_halted_for_the_composites_although_its_average_rose(prime):
    # June is slower too, which halts it sooner still. This is about its answers.
    settings = PRIME | {
        "rubric": PROVIDED,
        "guard": {"tolerances": {"latency_p95": None, "cost": None}},
    }
    arms = "gpt-3.5-turbo-0301", "gpt-3.5-turbo-0613"
    found = overall(prime, settings, "correct")
    assert [found[arm].mean for arm in arms] == [0.496, 0.762]
    result = antimode.replay(prime, antimode.Config.parse(settings), *arms)
    assert result.verdict in ("stop", "revert")
    assert result.lead.slice == "slice=composite"


def test_llmperf_percentiles(datasets):
    rows = rows_of(datasets / "llmperf/requests.jsonl")
    events = [row | {"variant": f"{row['provider']}/{row['model']}"} for row in rows]
    found = overall(events, {"fields": {"error": "error_code"}, "rubric": PROVIDED}, "latency_ms")
    published = rows_of(datasets / "llmperf/published.jsonl")
    assert len(published) == len(found) == 19
    for run in published:
        ours = found[f"{run['provider']}/{run['model']}"].percentiles
        for name in ("p50", "p95", "p99"):
            expected = 1000 * run[f"end_to_end_latency_s_quantiles_{name}"]
            assert ours[name] == pytest.approx(expected, rel=1e-4)


def test_gsm8k_difference(datasets):
    config = antimode.Config.parse({"fields": BY_ITEM, "rubric": PROVIDED})
    events = antimode.FileEvents(datasets / "gsm8k/solutions.jsonl")
    decision = antimode.compare(
        events, config, baseline="6b_verification", canary="175b_finetuning"
    )
    found = check(decision, "correct")
    assert (found.lost, found.won) == (209, 152)
    assert (round(found.difference, 4), round(found.standard_error, 4)) == (-0.0432, 0.0144)


@pytest.mark.parametrize(("unit", "error"), [({}, 0.0073), ({"unit": "task"}, 0.0439)])
def test_bbh_standard_errors(datasets, unit, error):
    config = antimode.Config.parse({"fields": BY_ITEM | unit, "rubric": PROVIDED})
    events = antimode.FileEvents(datasets / "bbh/results.jsonl")
    found = check(antimode.compare(events, config, baseline="direct", canary="cot"), "correct")
    assert (round(found.baseline, 4), round(found.canary, 4)) == (0.5234, 0.7397)
    assert round(found.standard_error, 4) == error


@pytest.mark.parametrize("order", [list, shuffled_by_item])
def test_bbh_chain_of_thought_is_not_promoted_while_tasks_fall(datasets, order):
    config = antimode.Config.parse({"fields": BY_ITEM, "rubric": PROVIDED, "slices": ["task"]})
    result = antimode.replay(
        order(rows_of(datasets / "bbh/results.jsonl")), config, "direct", "cot"
    )
    assert result.verdict != "promote"
    assert any(c.blocking or c.halts for c in result.checks if c.slice == "task=word_sorting")
    assert "task=word_sorting" in result.reason


@pytest.mark.parametrize(("unit", "error"), [({}, 0.0350), ({"unit": "cluster_id"}, 0.0522)])
def test_tau_bench_standard_errors(datasets, unit, error):
    events = rows_of(datasets / "tau_bench/airline_gpt4o.jsonl")
    settings = {"fields": unit, "rubric": {"reward": {"type": "provided"}}}
    found = overall(events, settings, "reward")["default"]
    assert (found.mean, round(found.standard_error, 4)) == (0.42, error)
    assert overall(events, settings, "escalation")["default"].mean == 48 / 200
