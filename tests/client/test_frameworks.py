"""The client under the real SDKs, frameworks and servers that applications use."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from tests.client.provider import INPUT_TOKENS, OUTPUT_TOKENS, TEXT, TOOL
from tests.servers.antimode import Antimode
from tests.servers.server import INSTALLED, Server, program, wait_until

pytestmark = pytest.mark.slow

ROOT, APPS = Path(__file__).parents[2], Path(__file__).with_name("apps")
QUIET = {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false", "LITELLM_TELEMETRY": "False"}
ENV = QUIET | {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHONPATH": f"{ROOT / 'client'}:{APPS}:{ROOT}",
}
RUBRIC = {
    "good": {"type": "contains", "any": ["good", TEXT]},
    "no_delete": {"type": "tools", "forbid": "delete_*"},
}
SERVERS = {
    "gevent": "gunicorn -k gevent --preload --no-control-socket -w 2 -b {} web:app",
    "threads": "gunicorn --threads 4 --preload --no-control-socket -b {} web:app",
    "uwsgi": "uwsgi --master --die-on-term --processes 2 --http-socket {} --module web:app",
}


def installed(name):
    return program(str(INSTALLED / "apps/bin" / name))


@pytest.fixture(scope="module")
def agents():
    """LiteLLM fetches files whatever it is told, so it gets a network that has only loopback."""
    isolated = [program("unshare"), "--net", "--map-root-user", "sh", "-c"]
    script = f'{program("ip")} link set lo up && exec "$0" "$1"'
    command = [*isolated, script, installed("python"), APPS / "agents.py"]
    done = subprocess.run(command, env=os.environ | ENV, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout.splitlines()[-1])


def test_every_call_of_a_loop_is_seen_once(agents):
    def told(event):
        tools = [call["name"] for call in event.get("tool_calls", ())]
        return event["output"], tools, event.get("input_tokens"), event.get("output_tokens")

    found = {name: told(agents["events"][name]) for name in agents["agents"]}
    assert len(found) == 22
    assert found == dict.fromkeys(found, (TEXT, [TOOL], sum(INPUT_TOKENS), sum(OUTPUT_TOKENS)))


@pytest.mark.parametrize("way", ["by_aiohttp", "by_grpc", "by_async_grpc"])
def test_a_call_on_another_transport_that_is_not_recorded_passes_nothing(agents, way):
    event = agents["events"][f"unrecorded {way}"]
    assert (event["tool_calls"], event.get("input_tokens")) == ([{"name": ""}], None)


@pytest.mark.parametrize("cache", ["langgraph", "async", "litellm"])
def test_a_tool_call_from_a_frameworks_cache_is_seen_and_free(agents, cache):
    event = agents["events"][f"cached {cache}"]
    assert [call["name"] for call in event["tool_calls"]] == [TOOL]
    first, _ = event["model_calls"]
    assert (first["input_tokens"], first["cost_usd"]) == (0, 0)


def test_a_tool_that_returns_directly_gives_the_answer(agents):
    assert agents["events"]["direct"]["output"] == "done"


@pytest.mark.parametrize("form", ["as objects", "as dicts"])
def test_langchains_stream_of_structured_output_is_an_answer(agents, form):
    assert agents["events"][form]["output"] == {"id": 7}


def test_langgraph_streams_no_token_of_a_shadow_call(agents):
    assert agents["events"]["in a graph-shadow"]["output"] == TEXT
    assert agents["streamed"] == ["v1"]


class Web(Server):
    def __init__(self, folder, command, antimode, **env):
        super().__init__(folder)
        name, *options = command.format(self.address).split()
        env |= ENV | {"ANTIMODE_URL": antimode.url}
        variables = [f"{name}={value}" for name, value in env.items()]
        self._command = ["env", *variables, installed(name), *options]

    def command(self):
        return self._command

    def ready(self):
        return re.search("Booting worker|spawned uWSGI worker", self.log.read_text())

    def ask(self, path):
        return httpx.get(f"http://{self.address}/{path}", timeout=30, trust_env=False).text

    def kill(self):
        """Its workers would outlive a kill."""
        self.process.terminate()
        self.process.wait(60)


def mean_of(antimode, variant, metric, count):
    def row():
        rows = antimode.get("/v1/profile", variant=variant, metric=metric, slice="all")["rows"]
        return rows and rows[0]["n"] == count and rows[0]

    return wait_until(row)["mean"]


@pytest.mark.parametrize("server", SERVERS)
def test_a_forking_server_follows_the_flag_and_mirrors_outside_the_request(server, tmp_path):
    installed("gunicorn")
    with Antimode(tmp_path / "antimode", config={"rubric": RUBRIC}) as antimode:
        arms = {"name": "r", "baseline": "v1", "canary": "v2", "steps": ["shadow", 0.5]}
        antimode.post("/v1/rollouts", arms)
        with Web(tmp_path / "web", SERVERS[server], antimode) as web:
            time.sleep(1.5)  # The copy of the flags that the workers inherited is now stale.
            assert {web.ask(f"r?unit={unit}") for unit in range(20)} == {"v1"}
            assert mean_of(antimode, "v1", "good", 20) == 1
            assert mean_of(antimode, "v2 (shadow)", "good", 20) == 1


def test_no_thread_runs_when_uwsgi_forks_and_a_new_worker_has_the_saved_flags(tmp_path):
    installed("uwsgi")
    # Each request is a new worker's first.
    command = SERVERS["uwsgi"] + " --max-requests 1 --min-worker-lifetime 0"
    with (
        Antimode(tmp_path / "antimode", config={"rubric": RUBRIC}) as antimode,
        Web(tmp_path / "web", command, antimode) as web,
    ):
        assert web.ask("threads/on-import") == "1"
        antimode.post("/v1/rollouts", {"name": "r", "baseline": "v1", "canary": "v2", "weight": 0})
        time.sleep(1.5)  # The copy of the flags that the workers inherit is now stale.
        assert web.ask("r?unit=1") == "v1"
        antimode.kill()
        assert {web.ask("r?unit=1") for _ in range(3)} == {"v1"}


@pytest.mark.parametrize("options", ["--master --processes 2", "--processes 1"])
def test_a_warm_up_under_uwsgi_starts_no_thread_and_counts_once(options, tmp_path):
    installed("uwsgi")
    command = f"uwsgi {options} --die-on-term --http-socket {{}} --module web:app"
    with (
        Antimode(tmp_path / "antimode", config={"rubric": RUBRIC}) as antimode,
        Web(tmp_path / "web", command, antimode, WARM_UP="1") as web,
    ):
        assert web.ask("threads/on-import") == "1"
        arms = {"name": "s", "baseline": "v3", "canary": "v4", "steps": ["shadow", 0.5]}
        antimode.post("/v1/rollouts", arms)
        time.sleep(1.5)  # The copy of the flags that the workers inherited is now stale.
        assert {web.ask(f"s?unit={unit}") for unit in range(10)} == {"v3"}
        assert mean_of(antimode, "v4 (shadow)", "good", 10) == 1
        assert mean_of(antimode, "warm", "good", 2) == 1


def test_a_warm_up_that_found_the_service_down_is_sent_by_a_worker(tmp_path):
    installed("uwsgi")
    antimode = Antimode(tmp_path / "antimode", config={"rubric": RUBRIC})
    with Web(tmp_path / "web", SERVERS["uwsgi"], antimode, WARM_UP="1") as web, antimode:
        assert {web.ask(f"r?unit={unit}") for unit in range(10)} == {"v0"}
        assert mean_of(antimode, "v0", "good", 10) == 1
        assert mean_of(antimode, "warm", "good", 2) == 1


def test_the_typescript_page_reports_each_arms_tool_calls(provider_url, tmp_path):
    tsx = program(str(INSTALLED / "node/node_modules/.bin/tsx"))
    page = (ROOT / "docs/how-to/typescript.md").read_text()
    for name, code in re.findall(r'^```ts title="(.+?)"\n(.*?)^```', page, re.M | re.S):
        (tmp_path / name).write_text(code)
    (tmp_path / "node_modules").symlink_to(INSTALLED / "node/node_modules")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "users.ts").write_text(
        'import { answer, tracing } from "./bot.ts";\n'
        'for (let n = 0; n < 30; n++) console.log((await answer(`c${n}`, "Hi")).variant);\n'
        "await tracing.shutdown();"
    )
    exports = dict(re.findall(r"^\$ export (\w+)=(\S+)$", page, re.M))
    config = {"rubric": RUBRIC}
    with Antimode(tmp_path / "a", config=config, env={"ANTIMODE_TOKEN": "secret"}) as antimode:
        arms = {"name": "new-prompt", "baseline": "v1", "canary": "v2", "weight": 0.5}
        antimode.post("/v1/rollouts", arms)
        antimode.post("/v1/rollouts", arms | {"name": "another"})
        env = exports | {"ANTIMODE_URL": antimode.url, "ANTIMODE_INGEST_TOKEN": "secret"}
        env |= {"OPENAI_BASE_URL": provider_url, "OPENAI_API_KEY": "none"}
        served = subprocess.check_output([tsx, "users.ts"], cwd=tmp_path, env=os.environ | env)
        for variant in ("v1", "v2"):
            assert (count := served.decode().split().count(variant))
            assert mean_of(antimode, variant, "good", count) == 1
            assert mean_of(antimode, variant, "no_delete", count) == 0
        aside = wait_until(
            lambda: antimode.get("/v1/rollouts/another")["canary_events"]["set_aside"]
        )
        assert [*aside] == ["other_rollout"]
