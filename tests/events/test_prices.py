import math
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from antimode import Config, InputError
from antimode.ingest.scoring import Scorer
from antimode.rubric.scored import COST

USAGE = {"input_tokens": 1000, "output_tokens": 100}


def cost_with(prices=None):
    scorer = Scorer(Config.parse({"rubric": {"a": {"type": "provided"}}, "prices": prices}))
    return lambda **record: scorer.score(scorer.parse(record)).values[COST]


cost = cost_with()


@pytest.mark.parametrize(("read", "hour"), [(1000, 3), (300_000, 20)])
def test_every_listed_model_costs_what_the_library_says(read, hour):
    when, compared = datetime(2025, 9, 1, hour, tzinfo=UTC), 0
    usage = Usage(input_tokens=read, output_tokens=70, cache_read_tokens=200, cache_write_tokens=50)
    counts = {"input_tokens": read, "output_tokens": 70, "cached_tokens": 200}
    for provider in get_snapshot().providers:
        for model in provider.models:
            call = {"model": f"{provider.id}/{model.id}", "cache_write_tokens": 50, **counts}
            if not math.isnan(ours := cost(model_calls=[call], time=when.timestamp())):
                theirs = calc_price(
                    usage, model.id, provider_id=provider.id, genai_request_timestamp=when
                )
                assert ours == pytest.approx(float(theirs.total_price)), call["model"]
                compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    "model",
    [
        *("gpt-4o", "GPT-4o-2024-08-06", "openai:chat:gpt-4o"),
        *("openai/azure/gpt-4o", "litellm_proxy/gpt-4o", "gateway/openai:gpt-4o"),
    ],
)
def test_cached_tokens_are_part_of_the_input_and_count_once(model):
    expected = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6
    assert cost(model=model, cached_tokens=400, **USAGE) == pytest.approx(expected)


@pytest.mark.parametrize(
    "record",
    [
        USAGE,
        {"model": "our-own-7b", **USAGE},
        {"model": "ollama/llama3", **USAGE},
        {"model": "deepseek-r1:8b", **USAGE},
        {"model": "openai/deepseek-r1:latest", **USAGE},
        {"model": "gpt-4o"},
        {"model": "gpt-4o", "input_tokens": 10},
        {"model": "gpt-4o", "cached_tokens": 2000, **USAGE},
        {"model_calls": [{"model": "gpt-4o", **USAGE}, {"model": "our-own-7b", **USAGE}]},
    ],
)
def test_what_is_not_known_is_not_zero(record):
    assert math.isnan(cost(**record))


def test_an_embedding_needs_no_output_and_a_given_cost_wins():
    assert cost(model="text-embedding-3-small", input_tokens=1000) == pytest.approx(2e-5)
    assert cost(model="gpt-4o", cost_usd=0, **USAGE) == 0


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        *(("gpt-4o-2024-08-06", 1000), ("Ours-7B", 3100), ("gpt-4o-mini", 172.5)),
        *(("ours-free", 0), ("openai/hosted_vllm/ours-free", 0)),
    ],
)
def test_own_prices_come_first(model, dollars):
    own = {
        "ours-*": {"input": 3, "output": 1},
        "ours-free": {"input": 0, "output": 0},
        "gpt-4o": {"input": 1, "output": 5, "cached": 0},
    }
    assert cost_with(own)(model=model, cached_tokens=500, **USAGE) == pytest.approx(dollars / 1e6)


def test_a_fine_tuned_model_has_its_own_price():
    assert cost(model="ft:gpt-4o-mini-2024-07-18:acme::a1", **USAGE) == pytest.approx(420e-6)


def test_a_tag_that_the_list_knows_keeps_its_price():
    assert cost(model="gpt-4o:extended", **USAGE) > cost(model="gpt-4o", **USAGE)


def test_a_price_needs_both_rates():
    with pytest.raises(InputError, match=r"prices\.ours\.output"):
        cost_with({"ours": {"input": 1}})


def test_start_up_imports_neither_the_prices_nor_protobuf():
    code = "import sys, antimode.cli; print({'genai_prices', 'google.protobuf'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


RAW = USAGE | {"cache_read_input_tokens": 4000, "cache_creation_input_tokens": 500}
BEDROCK = {
    "inputTokens": 1000,
    "outputTokens": 100,
    "cacheReadInputTokens": 4000,
    "cacheWriteInputTokens": 500,
}


@pytest.mark.parametrize(
    "record",
    [
        RAW,
        {"usage": RAW},
        {"usage": BEDROCK},
        {f"usage.{name}": str(count) for name, count in RAW.items()},
        {"model_calls": [RAW | {"model": "m"}]},
        {
            "model_calls": [
                RAW
                | {
                    "model": "m",
                    "input_tokens": 5500,
                    "cached_tokens": 4000,
                    "cache_write_tokens": 500,
                }
            ]
        },
    ],
)
def test_a_cache_that_is_counted_beside_the_input_is_charged_once(record):
    prices = {"m": {"input": 3, "output": 15, "cached": 0.3, "cache_write": 3.75}}
    fields = {name: f"usage.{name}" for name in USAGE}
    config = {"rubric": {"a": {"type": "provided"}}, "prices": prices, "fields": fields}
    scorer = Scorer(Config.parse(config))
    found = scorer.score(scorer.parse(record | {"model": "m"})).values[COST]
    assert found == pytest.approx((3000 + 1500 + 1200 + 1875) / 1e6)
