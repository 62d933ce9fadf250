"""promptfoo's results, versions 2 and 3. Each prompt on each provider is a variant."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from antimode.events.event import digest
from antimode.events.harnesses.run import (
    HarnessRun,
    Record,
    documents,
    shaped_like,
    short_values,
    whole,
)

_WHAT = "promptfoo's results (write them with `promptfoo eval -o results.json`)"
_PROVIDER_ERROR = 2
_MAX_PROMPT_NAME_CHARS = 32

_Column = tuple[int, str, str]
"""Its place in promptfoo's table, its provider and its prompt."""


def read_promptfoo(stream: IO[bytes], path: Path) -> list[HarnessRun]:
    columns: dict[_Column, list[tuple[int, Record]]] = defaultdict(list)
    for number, row in enumerate(_rows(stream), 1):
        with shaped_like(_WHAT, f"result {number}"):
            column = int(row.get("promptIdx", 0)), *_column(row)
            columns[column].append((int(row.get("testIdx", number)), row))
    order = sorted(columns, key=lambda column: column[0])
    return [
        HarnessRun(dict(_records(columns[column])), name)
        for column, name in zip(order, _names(order), strict=True)
    ]


def _rows(stream: IO[bytes]) -> Iterator[Any]:
    for place, document in documents(whole(stream)):
        with shaped_like(_WHAT, place):
            if "success" in document:
                yield document
                continue
            summary = document["results"] if isinstance(document["results"], dict) else document
            # Version 2 lists results as they finished, and has their order only in its table.
            heads = summary.get("table", {}).get("head", {}).get("prompts", ())
            order = {(h.get("provider"), h.get("label")): n for n, h in enumerate(heads)}
            for row in summary["results"]:
                yield {"promptIdx": order.get(_column(row), 0)} | row


def _column(row: Record) -> tuple[str, str]:
    provider, prompt = row["provider"], row["prompt"]
    return str(provider.get("label") or provider["id"]), str(prompt.get("label", ""))


def _names(columns: list[_Column]) -> list[str]:
    """By what differs between the columns. A prompt without a short label gets a number."""
    prompts = list(dict.fromkeys(prompt for _, _, prompt in columns))
    several_providers = len({provider for _, provider, _ in columns}) > 1
    names = []
    for _, provider, prompt in columns:
        is_label = len(prompt) <= _MAX_PROMPT_NAME_CHARS and prompt.isprintable()
        if not prompt or not is_label or "{{" in prompt:
            prompt = f"prompt-{prompts.index(prompt) + 1}"
        parts = [provider] * (several_providers or len(prompts) == 1) + [prompt] * (
            len(prompts) > 1
        )
        names.append("/".join(parts))
    return [f"{name}#{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def _records(rows: list[tuple[int, Record]]) -> Iterator[tuple[str, Record]]:
    """A test is known by its variables, so two runs pair up even if their order differs."""
    seen: Counter[str] = Counter()
    for position, (number, row) in enumerate(sorted(rows, key=lambda row: row[0])):
        with shaped_like(_WHAT, f"test {number}"):
            test = row.get("testCase") or {}
            given = test.get("vars") or row.get("vars") or {}
            variables = {k: v for k, v in given.items() if k[:1] != "_" and k != "sessionId"}
            known_by = variables or [test.get("description"), test.get("assert")]
            unit = digest(json.dumps(known_by, sort_keys=True), 12)
            seen[unit] += 1
            record = {
                "id": f"test-{position + 1}-{unit}",
                "pair": f"{unit}#{seen[unit]}",
                "unit": unit,
                "input": row["prompt"].get("raw"),
                "vars": variables,
                "attributes": short_values(test.get("metadata")) | variables,
            }
            yield f"test {position + 1}", record | _outcome(row)


def _outcome(row: Record) -> Record:
    response, grading = row.get("response") or {}, row.get("gradingResult") or {}
    failed = bool(
        row.get("failureReason") == _PROVIDER_ERROR
        or response.get("error")
        or (row.get("error") and not grading)
    )
    scores = {"success": row["success"], "score": row["score"], **(row.get("namedScores") or {})}
    ungraded = _ungraded(grading)
    # Where a metric's name is a template, any of the named scores may be meant.
    scores |= dict.fromkeys(scores if failed or "{{" in "".join(ungraded) else ungraded)
    outcome = {"output": None if failed else response.get("output"), "scores": scores}
    # promptfoo writes 0 for a cost that it does not know.
    outcome |= {"error": failed, "cost_usd": row.get("cost") or None}
    if not response.get("cached"):
        usage = response.get("tokenUsage") or {}
        outcome |= {
            "latency_ms": row.get("latencyMs"),
            "model": row["provider"].get("id"),
            "input_tokens": usage.get("prompt") or None,
            "output_tokens": usage.get("completion"),
        }
    return outcome


def _ungraded(result: Record) -> set[str]:
    """The scores that a judge's failure went into as a 0."""
    names = {name for part in result.get("componentResults") or () for name in _ungraded(part)}
    metadata = result.get("metadata") or {}
    if names or metadata.get("graderError"):
        owners = result.get("assertion") or {}, metadata.get("assertionSet") or {}
        metrics = {owner["metric"] for owner in owners if owner.get("metric")}
        names |= {"success", "score", *metrics}
    return names
