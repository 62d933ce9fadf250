import json

import pytest

from antimode import Config, FileEvents, profile
from tests.events.otlp.spans import chat, span, traces

CONFIG = Config.parse({"rubric": {"ok": {"type": "regex", "pattern": "."}}})
FAILED = {"code": 2}


def answered(trace, **entry):
    return span(trace, 1, name="POST /ask", **entry), span(trace, 2, chat("Hi"), parent=1)


def flag(variant):
    given = {"feature_flag.key": "prompt", "feature_flag.result.variant": variant}
    return [("feature_flag.evaluation", given)]


@pytest.fixture
def errors_by_variant(tmp_path):
    def read(*exports):
        path = tmp_path / "traces.jsonl"
        path.write_text("\n".join(map(json.dumps, exports)))
        rows = profile(FileEvents(path, format="otlp"), CONFIG).rows
        return {row.variant: (row.n, row.mean) for row in rows if row.metric == "errors"}

    return read


def test_a_request_that_fails_before_its_model_is_an_error_and_other_failures_are_not(
    errors_by_variant,
):
    search = {"gen_ai.operation.name": "embeddings"}
    canary = traces(
        span(1, 1, name="POST /ask", status=FAILED),
        span(2, 1, name="POST /ask", status=FAILED),
        span(2, 2, search, parent=1, ms=(0, 50), status=FAILED),
        span(3, 1, name="GET /health", status=FAILED),
        span(4, 1, name="POST /ask"),
        version="v2",
    )
    assert errors_by_variant(canary, traces(*answered(5), version="v1")) == {
        "v1": (1, 0),
        "v2": (2, 1),
    }


def test_a_failure_before_the_flag_is_read_is_not_charged_to_the_baseline(errors_by_variant):
    export = traces(
        *answered(1, events=flag("v1")),
        span(2, 1, name="POST /ask", status=FAILED),
        span(3, 1, name="POST /ask", status=FAILED, events=flag("v2")),
        version="v1",
    )
    assert errors_by_variant(export) == {"v1": (1, 0), "v2": (1, 1)}
