"""The configuration and the arms for another tool's files, where the user gives none or a part."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from antimode.config import Config, read_yaml
from antimode.errors import InputError
from antimode.events.event import printable, shorten
from antimode.events.files.runs import HarnessRuns
from antimode.events.values import read_score
from antimode.rubric.rubric import MAX_NAME_CHARS, RESERVED
from antimode.schema import plain_errors

_USUAL_TOPS = (1, 5, 10, 100)
_SET_BY_THE_READER = ("id", "variant", "pair", "unit")


def config_for(runs: HarnessRuns, path: Path | None) -> Config:
    """The file's, if any, with a `provided` criterion for each score that its rubric lacks."""
    with plain_errors(path):
        given = read_yaml(path) if path else {}
        rubric, fields = given.get("rubric") or {}, given.get("fields") or {}
        if isinstance(rubric, dict) and isinstance(fields, dict):
            if runs.variants:
                fields = {k: v for k, v in fields.items() if k not in _SET_BY_THE_READER}
            rubric, fields = dict(rubric), dict(fields)
            _add_scores(runs, rubric, fields)
            if not rubric:
                raise InputError("the input holds no scores; name a configuration with a rubric")
            given |= {"rubric": rubric, "fields": fields}
        if not path and len({_task(record) for _, record in runs.records}) > 1:
            given["slices"] = ["task"]
        return Config.parse(given, path.resolve().parent if path else None)


def _task(record: dict[str, Any]) -> Any:
    return record["attributes"].get("task") if "pair" in record else None


def _add_scores(runs: HarnessRuns, rubric: dict[str, Any], fields: dict[str, Any]) -> None:
    values: dict[str, list[float]] = defaultdict(list)
    tasks: dict[str, set[Any]] = defaultdict(set)
    for _, record in runs.records:
        for name, given in (record.get("scores") or {}).items():
            tasks[name].add(_task(record))
            if (value := read_score(given)) is not None and math.isfinite(value):
                values[name].append(value)
    everywhere = {_task(record) for _, record in runs.records}
    mapped = set(map(str, fields.values()))
    for name in tasks:
        if f"scores.{name}" in mapped:
            continue
        # A criterion's name is narrower than a score's.
        own = shorten(printable(name).replace(".", "_"), MAX_NAME_CHARS)
        own = f"{own}_score" if own in RESERVED or not own else own
        if own != name:
            fields.setdefault(f"scores.{own}", f"scores.{name}")
        rubric.setdefault(
            own,
            {
                "type": "provided",
                "range": _range(values[name]),
                "lower_is_better": name in runs.lower_is_better,
                "when": {} if tasks[name] == everywhere else {"task": list(tasks[name] - {None})},
            },
        )


def _range(values: list[float]) -> list[float]:
    low, high = math.floor(min([0, *values])), max([0, *values])
    return [low, next((top for top in _USUAL_TOPS if high <= top), math.ceil(high))]


def arms_of(runs: HarnessRuns, baseline: str | None, canary: str | None) -> tuple[str, str]:
    """Each by its name or its file. Of just two variants, the first is the baseline."""
    names = list(dict.fromkeys(name for in_file in runs.variants.values() for name in in_file))
    listed = f"the variants are: {', '.join(names)}"
    chosen = [given and _variant(runs, given, names, listed) for given in (baseline, canary)]
    rest = [name for name in names if name not in chosen]
    if None in chosen and len(names) != 2:
        raise InputError(f"name two variants with --baseline and --canary; {listed}")
    return chosen[0] or rest[0], chosen[1] or rest[-1]


def _variant(runs: HarnessRuns, given: str, names: list[str], listed: str) -> str:
    if given in names:
        return given
    in_files = {
        name
        for path, in_file in runs.variants.items()
        if given in names_of_file(path)
        for name in in_file
    }
    if len(in_files) != 1:
        raise InputError(f"'{given}' is neither a variant nor the file of one; {listed}")
    return in_files.pop()


def names_of_file(path: str) -> tuple[str, ...]:
    """The plainest first."""
    return Path(path.removesuffix(".gz")).stem, Path(path).name, path


def arms_of_files(
    paths: Sequence[str], baseline: str | None, canary: str | None
) -> tuple[str, str]:
    """Of just two files, the first is the baseline. An arm that is not named is called after it."""
    if baseline and canary:
        return baseline, canary
    rest = [path for path in paths if (baseline or canary) not in names_of_file(path)]
    if len(set(paths)) != 2 or len(rest) != [baseline, canary].count(None):
        raise InputError("name the two variants with --baseline and --canary")
    distinct = next(n for n in zip(*map(names_of_file, paths), strict=True) if n[0] != n[1])
    names = dict(zip(paths, distinct, strict=True))
    return baseline or names[rest[0]], canary or names[rest[-1]]
