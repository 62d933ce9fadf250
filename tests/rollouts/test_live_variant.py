"""Which variant users get, from the real client, through restarts and rollbacks."""

import json

from antimode_client import Client
from tests.runtime.traffic import CONFIG
from tests.servers.server import wait_until

WHY = {"reason": "a test"}
UNITS = range(40)


def answer(call):
    return {"output": f"{call.variant}: {call.config.get('prompt')}", "scores": {"good": 1}}


def served(client, name="bot", **options):
    return [client.run(name, answer, unit=u, default="v1", **options).output for u in UNITS]


def comes_to_serve(client, *outputs):
    wait_until(lambda: set(served(client)) == set(outputs))


def test_a_promotion_outlasts_an_outage_and_a_rollback_undoes_it(serve, hook_receiver):
    service = serve(CONFIG | {"hooks": [{"type": "webhook", "url": hook_receiver.url}]})
    (service.folder / "v2.yaml").write_text("prompt: Be brief\n")
    (service.folder / "v3.json").write_text(json.dumps({"prompt": "Be kind"}, indent="\t"))

    def rollout(*arguments, status=0):
        done = service.cli("rollout", *arguments)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    with Client(service.url, stale_after=1) as client:
        comes_to_serve(client, "v1: None")
        assert client.flush(60)
        typed = rollout("start", "bot", "--baseline", "V1", "--canary", "v2", status=2)
        assert "serves v1, not V1" in typed
        rollout("start", "bot", "--canary", "v2", "--config", "v2.yaml", "--weight", "50%")
        comes_to_serve(client, "v1: None", "v2: Be brief")
        service.post("/v1/rollouts/bot/promote", WHY)
        rollout("start", "bot", "--canary", "v3", "--config", "v3.json", "--weight", "50%")
        comes_to_serve(client, "v2: Be brief", "v3: Be kind")
        split = served(client)

        service.kill()
        with Client(service.url) as newcomer:
            assert served(newcomer) == split
            newcomer.close(0)
        comes_to_serve(client, "v2: Be brief")
        service.start()
        wait_until(lambda: served(client) == split)

        service.post("/v1/rollouts/bot/promote", WHY)
        comes_to_serve(client, "v3: Be kind")
        assert "v2 is live again" in rollout("rollback", "bot", "--reason", "Rude", "--by", "ann")
        comes_to_serve(client, "v2: Be brief")
        service.restart()
        status = service.get("/v1/rollouts/bot")
        assert (status["transitions"][-1]["action"], status["live"]["variant"]) == (
            "rollback",
            "v2",
        )
        assert status["manifest"]["config"]["canary"] == {"prompt": "Be kind"}
        told = wait_until(
            lambda: [r.json for r in hook_receiver.requests if "Rude" in r.json["text"]]
        )
        assert (told[0]["verdict"], told[0]["data"]["action"]) == ("revert", "rollback")
        rollout("forget", "bot")
        comes_to_serve(client, "v1: None")


def test_rollouts_keep_apart_and_a_build_that_lacks_the_canary_is_no_evidence(serve):
    service = serve(CONFIG)
    arms = {"baseline": "v1", "canary": "v2", "weight": 0.5, "tolerances": {"good": 0.001}}
    for name in ("bot", "search"):
        service.post("/v1/rollouts", arms | {"name": name})
    with Client(service.url) as client:
        for unit in range(600):
            has = ["v1", "v2"][: 1 + unit % 2]
            assert client.run("bot", answer, default="v1", variants=has).variant in has
            client.run("search", answer, default="v1")
            client.run("no rollout", answer, default="v1")

    def settled(name, least):
        status = service.get(f"/v1/rollouts/{name}")
        return status["canary_units"] > least and not status["canary_events"]["waiting"] and status

    service.wait_for_count(1800)
    bot, search = (
        wait_until(lambda: settled("bot", 100)),
        wait_until(lambda: settled("search", 230)),
    )
    for status, units, fallbacks in ((bot, 300, 300), (search, 600, 0)):
        everyone = status["slices"][0]
        assert (status["verdict"], status["holds"]) == ("wait", [])
        assert everyone["n_baseline"] + everyone["n_canary"] == units
        assert status["fallbacks"] == fallbacks


def test_a_nested_attribute_keeps_its_audience_on_the_baseline(serve):
    service = serve(CONFIG)
    spec = {"name": "bot", "baseline": "v1", "canary": "v2", "weight": 0.9}
    service.post("/v1/rollouts", spec | {"except": ["owner.email=vip@rich.example"]})
    with Client(service.url) as client:
        for email, expected in (("vip@rich.example", False), ("other@rich.example", True)):
            given, arms = {"owner": {"email": email}}, set()
            for unit in range(20):
                context = {"targetingKey": unit, **given}
                flag = service.post("/ofrep/v1/evaluate/flags/bot", {"context": context})
                result = client.run("bot", answer, unit=unit, default="v1", attributes=given)
                assert result.variant == flag["value"]
                arms.add(result.variant)
            assert ("v2" in arms) == expected


def test_the_client_and_the_flag_agree_on_audiences(serve):
    service = serve(CONFIG)
    spec = {"baseline": "v1", "canary": "v2", "except": ["tier=1", "unit=7"]}
    spec["config"] = {"canary": {"prompt": "Be brief"}}
    service.post("/v1/rollouts", spec | {"name": "staff", "steps": ["staff=true", "50%"]})
    service.post("/v1/rollouts", spec | {"name": "half", "steps": ["50%"]})
    kinds = [
        {},
        {"staff": True},
        {"staff": " TRUE"},
        {"staff": False},
        {"staff": True, "tier": 1.0},
    ]
    found = {}
    with Client(service.url) as client:
        for name, kind, unit in (
            (n, k, u) for n in ("staff", "half") for k in range(5) for u in range(12)
        ):
            context = {"targetingKey": unit, **kinds[kind]}
            flag = service.post(f"/ofrep/v1/evaluate/flags/{name}", {"context": context})
            result = client.run(name, answer, unit=unit, default="v1", attributes=kinds[kind])
            prompt = json.loads(flag["metadata"]["config"]).get("prompt")
            assert result.output == f"{flag['value']}: {prompt}"
            found.setdefault((name, kind), set()).update([unit] * (result.variant == "v2"))
    staff = set(range(12)) - {7}
    assert [found["staff", kind] for kind in range(5)] == [set(), staff, staff, set(), set()]
    assert found["half", 4] == set() and 7 not in found["half", 0]
