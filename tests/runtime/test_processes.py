"""The real command, with scoring processes and with its roles apart."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from antimode.cli import app
from tests.servers.antimode import Antimode
from tests.servers.deployment import fresh_name, replica_env
from tests.servers.server import program, wait_until

pytestmark = pytest.mark.slow

SCORERS = """
import os, pathlib, time

def noted(event):
    pathlib.Path(__file__).with_name(f"{os.getppid()}.scored").touch()
    time.sleep(0.002)
    return 1.0

def hangs(event):
    time.sleep(600)
"""
GATE = {"safe": {"type": "regex", "pattern": "secret", "negate": True, "gate": True}}
ROLLOUT = {"name": "r", "baseline": "old", "canary": "new", "weight": 0.5}


def rubric(function):
    return {"own": {"type": "python", "function": f"scorers:{function}", "timeout": 600}}


def is_running(pid):
    listed = subprocess.run(
        [program("ps"), "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    )
    return listed.stdout.strip()[:1] not in ("", "Z")


@pytest.fixture(params=["embedded", "kafka"])
def backend(request):
    if request.param == "embedded":
        return {}
    return replica_env(*map(request.getfixturevalue, ("kafka_server", "redis_server")), shards=2)


def scoring_processes(service):
    return [int(path.stem) for path in service.folder.glob("*.scored")]


def test_counts_stay_exact_when_a_child_is_killed_and_none_outlives_its_parent(tmp_path, backend):
    config = {"name": fresh_name(), "rubric": rubric("noted")}
    given = {"options": ["--workers", "2"], "env": backend, "files": {"scorers.py": SCORERS}}
    with Antimode(tmp_path, config=config, **given) as service:
        service.post("/v1/events", [{"output": "fine"}] * 1500)
        wait_until(lambda: len(scoring_processes(service)) == 2)
        os.kill(scoring_processes(service)[0], signal.SIGKILL)
        service.post("/v1/events", [{"output": "fine"}] * 500)
        status = service.wait_for_count(2000)
        assert (status["counted"], status["unscored"], status["dead_letters"]) == (2000, 0, 0)
        assert sum(map(is_running, scoring_processes(service))) == 2
    wait_until(lambda: not any(map(is_running, scoring_processes(service))))


def test_a_backlog_behind_a_hung_scorer_delays_no_other_applications_verdict(tmp_path, backend):
    stuck, sound = fresh_name(), fresh_name()
    files = {
        "scorers.py": SCORERS,
        "stuck.yaml": json.dumps({"name": stuck, "rubric": rubric("hangs")}),
    }
    given = {"options": ["-c", "."], "env": backend, "files": files}
    with Antimode(tmp_path, config={"name": sound, "rubric": GATE}, **given) as service:
        for name in (stuck, sound):
            service.post(f"/apps/{name}/v1/rollouts", ROLLOUT)
        service.post(f"/apps/{stuck}/v1/events", [{"variant": "new", "output": "fine"}] * 5000)
        service.post(f"/apps/{sound}/v1/events", {"variant": "new", "output": "a secret"})
        wait_until(lambda: service.get(f"/apps/{sound}/v1/rollouts/r")["verdict"] == "revert")
        assert service.get(f"/apps/{stuck}/v1/status")["backlog"] == 5000

        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda: f"{stuck} now runs with" in service.log.read_text())
        service.process.terminate()
        assert service.process.wait(60) == 0


def test_roles_run_apart(tmp_path, backend):
    config = {"name": fresh_name(), "rubric": GATE, "limits": {"max_lag": "10m"}}
    with ExitStack() as running:

        def start(role):
            options = ["--role", role]
            return running.enter_context(
                Antimode(tmp_path, config=config, options=options, env=backend)
            )

        api = start("api")
        api.post("/v1/rollouts", ROLLOUT)
        api.post("/v1/events", {"variant": "new", "output": "a secret"})
        status = api.get("/v1/status")
        assert (status["counted"], status["backlog"]) == (0, 1)
        assert start("worker").api.post("/v1/events", json={}).status_code == 404
        api.wait_for_count(1)
        assert api.get("/v1/rollouts/r")["verdict"] == "wait"
        start("jobs")
        api.wait_for_verdict("r", "revert")
        for _ in range(20):
            api.post("/v1/events", [{"output": "fine"}] * 100)
        assert api.wait_for_count(2001)["counted"] == 2001
        if not backend:
            second = ["serve", "--role", "worker", "--port", "0", "--data-dir", "data"]
            assert "already has a worker" in api.cli(*second).stderr


def test_an_unknown_role_is_refused():
    assert "'worker'?" in str(CliRunner().invoke(app, ["serve", "--role", "wroker"]).exception)
