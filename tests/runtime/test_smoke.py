"""A little of everything that leans on a library. CI also runs it on their lowest versions."""

import base64
import importlib
import pkgutil

from standardwebhooks import Webhook

import antimode
from antimode import cli
from tests.runtime.traffic import ARMS, CONFIG, pairs, row
from tests.servers.antimode import Antimode

SECRET = "whsec_" + base64.b64encode(b"only for tests, long enough").decode()
NEED_EXTRAS = {"antimode.events.files.parquet_file"}
RUBRIC = {
    "polite": {"type": "regex", "pattern": "idiot", "negate": True, "gate": True},
    "formed": {"type": "json"},
    "brief": {"type": "python", "function": "scorers:brief"},
}


def test_every_module_and_command_loads():
    modules = pkgutil.walk_packages(antimode.__path__, "antimode.")
    assert all(importlib.import_module(m.name) for m in modules if m.name not in NEED_EXTRAS)
    assert all(map(cli.load_command, cli.COMMANDS))


def test_the_service_scores_reverts_and_reports(start_server, hook_receiver):
    hook = {"type": "webhook", "url": hook_receiver.url, "secret_env": "SECRET"}
    service = start_server(
        Antimode,
        config=CONFIG | {"rubric": CONFIG["rubric"] | RUBRIC, "hooks": [hook]},
        env={"SECRET": SECRET},
        files={"scorers.py": "def brief(output):\n    return len(output) < 9\n"},
    )
    service.post("/v1/rollouts", ARMS)
    usage = {"model": "gpt-4o", "input_tokens": 9, "output_tokens": 9}
    service.post("/v1/events", pairs(50, output="{}", latency_ms=5, **usage))
    service.post("/v1/events", {"variant": "v2", "output": "idiot"})
    (request,) = hook_receiver.wait_for(1)
    assert Webhook(SECRET).verify(request.body, request.headers)["verdict"] == "revert"
    assert [row(service, "v1", name)["n"] for name in (*RUBRIC, "cost")] == [50] * 4
    assert "antimode_rollout" in service.api.get("/metrics").text
    for path in ("/", "/rollouts", "/rollouts/v2", "/distributions", "/openapi.json"):
        assert service.api.get(path).status_code == 200
    assert "REVERT" in service.cli("rollout", "status", "v2").stdout
    assert service.cli("rollout", "--help").returncode == 0
