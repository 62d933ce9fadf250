"""Inspect's logs, as JSON or as `.eval`, which is a ZIP of one JSON file a sample."""

import copy
import io
import zipfile
import zlib
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import zstandard

from antimode.errors import InputError
from antimode.events.harnesses.run import (
    MAX_FILE_BYTES,
    TOO_LARGE,
    HarnessRun,
    Record,
    decoded,
    shaped_like,
    short_values,
    whole,
)
from antimode.events.values import read_count, read_identifier

_WHAT = "an Inspect log with samples"
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ZSTANDARD = 93
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, zstandard.ZstdError, EOFError, RuntimeError)


def read_inspect(stream: IO[bytes], path: Path) -> list[HarnessRun]:
    data = whole(stream)
    try:
        with shaped_like(_WHAT, "as a whole"):
            log = _unzipped(data) if data.startswith(b"PK") else decoded(data, "as a whole")
            about = log["eval"]
            run = HarnessRun(
                {}, str(about["model"]), str(about["created"])[:19], str(about["task"])
            )
            for number, sample in enumerate(log["samples"], 1):
                with shaped_like(_WHAT, f"sample {number}"):
                    place = f"sample {sample['id']}, epoch {sample['epoch']}"
                    run.records[place] = _record(sample, run.name)
    except _BAD_ZIP:
        raise InputError("as a whole: the ZIP data is cut short or damaged") from None
    return [run]


def _unzipped(data: bytes) -> Record:
    archive = zipfile.ZipFile(io.BytesIO(data))
    # A sample that was run again is in the archive twice, and the later one counts.
    members = {member.filename: member for member in archive.infolist()}

    def read(name: str) -> Any:
        return decoded(_member(archive, members[name]), name)

    header = read("header.json" if "header.json" in members else "_journal/start.json")
    names = [name for name in members if name.startswith("samples/") and name.endswith(".json")]
    return {"eval": header["eval"], "samples": map(read, names)}


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > MAX_FILE_BYTES:
        raise InputError(TOO_LARGE)
    if member.compress_type != _ZSTANDARD:
        return archive.read(member)
    # Before Python 3.14 zipfile cannot decompress it, so it is asked for the bytes as they are.
    raw = copy.copy(member)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, member.compress_size
    del raw.CRC
    reader = zstandard.ZstdDecompressor().stream_reader(archive.read(raw), read_across_frames=True)
    data = reader.read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile
    return data


def _record(sample: Record, model: str) -> Record:
    name, output = read_identifier(sample["id"]) or sample["id"], sample.get("output") or {}
    item = f"{name}#{read_count(sample['epoch'])}"
    target = sample.get("target")
    answers = [m for m in sample.get("messages") or () if m.get("role") == "assistant"]
    return {
        "id": item,
        "pair": item,
        "unit": name,
        "input": sample.get("input"),
        "output": output["choices"][0]["message"] if output.get("choices") else None,
        "reference": target[0] if isinstance(target, list) and len(target) == 1 else target or None,
        "tool_calls": [call for m in answers for call in m.get("tool_calls") or ()] or None,
        "attributes": short_values(sample.get("metadata")),
        "scores": _scores(sample.get("scores") or {}),
        "latency_s": sample.get("working_time"),
        "error": bool(sample.get("error")),
        "model": model,
        "model_calls": [_call(called, usage or {}) for called, usage in _usage(sample)],
    }


def _scores(scores: Record) -> Record:
    """A scorer with several values gives one score a key, as Inspect's own results do."""
    found = [
        (scorer, name, _GRADES.get(value, value) if isinstance(value, str) else value)
        for scorer, score in scores.items()
        for name, value in (
            score["value"] if isinstance(score["value"], dict) else {scorer: score["value"]}
        ).items()
    ]
    names = [name for _, name, _ in found]
    return {
        name if names.count(name) == 1 else f"{scorer}/{name}": value
        for scorer, name, value in found
    }


def _usage(sample: Record) -> list[tuple[str, Record | None]]:
    """The sample's own totals include what its graders used, so its events are read first."""
    events = sample.get("events")
    if not events:
        return list((sample.get("model_usage") or {}).items())
    solving = takewhile(lambda event: event.get("type") not in ("scorers", "scorer"), events)
    return [
        (event["model"], event["output"].get("usage"))
        for event in solving
        if event["event"] == "model" and not event.get("error")
    ]


def _call(model: str, usage: Record) -> Record:
    fresh = read_count(usage.get("input_tokens"))
    cached = read_count(usage.get("input_tokens_cache_read")) or 0
    written = read_count(usage.get("input_tokens_cache_write")) or 0
    made, total = (read_count(usage.get(f"{part}_tokens")) for part in ("output", "total"))
    # Some older logs count the cached tokens in the input, and only their total shows it.
    included = fresh is not None and fresh >= cached + written and total == fresh + (made or 0)
    return {
        "model": model,
        "input_tokens": fresh if fresh is None or included else fresh + cached + written,
        "output_tokens": made,
        "cached_tokens": cached,
        "cache_write_tokens": written,
    }
