"""The client against the real service, with nothing but the ingest token."""

import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import httpx
import pytest

from antimode import Config
from antimode.runtime.service import Service
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from antimode_client import Client
from tests.runtime.traffic import QUICK
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow

RUBRIC = {"good": {"type": "contains", "any": ["good"]}, "thumbs": {"type": "feedback"}}
FORKING = """
import os, sys
from antimode_client import Client

client = Client(sys.argv[1], "ingest")
client.report(variant="before the fork")
if child := os.fork():
    os.waitpid(child, 0)
client.run("forking", lambda call: "good", default="v0")
assert "antimode" not in sys.modules and "numpy" not in sys.modules
"""
POOL = """
import multiprocessing, sys
from antimode_client import Client

client = Client(sys.argv[1], "ingest")

def ask(unit):
    client.run("pool", lambda call: "good", unit=unit, default="v0")

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    child = context.Process(target=ask, args=(0,))
    child.start()
    child.join()
    with context.Pool(2) as pool:
        pool.map(ask, range(9))
"""
TERMINATED = """
import multiprocessing, os, signal, sys
from antimode_client import Client, outbox, reader

client, put = Client(sys.argv[1], "ingest"), outbox.Outbox.put
reader.Reader.work = lambda self: None
outbox.Outbox.put = lambda *given: os.kill(os.getpid(), signal.SIGTERM) or put(*given)
ask = lambda: client.run("pool", lambda call: "good", default="v0")
child = multiprocessing.get_context("fork").Process(target=ask, daemon=True)
child.start()
child.join()
"""
FROZEN = """
import sys, time
from antimode_client import Client

with Client(sys.argv[1], "ingest", shadow_timeout=2) as client:
    client.run("frozen", lambda c: time.sleep(c.shadow) or "good", default="v0", mirror=True)
    print(flush=True)
print(client.stats.sent)
"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    server = Server(ServerSettings(port=0, token="full", ingest_token="ingest"))
    config = Config.parse({"name": "bot", "rubric": RUBRIC, "guard": QUICK})
    headers = {"Authorization": "Bearer full"}
    with (
        Service.embedded(config, tmp_path_factory.mktemp("data")) as service,
        server.in_background(service),
        httpx.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as api,
    ):

        def start(name, **options):
            spec = {"name": name, "baseline": f"{name}-1", "canary": f"{name}-2"}
            api.post("/v1/rollouts", json=spec | options).raise_for_status()
            wait_until(lambda: name in api.get("/v1/flags").json()["flags"])

        def row(variant, metric):
            query = {"variant": variant, "metric": metric, "slice": "all"}
            return (api.get("/v1/profile", params=query).json()["rows"] or [{"n": 0}])[0]

        yield SimpleNamespace(url=server.url, api=api, start=start, row=row)


def test_arms_and_mirroring_agree_with_the_flag(live):
    live.start("split", weight=0.3)
    live.start("mirrored", steps=["shadow", 0.5], mirror=0.4)
    units, mirrored = [*range(40), "Zoë", " a/b "], set()

    def flag(name, unit):
        body = {"context": {"targetingKey": unit}}
        return live.api.post(f"/ofrep/v1/evaluate/flags/{name}", json=body).json()

    def answer(call):
        mirrored.update([call.unit] * call.shadow)
        return "good"

    with Client(live.url, "ingest", max_shadows=100) as client:
        arms = [client.run("split", answer, unit=u, default="v0").variant for u in units]
        for unit in units:
            client.run("mirrored", answer, unit=unit, default="v0", mirror=True)
    assert arms == [flag("split", unit)["value"] for unit in units]
    assert set(arms) == {"split-1", "split-2"}
    assert mirrored == {str(u) for u in units if flag("mirrored", u)["metadata"]["shadow"]} != set()


def test_a_bad_canary_is_reverted_unseen_and_feedback_finds_the_answer_that_was_seen(live):
    live.start("bad", steps=["shadow", 0.5])

    def answer(call):
        return "bad" if call.variant == "bad-2" else "good"

    with Client(f"{live.url}/apps/bot", "ingest", max_shadows=200) as client:
        results = [client.run("bad", answer, default="v0", mirror=True) for _ in range(200)]
        client.feedback(results[0].id, thumbs=1)
        wait_until(lambda: live.api.get("/v1/rollouts/bad").json()["verdict"] == "revert")
        wait_until(lambda: not client._flags._known["bad"].mirror)
    assert {result.output for result in results} == {"good"}
    assert (client.stats.sent, client.stats.rejected) == (401, 0)
    wait_until(lambda: live.row("bad-1", "thumbs")["n"] == 1)


def test_a_forked_child_sends_its_own_events_and_an_exit_flushes(live):
    live.start("forking", weight=0)
    before = live.api.get("/v1/status").json()["accepted"]
    subprocess.run([sys.executable, "-c", FORKING, live.url], check=True, timeout=120)
    assert live.api.get("/v1/status").json()["accepted"] == before + 3
    wait_until(lambda: live.row("forking-1", "good")["n"] == 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_children_of_multiprocessing_lose_no_event(live, method, tmp_path):
    before = live.api.get("/v1/status").json()["accepted"]
    (tmp_path / "pool.py").write_text(POOL)
    subprocess.run(
        [sys.executable, tmp_path / "pool.py", live.url, method], check=True, timeout=120
    )
    assert live.api.get("/v1/status").json()["accepted"] == before + 10


def test_a_worker_that_is_terminated_while_it_makes_an_event_still_sends_it(live):
    before = live.api.get("/v1/status").json()["accepted"]
    subprocess.run([sys.executable, "-c", TERMINATED, live.url], check=True, timeout=120)
    assert live.api.get("/v1/status").json()["accepted"] == before + 1


def test_a_frozen_process_does_not_blame_the_canary(live):
    live.start("frozen", steps=["shadow", 0.5])
    with subprocess.Popen([sys.executable, "-c", FROZEN, live.url], stdout=subprocess.PIPE) as app:
        app.stdout.readline()
        app.send_signal(signal.SIGSTOP)
        time.sleep(3)
        app.send_signal(signal.SIGCONT)
        assert app.stdout.read() == b"2\n"
    wait_until(lambda: live.row("frozen-1", "good")["n"])
    wait_until(lambda: "frozen-2 (shadow)" in live.api.get("/v1/status").text)
    assert [live.row("frozen-2 (shadow)", name)["n"] for name in ("errors", "good")] == [0, 0]


def test_a_shadow_step_that_no_client_may_mirror_says_so_at_once(live):
    live.start("unasked", steps=["shadow", 0.5])
    with Client(live.url, "ingest") as client:
        client.run("unasked", lambda call: "good", default="v0")
    wait_until(lambda: "`mirror=True`" in live.api.get("/v1/rollouts/unasked").json()["reason"])
