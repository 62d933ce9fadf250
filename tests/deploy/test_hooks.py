import base64
import json

import pytest
from standardwebhooks import Webhook

from tests.deploy.support import CONFIG
from tests.servers.antimode import Antimode
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow

SECRET = f"whsec_{base64.b64encode(b'a secret only for the tests').decode()}"


def test_a_revert_reaches_each_hook_and_a_failed_one_can_be_retried(start_server, hook_receiver):
    hooks = [
        {"type": "webhook", "url": hook_receiver.url, "secret_env": "HOOK_SECRET"},
        {"type": "command", "command": ["tee", "rollback.json"]},
    ]
    service = start_server(Antimode, config=CONFIG | {"hooks": hooks}, env={"HOOK_SECRET": SECRET})
    hook_receiver.replies = [410]
    for name, observe_only in (("watched", True), ("guarded", False)):
        spec = {"name": name, "baseline": "v1", "canary": "v2", "observe_only": observe_only}
        service.post("/v1/rollouts", spec)
    arms = [("v1", 1), ("v2", 0)]
    service.post(
        "/v1/events", [{"pair": n, "variant": v, "good": s} for n in range(200) for v, s in arms]
    )
    service.wait_for_verdict("watched", "revert")

    def settled():
        by_state = {d["state"]: d for d in service.get("/v1/deliveries")["deliveries"]}
        return by_state.keys() == {"delivered", "failed"} and by_state

    failed = wait_until(settled)["failed"]
    assert json.loads((service.folder / "rollback.json").read_text())["rollout"] == "guarded"
    assert service.cli("hooks", "retry", failed["id"]).returncode == 0
    first, again = hook_receiver.wait_for(2)
    assert first.headers["webhook-id"] == again.headers["webhook-id"]
    payload = Webhook(SECRET).verify(again.body, again.headers)
    assert (payload["verdict"], payload["rollout"]) == ("revert", "guarded")
    assert len(service.get("/v1/deliveries")["deliveries"]) == 2
