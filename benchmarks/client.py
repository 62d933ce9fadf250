"""What the client adds to a request, against the same function called directly.

    python benchmarks/client.py [REQUESTS]

The service runs in a process of its own. Exits 1 if the 99th percentile added is a millisecond,
or a revert takes two seconds to arrive.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from openai.types.chat import ChatCompletionChunk

from antimode_client import Call, Client
from tests.client.provider import chat
from tests.servers.antimode import Antimode

CONFIG = {"rubric": {"answered": {"type": "regex", "pattern": r"\S"}}}
CHAT = [{"role": "user", "content": "Where is my order? " * 10}] * 6
LONG = 1000
"""Pieces of a long stream, which are all there at once."""
LONG_WAIT = 0.02
"""Seconds that its model takes. That is 50,000 pieces a second for the background to read."""
BURSTS, TURNS = 20, 20
ROLLOUTS = {"split": {"weight": 0.5}, "shadow": {"steps": ["shadow", 0.5]}}


def as_they_come(chunk):
    """The SDK's objects, each made as it is asked for, in bursts over `2 * LONG_WAIT`."""
    began = time.perf_counter()
    for burst in range(1, BURSTS + 1):
        time.sleep(max(0, began + 2 * LONG_WAIT * burst / BURSTS - time.perf_counter()))
        for _ in range(LONG // BURSTS):
            yield ChatCompletionChunk(**chunk)


def model(streamed, pieces=50, passed_on=lambda: None):
    """A tool call and then an answer. No network adds noise."""
    replies = [chat(turn, "m", streamed) for turn in (0, 1)]
    if streamed:
        replies[1][:-2] = replies[1][:1] * pieces
        bodies = [[f"data: {json.dumps(c)}\n\n".encode() for c in reply] for reply in replies]
    else:
        bodies = [[json.dumps(reply).encode()] for reply in replies]
    headers = {"content-type": "text/event-stream" if streamed else "application/json"}

    def reply(request):
        return httpx.Response(200, headers=headers, content=iter(bodies[int(request.content)]))

    http = httpx.Client(transport=httpx.MockTransport(reply))

    def loop():
        for turn in "01":
            with http.stream("POST", "http://model", content=turn) as response:
                list(response.iter_bytes())
        return passed_on()

    return loop


def overheads(ask, requests, work=lambda: None, wait=0.002):
    """Each request's time outside of the function's wait, which is as a model's caller has."""
    inside, spent = {}, []

    def answer(call):
        began = time.perf_counter()
        time.sleep(wait)
        inside[call.shadow] = time.perf_counter() - began
        return work() or "It is on its way. " * 30

    for number in range(requests):
        began = time.perf_counter()
        if not isinstance(output := ask(answer, number), str):
            for _ in output:
                pass
        spent.append(time.perf_counter() - began - inside[False])
    return np.array(spent) * 1e6


def time_to_learn(service, client):
    """The longest of ten reverts, from the service's reply until the client serves the baseline."""

    def wait_for(variant):
        began = time.perf_counter()
        while client.run("reverted", lambda call: "ok", default="old").variant != variant:
            time.sleep(0.01)
        return time.perf_counter() - began

    delays = []
    for attempt in range(10):
        arms = {"name": "reverted", "baseline": "old", "canary": "new", "weight": 0.999999}
        service.post("/v1/rollouts", arms)
        wait_for("new")
        time.sleep(attempt / 20)
        service.post("/v1/rollouts/reverted/revert", {"reason": "A benchmark"})
        delays.append(wait_for("old"))
    return max(delays)


def main(requests):
    requests -= requests % TURNS
    with tempfile.TemporaryDirectory() as folder, Antimode(folder, config=CONFIG) as service:
        for name, options in ROLLOUTS.items():
            arms = {"name": name, "baseline": f"{name}-1", "canary": f"{name}-2"}
            service.post("/v1/rollouts", arms | options)
        chunk = chat(1, "m", streamed=True)[0]
        chunks = [ChatCompletionChunk(**chunk) for _ in range(LONG)]
        few = requests // 3 // TURNS * TURNS
        loops = {
            "two model calls": (requests, model(False)),
            "two streams": (requests, model(True)),
            "a long stream": (few, model(True, LONG), LONG_WAIT),
            "passed on, text": (few, model(True, LONG, (["word "] * LONG).__iter__), LONG_WAIT),
            "passed on, SDK's": (few, model(True, LONG, chunks.__iter__), 2 * LONG_WAIT),
            "as they come": (few, model(True, LONG, lambda: as_they_come(chunk))),
        }

        def directly(*load):
            return overheads(lambda answer, _: answer(Call("v1", CHAT)), *load)

        client = Client(service.url, state_dir=Path(folder, "flags"))

        def through(name, *load):
            def ask(answer, unit):
                options = {"unit": unit, "default": f"{name}-1", "mirror": True}
                return client.run(name, answer, input=CHAT, **options).output

            return overheads(ask, *load)

        def in_turns(count, *load):
            """Both ways in short turns, so that the machine's slow spells meet them alike."""
            turns = []
            for _ in range(TURNS):
                spent = through("split", count // TURNS, *load)
                client.flush(60)
                turns.append((spent, directly(count // TURNS, *load)))
            return np.hstack(turns)

        floor, floors = np.percentile(directly(requests), [50, 99]), {}
        measured = {name: through(name, requests) for name in ROLLOUTS}
        for name, load in loops.items():
            measured[name], direct = in_turns(*load)
            floors[name] = np.percentile(direct, [50, 99])
        client.flush(60)
        print(client.stats)
        assert client.stats.sent + client.stats.shadows_skipped == 5 * requests + 4 * few
        delay = time_to_learn(service, client)
        service.kill()
        measured["service down"] = through("split", requests)
        client.close(0)
    print(f"{'direct call':16} median {floor[0]:5.0f} us, p99 {floor[1]:5.0f} us")
    worst = 0
    for name, spent in measured.items():
        added = np.percentile(spent, [50, 99]) - floors.get(name, floor)
        worst = max(worst, added[1])
        print(f"{name:16} median {added[0]:+5.0f} us, p99 {added[1]:+5.0f} us")
    print(f"A revert is learnt within {delay:.2f} s")
    return int(worst >= 1000 or delay >= 2)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 5000))
