"""What real frameworks exported, against what the stand-in model really did."""

import json
import random
from pathlib import Path

import pytest

from antimode import Config, FileEvents
from antimode.events.otlp import wire
from antimode.events.otlp.requests import requests_of
from antimode.ingest.scoring import Scorer
from antimode.rubric.scored import COST
from tests.events.otlp.frameworks.model import ANSWER, TOOL

HERE = Path(__file__).parent
RUNS = {
    f"{path.stem}, {run['scenario']}": run
    for path in sorted(HERE.glob("frameworks/recordings/*.jsonl"))
    for run in map(json.loads, path.read_text().splitlines())
}
RUBRIC = {"no_promise": {"type": "contains", "none": ["guaranteed refund"], "gate": True}}
SCORER = Scorer(
    Config.parse({"rubric": RUBRIC, "prices": {"house-model": {"input": 1, "output": 10}}})
)
A_CALL = 1000 * 0.15e-6 + 100 * 0.6e-6
TRUNCATED = "openinference, long"
"""The SDK's limit of attributes took its usage and a part of its chat."""


def the_event(path):
    (record,) = FileEvents(path, format="otlp")
    return SCORER.parse(record)


@pytest.mark.parametrize("name", RUNS)
def test_a_recording_gives_what_happened(name, tmp_path):
    run, path = RUNS[name], tmp_path / "traces.json"
    path.write_text(json.dumps(run["exports"]))
    event, scenario = the_event(path), run["scenario"]
    assert (event.variant, event.error) == ("v2", scenario == "failure")
    assert all(ANSWER not in str(value) for value in event.attributes.values())
    if scenario == "failure":
        assert event.output is None
        return
    if scenario == "structured":
        assert json.loads(event.output) == {"reply": ANSWER}
    else:
        assert event.output == ANSWER
        assert [call.name for call in event.tool_calls or ()] == [TOOL] * (scenario == "tools")
    assert f"Where is my parcel? {scenario}" in event.input or name == TRUNCATED
    assert not event.input.startswith("{")
    cost = float("nan") if name == TRUNCATED else run["calls"] * A_CALL
    assert SCORER.score(event).values[COST] == pytest.approx(cost, nan_ok=True)


@pytest.mark.parametrize(
    "name",
    [
        *("structured-answer", "wrapped-call", "traced-twice", "gateway"),
        *("vercel-ai-sdk", "messages-in-span-events"),
    ],
)
def test_a_reported_shape_breaks_the_gate_and_costs_once(name):
    event = the_event(HERE / "shapes" / f"{name}.json")
    values = SCORER.score(event).values
    assert (event.variant, event.input) == ("v2", "Where is my parcel?")
    assert (values[0], values[COST]) == (0, pytest.approx(0.002))


def test_a_span_past_the_limit_of_attributes_counts_unscored(caplog):
    event = the_event(HERE / "shapes/attributes-dropped.json")
    assert (event.variant, event.output) == ("v2", None)
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in caplog.text


ODD = [7, True, "", "[", "[]", "[7]", "{}", '[{"role": "assistant"}]', [[]], {"a": 1}, "[null]"]


def test_no_odd_attribute_loses_a_request():
    chance = random.Random(0)
    for run in RUNS.values():
        pieces = [p for export in run["exports"] for p in wire.pieces_of(wire.from_either(export))]
        for piece in pieces:
            for name, value in piece.attributes.items():
                # Text and JSON. What says that a span is a model's is left alone.
                if isinstance(value, str) and value[:1] in "[{I" and chance.random() < 0.5:
                    piece.attributes[name] = chance.choice([*ODD, value[: len(value) // 2]])
        (request,) = requests_of(pieces)
        assert SCORER.parse(request.record).variant == "v2"
