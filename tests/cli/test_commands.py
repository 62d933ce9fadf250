import json

import pytest

from tests.runtime.traffic import CONFIG, pairs
from tests.servers.antimode import Antimode, run_cli

pytestmark = pytest.mark.slow

ARMS = ("--baseline", "v1", "--canary", "v2")


@pytest.fixture
def run(tmp_path):
    (tmp_path / "antimode.yaml").write_text(json.dumps(CONFIG))

    def command(name, events, *options):
        (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
        return run_cli(name, "events.jsonl", *options, cwd=tmp_path)

    return command


@pytest.mark.parametrize("command", ["compare", "replay"])
def test_the_exit_code_is_the_verdict(run, command, tmp_path):
    for events, verdict, code in (
        (pairs(700), "promote", 0),
        (pairs(700, canary=0.5), "revert", 1),
        (pairs(20), "wait", 3),
    ):
        done = run(command, events, *ARMS, "--json", "--report", "report.md")
        assert (json.loads(done.stdout)["verdict"], done.returncode) == (verdict, code)
        assert (tmp_path / "report.md").read_text().startswith(f"# v2 against v1: {verdict}")


def test_a_bad_row_names_file_line_and_field_and_exits_2(run):
    done = run("profile", [{"good": 1}, {"good": 1, "latency_ms": -5}])
    assert done.returncode == 2
    assert done.stderr.startswith("antimode: events.jsonl, line 2: ")
    assert "latency_ms" in done.stderr
    assert run("replay", [], *ARMS).returncode == 2


def test_score_tells_unscored_from_zero(run):
    lines = run("score", [{"id": 1, "good": 0}, {"id": 2}]).stdout.splitlines()
    assert [json.loads(line)["scores"] for line in lines] == [{"good": 0}, {"good": None}]


def test_profile_draws_histograms_and_shows_users_text_as_text(run):
    shown = run("profile", pairs(100, canary=0.5, language="[red]x\x1b[2J")).stdout
    assert "language=[red]x" in shown
    assert "\x1b" not in shown
    assert "█" in shown


def test_init_writes_a_working_configuration_and_overwrites_nothing(tmp_path):
    assert run_cli("init", cwd=tmp_path).returncode == 0
    scored = run_cli("score", "-", cwd=tmp_path, input='{"output": "hello"}')
    assert json.loads(scored.stdout)["scores"] == {"answered": 1}
    assert run_cli("init", cwd=tmp_path).returncode == 2


def test_a_deploy_script_drives_a_rollout(start_server):
    service = start_server(Antimode, config=CONFIG, env={"ANTIMODE_TOKEN": "for-people"})

    def rollout(*arguments):
        return service.cli("rollout", *arguments)

    assert rollout("start", "v2", *ARMS, "--record", "canary.prompt=v7").returncode == 0
    assert rollout("watch", "v2", "--timeout", "1ms").returncode == 3
    assert rollout("stop", "v2", "--reason", "a ticket came in", "--by", "ana").returncode == 0
    assert rollout("watch", "v2").returncode == 1
    assert rollout("resume", "v2", "--reason", "unrelated").returncode == 0
    service.post("/v1/events", pairs(700))
    assert rollout("watch", "v2").returncode == 0
    assert "promote" in rollout("list").stdout
    assert "Stop by ana: a ticket came in" in rollout("status", "v2").stdout
    late = rollout("revert", "v2", "--reason", "second thoughts")
    assert (late.returncode, "final" in late.stderr) == (2, True)
    assert service.get("/v1/rollouts/v2")["manifest"]["variants"] == {"v2": {"prompt": "v7"}}
    service.post("/v1/rollouts", {"name": "v2", "baseline": 1, "canary": 2, "observe_only": True})
    service.post("/v1/rollouts/v2/revert", {"reason": "a drill"})
    assert rollout("watch", "v2").returncode == 3
    service.kill()
    assert rollout("watch", "v2").returncode == 2
