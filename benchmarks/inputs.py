"""CPU time and memory by kind of event, criterion, file and request, at two sizes.

python -m benchmarks.inputs [NAME ...] [--scale 1]

Each case runs on some events and on ten times as many. It gives the CPU time an event at each size,
the multiple of `json.loads` on the same events, and the peak memory. It needs Linux.
"""

import argparse
import csv
import gzip
import json
import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from multiprocessing import current_process, get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
import pyarrow
import pyarrow.parquet

import antimode
from antimode.config import Config
from benchmarks.speed import LIVE, cpu_seconds, megabytes, timed
from tests.distributed.traffic import ARMS, Traffic
from tests.servers.antimode import Antimode

DRAW = random.Random(0)
PROSE = "Open the billing page, choose a plan, and the invoice is sent by mail. "
SCORER = "def score(output):\n    return len(output) % 2\n"
CRITERIA = {
    "provided": {"type": "provided", "range": [1, 10]},
    "feedback": {"type": "feedback"},
    "match": {"type": "match", "extract": r"(\w+) plan", "ignore_case": True},
    "contains": {"type": "contains", "any": ["yes", "no"], "none": ["sorry"], "ignore_case": True},
    "regex": {"type": "regex", "pattern": r"\d{3}-\d{4}", "negate": True},
    "json": {"type": "json", "schema": {"type": "object", "required": ["answer"]}},
    "tools": {"type": "tools", "forbid": ["delete_*"], "require": ["search_*"]},
    "python": {"type": "python", "function": "scorer:score"},
}


def chat(event, turns=200):
    roles = ("user", "assistant")
    return event | {"input": [{"role": roles[n % 2], "content": PROSE} for n in range(turns)]}


def reply(event):
    message = {"role": "assistant", "content": event["output"]}
    usage = {"prompt_tokens": 900, "completion_tokens": 80, "total_tokens": 980}
    body = {"model": "gpt-4o-mini", "choices": [{"message": message}], "usage": usage}
    return event | {"output": body, "cost_usd": None}


def ragged(event):
    """Eight optional keys make 256 shapes of record."""
    return event | {f"flag_{n}": "on" for n in range(8) if DRAW.random() < 0.5}


def nested(event):
    time = datetime.fromtimestamp(event.pop("time"), UTC).isoformat()
    return {"meta": {"request": {"at": time, "arm": event.pop("variant")}}} | event


def flat(event):
    inner = event.pop("attributes") | event.pop("scores")
    return event | inner | {"tool_calls": event["tool_calls"][0]["name"]}


def write_lines(path, events, opener=open):
    with opener(path, "wt") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


def write_csv(path, events):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(table(events))


def write_xlsx(path, events):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in table(events):
        sheet.append(row)
    book.save(path)


def table(events):
    for number, event in enumerate(map(flat, events)):
        yield from ([*event], [*event.values()])[number > 0 :]


WRITERS = {
    "jsonl": write_lines,
    "jsonl.gz": lambda path, events: write_lines(path, events, gzip.open),
    "json": lambda path, events: path.write_text(json.dumps([*events], indent=1)),
    "csv": write_csv,
    "xlsx": write_xlsx,
    "parquet": lambda path, events: pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([*events]), path, row_group_size=10_000
    ),
}


def replay(events, config):
    return antimode.replay(events, config, **ARMS)


@dataclass
class Case:
    events: int = 2000
    edit: Callable = dict
    config: dict = field(default_factory=dict)
    format: str = "jsonl"
    work: Callable = antimode.profile
    a_request: int = 0
    """If set, the events are posted to a service, this many at a time."""


CASES = {
    "usual": Case(),
    "100 KB context": Case(100, lambda event: event | {"context": [PROSE * 140] * 10}),
    "100 KB output": Case(100, lambda event: event | {"output": PROSE * 1400 + event["output"]}),
    "200-turn chat": Case(50, chat),
    "provider's reply": Case(1000, reply),
    "not ASCII": Case(edit=lambda e: e | {key: "請求書" + e[key] for key in ("input", "output")}),
    "ragged keys": Case(edit=ragged),
    "mapped paths": Case(
        edit=nested, config={"fields": {"time": "meta.request.at", "variant": "meta.request.arm"}}
    ),
    "a slice an event": Case(edit=lambda e: e | {"user": e["id"]}, config={"slices": ["user"]}),
    "30 criteria": Case(
        edit=lambda event: event | {"scores": {f"c{n}": 7 for n in range(30)}},
        config={"rubric": {f"c{n}": [*CRITERIA.values()][n % 7] for n in range(30)}, "slices": []},
    ),
    **{f"criterion {k}": Case(config={"rubric": {"helpful": c}}) for k, c in CRITERIA.items()},
    **{f"file {name}": Case(300 if name == "xlsx" else 2000, format=name) for name in WRITERS},
    "replay": Case(10_000, work=replay),
    "replay, shuffled": Case(10_000, lambda e: e | {"time": DRAW.uniform(1, 99)}, work=replay),
    "HTTP, 1 a request": Case(200, a_request=1),
    "HTTP, 1,000 a request": Case(5000, a_request=1000),
    "HTTP, with examples": Case(2000, config={"examples": {}}, a_request=1000),
}


def events_of(case, events):
    traffic = Traffic()
    for number in range(events):
        yield case.edit(traffic.event(time=None if case.a_request else 1.8e9 + number / 1000))


def on_file(folder, case, events):
    """In a fork, so that its memory is its own."""
    path, config = folder / f"events.{case.format}", LIVE | case.config
    # Writing may hold all events, which must not count as the reader's memory.
    forked(lambda: WRITERS[case.format](path, events_of(case, events)))

    def work():
        parsed, source = Config.parse(config, folder), antimode.FileEvents(path)
        case.work([*islice(source, 20)], parsed)
        return timed(lambda: case.work(source, parsed))[0][1], megabytes(current_process(), "VmHWM")

    return forked(work)


def forked(work):
    ours, theirs = get_context("fork").Pipe()
    process = get_context("fork").Process(target=lambda: theirs.send(work()))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def over_http(folder, case, events):
    """The whole service's time, until it has counted them."""
    lines = map(json.dumps, events_of(case, events))
    with Antimode(folder / str(events), config=LIVE | case.config) as server:
        before = cpu_seconds([server.process])
        while body := "\n".join(islice(lines, case.a_request)):
            server.api.post("/v1/events", content=body).raise_for_status()
        server.wait_for_count(events)
        return cpu_seconds([server.process]) - before, megabytes(server.process, "VmHWM")


def measure(name, case, scale):
    lines = [*map(json.dumps, events_of(case, min(case.events, 500)))]
    baseline = timed(lambda: all(map(json.loads, lines * 5)))[0][1] / len(lines) / 5
    with TemporaryDirectory() as folder:
        Path(folder, "scorer.py").write_text(SCORER)
        run, few = over_http if case.a_request else on_file, round(case.events * scale)
        small, large = (run(Path(folder), case, events) for events in (few, 10 * few))
    each = large[0] / few / 10
    print(
        f"{name:22} {few:7,} {small[0] / few * 1e6:9,.1f} {each * 1e6:9,.1f} "
        f"{each / baseline:10.1f} {small[1]:6.0f} {large[1]:6.0f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the start of a case's name")
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    print(f"{'':22} {'events':>7} {'µs':>9} {'at 10x':>9} {'json.loads':>10} {'MB':>6} at 10x")
    for name, case in CASES.items():
        if name.startswith(tuple(options.names or [""])):
            measure(name, case, options.scale)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
