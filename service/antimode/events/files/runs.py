"""Other tools' files as one set of records, with variants named and items paired."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from antimode.errors import InputError
from antimode.events.event import printable, shorten
from antimode.events.files.read import name_of, opened
from antimode.events.harnesses.inspect_log import read_inspect
from antimode.events.harnesses.lm_eval import read_lm_eval
from antimode.events.harnesses.promptfoo import read_promptfoo
from antimode.events.harnesses.run import HarnessRun, Record

_READERS = {"lm-eval": read_lm_eval, "inspect": read_inspect, "promptfoo": read_promptfoo}


@dataclass
class HarnessRuns:
    records: list[tuple[str, Record]]
    """Each with its place."""
    variants: dict[str, list[str]]
    """The variants in each file."""
    lower_is_better: set[str]


def read_runs(
    paths: Sequence[str], format: str, on_bytes: Callable[[str, int], None]
) -> HarnessRuns:
    if format == "otlp":
        from antimode.events.otlp.files import read_exports

        return HarnessRuns(read_exports(paths, on_bytes), {}, set())
    found: list[tuple[str, HarnessRun]] = []
    for path in dict.fromkeys(paths):
        with opened(path, partial(on_bytes, path)) as stream:
            runs = [run for run in _READERS[format](stream, Path(path)) if run.records]
            if not runs:
                raise InputError("as a whole: it holds no results")
        found += [(path, run) for run in runs]

    result = HarnessRuns([], {}, {name for _, run in found for name in run.lower_is_better})
    # A renamed lm-eval file has lost its task, and must still pair with one that has not.
    if not all(run.task for _, run in found):
        for _, run in found:
            run.task = ""
    for (path, run), name in zip(found, _names(found), strict=True):
        result.variants.setdefault(path, []).append(variant := shorten(printable(name)))
        for place, record in run.records.items():
            record["variant"] = variant
            if run.task:
                record["attributes"]["task"] = run.task
                for key in record.keys() & ("id", "pair", "unit"):
                    record[key] = f"{run.task}/{record[key]}"
            result.records.append((f"{name_of(path)}, {place}", record))
    return result


def _names(found: list[tuple[str, HarnessRun]]) -> list[str]:
    """The plainest naming under which no variant answers an item twice."""
    paths, runs = zip(*found, strict=True)
    stems = [Path(path.removesuffix(".gz")).stem for path in paths]
    folders = [Path(path).resolve().parent.name for path in paths]
    labels = [run.label or stem for run, stem in zip(runs, stems, strict=True)]

    def qualified(marks: Sequence[str]) -> list[str]:
        return [
            f"{mark}/{run.name}" if paths.count(path) > 1 else mark
            for mark, (path, run) in zip(marks, found, strict=True)
        ]

    namings = [[run.name for run in runs], qualified(labels), qualified(stems)]
    if len(set(folders)) > 1:
        namings.insert(1, qualified(folders))
    for names in namings:
        items = [
            (name, run.task, str(record["pair"]))
            for name, run in zip(names, runs, strict=True)
            for record in run.records.values()
        ]
        if all(names) and len(set(items)) == len(items):
            return names
    return qualified(paths)
