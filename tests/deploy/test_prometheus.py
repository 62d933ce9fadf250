"""The shipped rules, dashboards and scrape configuration, on a real Prometheus and Alertmanager."""

import json
import os
import re
import subprocess

import pytest

from tests.deploy.support import ROOT, TOKENS, bearer, documents
from tests.servers.antimode import ANTIMODE, Antimode
from tests.servers.prometheus import Alertmanager, Prometheus
from tests.servers.server import program, wait_until

pytestmark = pytest.mark.slow

RULES = ROOT / "deploy/prometheus/rules.yml"
ALERTS = {rule["alert"]: rule for rule in documents(RULES)[0]["groups"][0]["rules"]}
BOARDS = [json.loads(path.read_text()) for path in sorted(ROOT.glob("dashboards/*.json"))]
CHOICES = {
    "__rate_interval": "1m",
    "job": "antimode",
    "application": "",
    "rollout": "new-retriever",
    "metric": "faithful",
    "variant": "v1",
    "criterion": "faithful",
    "slice": "language=de",
}


def promtool(*arguments, input=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_has_a_unit_test_that_passes_and_a_runbook():
    totals_tests = ROOT / "deploy/prometheus/rules.test.yml"
    promtool("test", "rules", totals_tests)
    cases = [
        case for test in documents(totals_tests)[0]["tests"] for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == ALERTS.keys()
    runbooks = (ROOT / "docs/operate/runbooks.md").read_text()
    for name, rule in ALERTS.items():
        assert f"\n## {name}\n" in runbooks
        assert rule["annotations"]["runbook"] == f"docs/operate/runbooks.md#{name.lower()}"


def test_composes_alertmanager_configuration_is_valid():
    config = ROOT / "deploy/compose/alertmanager.yml"
    subprocess.run([program("amtool"), "check-config", config], check=True)


@pytest.fixture
def stack(start_server, tmp_path):
    """Compose's services and its Prometheus configuration, with this test's addresses."""
    alertmanager = start_server(Alertmanager)
    demo = documents("service/antimode/demo/antimode.yaml")[0]
    hooks = [{"type": "alertmanager", "urls": [alertmanager.url]}]
    service = start_server(Antimode, config=demo | {"hooks": hooks}, env=TOKENS)
    config = documents("deploy/compose/prometheus.yml")[0]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"], config["global"]
    job["static_configs"] = [{"targets": [service.address]}]
    job["authorization"]["credentials_file"] = token = tmp_path / "token"
    token.write_text(TOKENS["ANTIMODE_METRICS_TOKEN"])
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager.address]
    config["rule_files"] = [RULES]
    config["global"] = dict.fromkeys(["scrape_interval", "evaluation_interval"], "2s")
    return service, start_server(Prometheus, config=config), alertmanager


def queries():
    for board in BOARDS:
        for variable in board["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            yield series.removesuffix("}") + f'{"," if "{" in series else "{"}{label}="${label}"}}'
        yield from (target["expr"] for panel in board["panels"] for target in panel["targets"])


def test_the_demo_fills_every_dashboard_and_its_alerts_fire_and_resolve(stack):
    service, prometheus, alertmanager = stack
    unanswered = {re.sub(r"\$(\w+)", lambda m: CHOICES[m[1]], query) for query in queries()}

    def firing(name, rollout):
        """Who says so: the hook labels its alert with a subject, and Prometheus with a job."""
        alerts = [alert["labels"] for alert in alertmanager.firing()]
        ours = [a for a in alerts if (a["alertname"], a.get("rollout")) == (name, rollout)]
        return {"prometheus" if "job" in labels else "hook" for labels in ours}

    def all_answered():
        for query in list(unanswered):
            if any(series["value"][1] != "NaN" for series in prometheus.query(query)):
                unanswered.remove(query)
        return not unanswered

    command = [ANTIMODE, "demo", "--url", service.url, "--repeat"]
    with subprocess.Popen(command, env=os.environ | TOKENS, stdout=subprocess.DEVNULL) as demo:
        try:
            wait_until(lambda: len(firing("AntimodeRolloutReverted", "new-retriever")) == 2, 240)
            wait_until(all_answered)
        except TimeoutError:
            all_answered()
            pytest.fail(f"no alert on the revert, or no data for: {unanswered}")
        finally:
            demo.kill()

    exposition = service.api.get("/metrics", headers=bearer("METRICS")).text
    promtool("check", "metrics", input=exposition)
    named = set(re.findall(r"antimode_\w+", RULES.read_text()))
    assert all(f"# TYPE {name} " in exposition for name in named)

    service.post("/v1/rollouts", {"name": "held", "baseline": "a", "canary": "b"})
    service.post("/v1/rollouts/held/stop", {"reason": "a test"})
    wait_until(lambda: firing("AntimodeRolloutStopped", "held") == {"prometheus", "hook"})
    service.post("/v1/rollouts/held/resume", {"reason": "a test"})
    wait_until(lambda: not firing("AntimodeRolloutStopped", "held"))
