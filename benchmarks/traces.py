"""Traces and late scores through the embedded service, and the start of the command.

python -m benchmarks.traces [traces] [late] [start] [--scale 1] [--today]

Each is timed by CPU time, in today's code and in the last release, which is taken from git.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.events.otlp import spans

LAST_RELEASE = "5433c08"
CONFIG = {
    "rubric": {
        "cites": {"type": "regex", "pattern": r"\[1\]"},
        "helpful": {"type": "provided", "range": [1, 5], "wait": "1h"},
    },
    "slices": ["language"],
}
LOCAL = "http://127.0.0.1"
RECORDINGS = Path(spans.__file__).parent / "frameworks" / "recordings"
SPANS_IN_AN_EXPORT = 512
"""The default of the SDKs' batching."""
TEXT = "how do I export an invoice for my team and which plan has the higher limit "


def said(role, characters):
    return spans.messages(role, (TEXT * (characters // len(TEXT) + 1))[:characters])


def call(*tools, turns=1, characters=300):
    asked = [m for turn in range(turns) for m in said(("user", "assistant")[turn % 2], characters)]
    return spans.chat(f"{TEXT * 4}[1]", *tools, response="reply-@@@@@@@@") | {
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.request.temperature": 0.2,
        "gen_ai.response.finish_reasons": ["stop"],
    }


def served(*steps):
    """A request to a web server, which takes these steps one after another."""
    server = {"http.route": "/ask", "http.request.method": "POST", "language": "en"}
    span = partial(spans.span, int.from_bytes(b"trace-id@@@@@@@@"))
    below = [
        span(number + 2, step, parent=1, ms=(10 * number, 10 * number + 9), name="step")
        for number, step in enumerate(steps)
    ]
    return [*below, span(1, server, ms=(0, 10 * len(steps)), name="POST /ask", kind=2)]


def agent(rounds):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    calls = [
        call("search", turns=2 * n + 1) | {"gen_ai.response.id": f"r{n}"} for n in range(rounds)
    ]
    return served(*[step for made in calls for step in (made, tool)], call(turns=2 * rounds + 1))


def recorded(name):
    """What a real framework wrote of a request that called a tool."""
    runs = map(json.loads, (RECORDINGS / f"{name}.jsonl").read_text().splitlines())
    exports = next(run["exports"] for run in runs if run["scenario"] == "tools")
    scopes = [s for e in exports for r in e.get("resourceSpans", ()) for s in r["scopeSpans"]]
    own_id = {"traceId": b"trace-id@@@@@@@@".hex()}
    return [span | own_id for scope in scopes for span in scope["spans"]]


TRACES = {
    "one call, in 2 spans": (lambda: served(call()), 4000),
    "an agent, in 12 spans": (lambda: agent(5), 600),
    "an agent, in 102 spans": (lambda: agent(50), 40),
    "a prompt of 100 KB": (lambda: served(call(characters=100_000)), 300),
    "a chat of 200 turns": (lambda: served(call(turns=199)), 300),
    "LangGraph under OpenInference": (lambda: recorded("langgraph-openinference"), 200),
}


def exports(trace, count, first=0):
    """Copies of one trace, each with ids of its own, in batches as an SDK sends them."""
    one, together = spans.protobuf(spans.traces(*trace)), max(SPANS_IN_AN_EXPORT // len(trace), 1)
    copies = [one.replace(b"@@@@@@@@", b"%08d" % number) for number in range(first, first + count)]
    for start in range(0, count, together):
        export = spans.ExportTraceServiceRequest.FromString(
            b"".join(copies[start : start + together])
        )
        for other in export.resource_spans[1:]:
            export.resource_spans[0].scope_spans[0].spans.extend(other.scope_spans[0].spans)
        del export.resource_spans[1:]
        yield export.SerializeToString()


@contextmanager
def embedded():
    """The service on a clock of its own, whose loops are run by hand."""
    from fastapi.testclient import TestClient

    from antimode.config import Config
    from antimode.garbage import collecting_seldom
    from antimode.runtime.service import Service
    from antimode.web.app import create_app
    from antimode.web.settings import ServerSettings

    now = [time.time()]

    def run(*names, after=0):
        now[0] += after
        for loop in service.loops:
            while loop.name in names and loop.work():
                pass

    with TemporaryDirectory() as folder, collecting_seldom():
        service = Service.embedded(Config.parse(CONFIG), Path(folder), clock=lambda: now[0])
        service.run_once()
        with closing(service), TestClient(create_app(service, ServerSettings()), LOCAL) as api:
            yield api, run


def time_traces(name, count):
    """From the request to the events on the log. A tenth more go first, to warm up."""
    trace, headers = TRACES[name][0](), {"content-type": "application/x-protobuf"}
    warming = -(-count // 10)
    first = [*exports(trace, warming)]
    rest = [*exports(trace, count, warming)]
    with embedded() as (api, run):
        for bodies in (first, rest):
            began = time.process_time()
            for body in bodies:
                api.post("/v1/traces", content=body, headers=headers).raise_for_status()
                run("assembling traces", after=3)
            run("assembling traces", after=60)
            seconds = time.process_time() - began
        assert api.get("/v1/status").json()["otlp"]["requests"] == warming + count
    return seconds


def time_late_scores(_, count):
    """From the request until they are joined, for events that are all waiting."""

    def send(route, fields):
        for start in range(0, count, 500):
            ids = range(start, min(start + 500, count))
            body = json.dumps([{"id": f"e{n}", "variant": f"v{n % 2}", **fields} for n in ids])
            api.post(route, content=body).raise_for_status()
            run("the worker", "late scores", after=0.2)

    with embedded() as (api, run):
        api.post("/v1/rollouts", json={"name": "r", "baseline": "v0", "canary": "v1"})
        send("/v1/events", {"output": "[1]", "attributes": {"language": "en"}})
        began = time.process_time()
        send("/v1/scores", {"scores": {"helpful": 4}})
        seconds = time.process_time() - began
        rows = api.get("/v1/profile", params={"metric": "helpful"}).json()["rows"]
        assert sum(row["n"] for row in rows if row["slice"] == "all") == count
    return seconds


def in_child(source, function, name, count):
    code = f"from benchmarks import traces; print(traces.{function.__name__}({name!r}, {count}))"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment(source))
    return float(output)


def environment(source):
    return os.environ | {"PYTHONPATH": str(source)}


def report(name, count, sources, function):
    # The kernel's time for the same writes varies threefold, so the best of three turns counts.
    turns = [[in_child(source, function, name, count) for source in sources] for _ in range(3)]
    today, *released = (count / min(seconds) for seconds in zip(*turns, strict=True))
    beside = "".join(f", {today / rate:.2f} times the last release's" for rate in released)
    print(f"{name:34} {today:9,.0f} a CPU second{beside}", flush=True)


def measure_traces(sources, scale):
    for name, (_, count) in TRACES.items():
        report(name, round(count * scale), sources, time_traces)


def measure_late_scores(sources, scale):
    for count in (round(10_000 * scale), round(100_000 * scale)):
        report(f"{count:,} late scores", count, sources, time_late_scores)


def measure_start(sources, _):
    """`rollout status` asks a service that runs today's code."""
    from tests.servers.antimode import Antimode

    def seconds(source, command):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        main = [sys.executable, "-c", "from antimode.cli import main; main()", *command]
        subprocess.run(main, env=environment(source), stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with TemporaryDirectory() as folder, Antimode(Path(folder), config=CONFIG) as service:
        service.post("/v1/rollouts", {"name": "r", "baseline": "v0", "canary": "v1"})
        status = ["rollout", "status", "r", "--url", f"http://{service.address}"]
        for command in (["--help"], status):
            today, *released = (min(seconds(s, command) for _ in range(3)) for s in sources)
            beside = "".join(f", and {each:.2f} s in the last release" for each in released)
            print(f"antimode {' '.join(command[:2]):25} {today:.2f} s of CPU{beside}")


def main():
    parts = {"traces": measure_traces, "late": measure_late_scores, "start": measure_start}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1, help="Times the usual number.")
    parser.add_argument("--today", action="store_true", help="Leave out the last release.")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        sources = [Path("service").resolve()]
        if not options.today:
            archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "service"])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            sources.append(Path(folder, "service"))
        for part in options.parts:
            parts[part](sources, options.scale)


if __name__ == "__main__":
    main()
