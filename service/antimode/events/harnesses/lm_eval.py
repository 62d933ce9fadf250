"""lm-evaluation-harness's `samples_TASK_TIME.jsonl`: a row for each document and filter."""

import re
from pathlib import Path
from typing import IO, Any

from antimode.errors import InputError
from antimode.events.harnesses.run import (
    HarnessRun,
    Record,
    decoded,
    documents,
    shaped_like,
    short_values,
    whole,
)
from antimode.events.values import read_identifier

_WHAT = "a row of lm-eval's samples (run it with --log_samples)"
_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]*\d)\.jsonl(?:\.gz)?")
_LOG_LIKELIHOODS = ("perplexity",)
"""The aggregate is better when lower, but a row holds its log likelihood."""


def read_lm_eval(stream: IO[bytes], path: Path) -> list[HarnessRun]:
    records: dict[Any, tuple[str, Record]] = {}
    filters = set()
    for place, document in documents(whole(stream)):
        for row in document if isinstance(document, list) else [document]:
            with shaped_like(_WHAT, place):
                if (number := read_identifier(row["doc_id"])) not in records:
                    records[number] = place, {"id": number, "pair": number, **_record(row)}
                scores = records[number][1]["scores"]
                filters.add(kind := row.get("filter", "none"))
                # A corpus metric, such as BLEU, has its ingredients here and no score.
                for metric in row["metrics"]:
                    if not isinstance(row[metric], list | dict):
                        if (metric, kind) in scores:
                            raise InputError(f"{place}: a document recurs; give each run a file")
                        scores[str(metric), kind] = row[metric]

    named = _FILE_NAME.fullmatch(path.name)
    task, started = named.groups() if named else ("", "")
    model, lower = _summary(path.with_name(f"results_{started}.json"), task)
    run = HarnessRun({}, name=model, label=started, task=task)
    for number, (place, record) in records.items():
        given, record["scores"] = record["scores"], {}
        for (metric, kind), score in given.items():
            name = f"{metric},{kind}" if len(filters) > 1 else metric
            record["scores"][name] = score
            if metric in lower:
                run.lower_is_better.add(name)
        run.records[f"{place}, document {number}"] = record
    return [run]


def _record(row: Record) -> Record:
    requests = row.get("arguments")
    first = requests.get("gen_args_0", {}) if isinstance(requests, dict) else {}
    return {
        "input": _first(first.get("arg_0")),
        # A request for a likelihood has a continuation in place of settings, and gives no text.
        "output": None if isinstance(first.get("arg_1"), str) else _first(row.get("resps")),
        "reference": row.get("target"),
        "attributes": {"doc": short_values(row.get("doc"))},
        "scores": {},
    }


def _first(value: Any) -> Any:
    while isinstance(value, list):
        value = value[0] if value else None
    return value


def _summary(path: Path, task: str) -> tuple[str, set[str]]:
    """The model, and the metrics that are better when lower, from the results beside a file."""
    if not path.is_file():
        return "", set()
    with path.open("rb") as stream, shaped_like("lm-eval's results", path.name):
        results = decoded(whole(stream), path.name)
        higher = results.get("higher_is_better", {}).get(task, {})
        lower = {name for name in higher if higher[name] is False and name not in _LOG_LIKELIHOODS}
        return str(results.get("model_name") or ""), lower
