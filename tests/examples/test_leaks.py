"""Only the values of declared slices leave the service, or reach a viewer."""

import json
import random
import re
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest

import antimode
from antimode.events.rules import parse_rule, rule_text
from antimode.events.slices import without_values
from tests.examples.markers import in_memory, markers_in
from tests.servers.judge import JudgeEndpoint
from tests.servers.receiver import HookReceiver
from tests.servers.server import wait_until
from tests.team.support import staged, token_for
from tests.team.test_routes import routes_of

HOME = "http://localhost/"
CONFIG = {
    "slices": ["plan"],
    "guard": {"lateness": 1, "silence": 3600, "unit_window": 1},
    "drift": {"window": "10m", "reference": "1h"},
}
THINGS = ["invoice", "password", "recipe", "playlist", "weather", "timer", "zqtopic"]
CUSTOMERS = [*(f"customer{n}" for n in range(39)), "zqhidden"]
ARGO = {"namespace": "shop", "name": "bot", "revision": "1", "baseline": "old", "canary": "new"}


def served(draw, count, broken):
    """One criterion fails for a customer, and the other for a topic."""
    for _ in range(count):
        thing, customer = draw.choice(THINGS), draw.choice(["ann", "bob", "cy", "di", "zqalerted"])
        scores = {
            "right": draw.random() > (0.9 if broken and customer == "zqalerted" else 0.02),
            "clear": draw.random() > (0.9 if broken and thing == "zqtopic" else 0.02),
        }
        who = {"variant": "v1", "customer": customer, "plan": draw.choice(["free", "paid"])}
        yield who | scores | {"id": draw.randbytes(6).hex(), "input": f"help with my {thing}"}


def tried(draw, count):
    """The canary fails one customer in forty."""
    for _ in range(count):
        variant, customer = draw.choice(["old", "new"]), draw.choice(CUSTOMERS)
        right = (variant, customer) != ("new", "zqhidden") and draw.random() > 0.1
        who = {"id": draw.randbytes(6).hex(), "variant": variant, "customer": customer}
        yield who | {"right": right, "clear": 1, "input": "zqasked"}


@pytest.fixture(scope="module")
def scene():
    with HookReceiver() as hook, JudgeEndpoint() as judge:
        rubric = {"right": {"type": "provided"}, "clear": {"type": "provided"}}
        rubric["kind"] = judge.criterion(when={"judged": "yes"})
        hooks = [{"type": "webhook", "url": hook.url, "events": ["alert", "resolved", "stop"]}]
        with staged(CONFIG | {"rubric": rubric, "hooks": hooks}) as stage:
            draw, stage.hook = random.Random(0), hook
            for minute in range(0, 46, 2):
                stage.send(served(draw, 120, broken=minute >= 30))
                stage.wait(120)

            def ask_argo():
                return stage.api.post(
                    "/v1/argo", json=ARGO | {"stage": "step", "step": 1, "weight": 50}
                )

            ask_argo()
            said = {"variant": "new", "judged": "yes", "pair": "zqpaired", "output": "bad zqanswer"}
            stage.send([said | {"id": "judged", "right": 0, "clear": 0}])
            stage.api.post("/v1/scores", json={"unit": "zqunit", "comment": "zqcomment"})
            for record in (b'{"latency_ms": "zqdead", "time": "zqdead"}', b"zqdead", b'["zqdead"]'):
                stage.service.log.append([(None, record)])
                stage.api.post("/v1/events", content=record)
            wait_until(
                lambda: stage.wait(0.1) or stage.api.get("/v1/status").json()["judge"]["judged"]
            )
            for _ in range(4):
                stage.send(tried(draw, 900))
                stage.wait(60)
            stage.argo, stage.viewer = ask_argo(), token_for(stage.api, "vic", "viewer")
            stage.reviewer = token_for(stage.api, "ray", "reviewer")
            yield stage


def seen_by(scene, headers):
    """The text of every GET route that admits them, and of all that its pages link to."""
    api = scene.api
    names = [rollout["name"] for rollout in api.get("/v1/rollouts").json()["rollouts"]]
    alerts = [alert["id"] for alert in api.get("/v1/alerts").json()["alerts"]]
    paths = [route.split()[1] for route in routes_of(api.app) if route.startswith("GET")]
    waiting = {
        urljoin(HOME, re.sub(r"\{.*?\}", name, path))
        for path in paths
        for name in (*names, *alerts, "judged")
    }
    texts, kinds = {}, set()
    while waiting:
        address = waiting.pop()
        texts[address] = api.get(address, headers=headers).text
        for link in re.findall(r'href="([^"#]+)', texts[address]):
            link = urljoin(address, unescape(link))
            # Links that differ only in their options' values lead to the same template.
            kind = urlsplit(link).path, re.sub("=[^&]*", "", urlsplit(link).query)
            if link.startswith(HOME) and link not in texts and kind not in kinds:
                kinds.add(kind)
                waiting.add(link)
    return texts


def leaks(texts):
    found = {address: markers_in([text.encode()]) for address, text in texts.items()}
    return {address: markers for address, markers in found.items() if markers}


@pytest.mark.slow
def test_hooks_and_controllers_hear_the_attribute_and_not_its_value(scene):
    heard = b"\n".join(request.body for request in scene.hook.requests).decode()
    for name in ("customer=(withheld)", "topic:(withheld)", "where customer=(withheld 1)"):
        assert name in heard
    assert "where customer=(withheld 1)" in scene.argo.text
    told = {"hook": heard, "argo": scene.argo.text, "metrics": scene.api.get("/metrics").text}
    assert leaks(told) == {}


@pytest.mark.slow
def test_a_viewer_finds_no_marker_on_any_route(scene):
    assert scene.api.get("/v1/status").json()["dead_letters"]
    texts = seen_by(scene, scene.viewer)
    assert leaks(texts) == {}
    assert "customer=(withheld)" in texts[HOME]


@pytest.mark.slow
def test_a_reviewer_sees_the_values_until_they_are_erased(scene):
    name = scene.api.get("/v1/rollouts").json()["rollouts"][0]["name"]
    found, named = leaks(seen_by(scene, scene.reviewer)), {"zqalerted", "zqtopic", "zqhidden"}
    assert found[HOME] == named
    assert found[f"{HOME}v1/alerts"] == named - {"zqhidden"}
    for path in (f"rollouts/{name}", f"v1/rollouts/{name}", f"v1/rollouts/{name}/report"):
        assert found[HOME + path] == {"zqhidden"}
    assert "zqanswer" in found[f"{HOME}v1/examples/judged"]

    def stored():
        return in_memory(scene.service.store) & named

    def erase(where):
        scene.api.post("/v1/examples/erase", json={"where": where}).raise_for_status()
        scene.wait(10)

    erase("customer=zqhidden")
    assert stored() == {"zqalerted", "zqtopic"}
    # A value or a phrase goes with the last request that has it.
    erase("plan=free")
    assert leaks(seen_by(scene, scene.reviewer))[HOME] == {"zqalerted", "zqtopic"}
    erase("plan=paid")
    assert stored() == set()
    assert HOME not in leaks(texts := seen_by(scene, scene.reviewer))
    assert not [address for address, text in texts.items() if "Internal Server Error" in text]


def test_an_audience_on_an_undeclared_attribute_is_withheld(hook_receiver):
    events = ["step", "stop", "resume", "revert", "alert"]
    hooks = [{"type": "webhook", "url": hook_receiver.url, "events": events}]
    guard = {"interval": 1, "min_duration": 0, "warmup": 0, "lateness": 1, "unit_window": 1}
    with staged({"slices": ["plan"], "hooks": hooks, "guard": guard}) as stage:
        steps = ["email=zqfirst@x.org", "email=zqsecond@x.org:1h", "50%"]
        asked = {"name": "r", "baseline": "old", "canary": "new", "steps": steps}
        asked["except"] = ["customer=zqkept", "plan=paid"]
        assert stage.api.post("/v1/rollouts", json=asked).json()["steps"][:2] == steps[:2]
        stage.wait(1)
        stage.send(
            {"id": f"{n}{variant}", "variant": variant, "email": email, "scores": {"helpful": 1}}
            for n in range(200)
            for variant, email in (("old", "other"), ("new", "zqfirst@x.org"))
        )
        viewer, reviewer = (token_for(stage.api, role, role) for role in ("viewer", "reviewer"))
        markers = {"zqfirst", "zqsecond", "zqkept"}
        for action in ("stop", "restart"):
            for _ in range(6):
                stage.wait(1)
            assert leaks(seen_by(stage, viewer)) == {}
            found = leaks(seen_by(stage, reviewer))
            for path in ("rollouts/r", "v1/rollouts/r", "v1/rollouts/r/report"):
                assert found[HOME + path] == markers
            stage.api.post(f"/v1/rollouts/r/{action}", json={"reason": "x"}).raise_for_status()
        stage.wait(1)
        assert leaks(seen_by(stage, viewer)) == {}
        heard = b"\n".join(request.body for request in hook_receiver.requests).decode()
        assert "Give new to email=(withheld audience 2)" in heard
        assert '["customer=(withheld audience 3)","plan=paid"]' in heard
        assert leaks({"hook": heard}) == {}
        assert leaks({"flag": stage.api.get("/v1/flags").text}) == {"flag": markers}


def test_a_replay_of_ones_own_file_names_the_value():
    events = [e | {"time": 1.7e9 + n / 15} for n, e in enumerate(tried(random.Random(0), 3600))]
    config = antimode.Config.parse(CONFIG | {"rubric": {"right": {"type": "provided"}}})
    result = antimode.replay(events, config, baseline="old", canary="new")
    assert "where customer=zqhidden" in json.dumps(result.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ("plan=free & customer=ann", "plan=free & customer=(withheld)"),
        ("tenant=acme", "tenant=acme"),
        ("tenant=other", "tenant=(withheld)"),
        ("age>64 & age<=70", "age=(withheld)"),
        ("input_chars>2000 & customer is absent", "input_chars>2000 & customer is absent"),
        ("input has refund & hour=noon", "input has (withheld) & hour=(withheld)"),
    ],
)
def test_a_rule_keeps_only_declared_and_measured_values(rule, told):
    assert rule_text(without_values(parse_rule(rule), ["plan", "tenant=acme"])) == told
