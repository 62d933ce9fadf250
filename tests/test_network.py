"""Secrets for this machine must not go to the proxy that the environment names."""

import json

import httpx
import pytest

from antimode.network import unproxied
from tests.servers.antimode import run_cli
from tests.servers.receiver import HookReceiver


@pytest.fixture
def proxy(monkeypatch):
    with HookReceiver() as receiver:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
            monkeypatch.setenv(name, receiver.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "")
        yield receiver


@pytest.mark.parametrize("host", ["LocalHost", "127.0.0.1", "127.0.0.9", "[::1]", "0.0.0.0"])
def test_only_other_hosts_are_proxied(proxy, host):
    own = f"http://{host}:{httpx.URL(proxy.url).port}"
    with httpx.Client(mounts=unproxied([own, "http://x.invalid"])) as client:
        client.post("http://x.invalid/", content=b"1")
        assert client._transport_for_url(httpx.URL(own)) is client._transport
    assert [request.path for request in proxy.requests] == ["http://x.invalid/"]


@pytest.mark.slow
def test_commands_hooks_and_judges_call_loopback_directly(proxy, hook_receiver, judge, tmp_path):
    faithful = {"type": "judge", "url": judge.url, "model": "m", "question": "Is it right?"}
    hook = {"type": "webhook", "url": hook_receiver.url, "test": True}
    config = {"rubric": {"faithful": faithful}, "hooks": [hook]}
    (tmp_path / "antimode.yaml").write_text(json.dumps(config))
    (tmp_path / "e.jsonl").write_text('{"variant": "v1", "input": "Hi", "output": "Hello"}')
    options = {"cwd": tmp_path, "env": {"ANTIMODE_TOKEN": "secret"}}
    run_cli("token", "revoke", "ann", "--url", hook_receiver.url, **options)
    run_cli("hooks", "test", **options)
    run_cli("score", "e.jsonl", **options)
    assert (len(hook_receiver.requests), bool(judge.calls), proxy.requests) == (2, True, [])
