import json
import logging
import math
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from antimode.hooks.dispatcher import send_test
from tests.hooks.support import parse, webhook
from tests.servers.receiver import HookReceiver
from tests.servers.server import wait_until

SECRET = "whsec_c2l4dGVlbiBieXRlcyBvciBtb3JlIGhlcmU="


@pytest.mark.parametrize("secret", [SECRET, "a-plain-secret"])
def test_the_standard_library_verifies_every_attempt(run, hook_receiver, monkeypatch, secret):
    monkeypatch.setenv("SECRET", secret)
    hook_receiver.replies = [500, (307, {"location": hook_receiver.url + "/elsewhere"})]
    replica = run(webhook(hook_receiver.url + "/hook", secret_env="SECRET"))
    data = {"verdict": "revert", "reason": "Schlechter für 日本語.", "interval": [0.1, math.inf]}
    sent = replica.announce("revert", data=data)
    assert replica.wait_for(state="delivered").attempts == len(hook_receiver.requests) == 3
    for request in hook_receiver.requests:
        assert (request.path, request.headers["webhook-id"]) == ("/hook", sent.id)
        payload = Webhook(secret).verify(request.body, request.headers)
        assert (payload["type"], payload["verdict"]) == ("rollout.revert", "revert")
        assert (payload["rollout"], payload["reason"]) == ("v2", data["reason"])
        assert payload["data"]["interval"] == [0.1, None]
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(request.body + b" ", request.headers)


def test_410_ends_a_delivery_until_someone_retries_it(run, hook_receiver):
    hook_receiver.replies = [410]
    replica = run(webhook(hook_receiver.url))
    replica.announce("revert")
    failed = replica.wait_for(state="failed", attempts=1)
    replica.outbox.retry(failed.id)
    assert replica.wait_for(state="delivered").attempts == 2


@pytest.mark.parametrize(
    ("header", "pause"),
    [
        (lambda: "600", 600),
        (lambda: formatdate(time.time() + 600, usegmt=True), 600),
        (lambda: "9" * 400, 3600),
        (lambda: "soon", 0),
    ],
)
def test_retry_after(run, hook_receiver, header, pause):
    hook_receiver.status = 429, {"retry-after": header()}
    replica = run(webhook(hook_receiver.url))
    replica.announce("revert")
    hook_receiver.wait_for(1)
    waiting = replica.wait_for(state="pending")
    assert waiting.next_attempt_at.timestamp() - time.time() == pytest.approx(pause, abs=60)


def test_no_secret_is_logged_stored_or_shown(run, hook_receiver, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with HookReceiver() as closed:
        monkeypatch.setenv("CLOSED", closed.url.replace("//", "//me:hunter2@") + "/hunter2")
    monkeypatch.setenv("TOKEN", "hunter2")
    hook_receiver.status = 500
    replica = run(
        webhook(hook_receiver.url + "/hunter2?key=hunter2", token_env="TOKEN"),
        {"type": "slack", "url_env": "CLOSED"},
    )
    replica.announce("revert")
    wait_until(lambda: all(delivery.last_error for delivery in replica.outbox.deliveries()))
    assert hook_receiver.requests[0].headers["authorization"] == "Bearer hunter2"
    assert "answered 500" in caplog.text and "cannot connect" in caplog.text
    seen = (caplog.text, replica.store._tables, replica.hooks, send_test(replica.hooks))
    assert "hunter2" not in repr(seen)


def test_a_receiver_that_never_answers_is_cut_off(hook_receiver):
    hook_receiver.gate.clear()
    ((_, error),) = send_test(parse(webhook(hook_receiver.url, timeout="200ms", test=True)))
    assert error.endswith("did not answer within 0.2s")


def test_observe_only_reaches_programs_on_request_and_never_as_a_verdict(run, hook_receiver):
    replica = run(
        webhook(hook_receiver.url + "/acts"),
        {"type": "command", "command": ["true"]},
        webhook(hook_receiver.url + "/watches", observed=True),
    )
    replica.announce("revert", observe_only=True)
    assert len(replica.outbox.deliveries()) == 1
    (request,) = hook_receiver.wait_for(1)
    assert (request.path, request.json["type"]) == ("/watches", "observed")
    assert request.json["data"]["would"] == "revert"
    assert b'"verdict"' not in request.body


def test_a_test_is_no_verdict_and_reaches_no_program_unasked(hook_receiver, tmp_path):
    results = send_test(
        parse(
            webhook(hook_receiver.url, test=True),
            webhook(hook_receiver.url + "/acts-on-anything"),
            {"type": "command", "command": ["touch", str(tmp_path / "rolled-back")]},
            {"type": "command", "command": ["false"], "test": True},
            webhook(secret_env="NEVER_SET"),
        )
    )
    assert [error for _, error in results] == [
        *[None] * 3,
        "the command exited with 1",
        "the environment variable NEVER_SET is not set",
    ]
    assert ["settings only" in name for name, _ in results] == [False, True, True, False, False]
    (request,) = hook_receiver.requests
    assert request.json["type"] == "test"
    assert not any(word in request.body for word in (b"verdict", b"revert", b"stop", b"rollout"))
    assert not any(tmp_path.iterdir())


def test_a_command_gets_the_payload_its_arguments_as_text_and_no_token(run, tmp_path, monkeypatch):
    for name in ("ANTIMODE_TOKEN", "JUDGE_KEY", "WANTED"):
        monkeypatch.setenv(name, "value")
    script = (
        "import json, os, sys; "
        "json.dump([json.load(sys.stdin), sys.argv[2], list(os.environ)], open(sys.argv[1], 'w'))"
    )
    command = [sys.executable, "-c", script, str(tmp_path / "seen"), "$HOME; *"]
    replica = run({"type": "command", "command": command, "pass_env": ["WANTED"]})
    replica.announce("stop", "rollout/other")
    replica.announce("revert")
    wait_until(lambda: replica.states() == [("revert", "delivered")])
    payload, argument, variables = json.loads((tmp_path / "seen").read_text())
    assert (payload["verdict"], argument) == ("revert", "$HOME; *")
    assert {"ANTIMODE_TOKEN", "JUDGE_KEY", "WANTED"} & set(variables) == {"WANTED"}


def test_a_command_need_not_read_a_large_payload(run):
    replica = run({"type": "command", "command": ["true"]})
    replica.announce("revert", text="x" * 1_000_000)
    assert replica.wait_for(state="delivered").attempts == 1


def test_a_slow_command_is_killed_with_its_children(tmp_path):
    command = ["sh", "-c", 'sleep 600 & echo $! > "$0"; wait', str(tmp_path / "child")]
    results = send_test(parse({"type": "command", "command": command, "timeout": 2, "test": True}))
    assert results[0][1] == "the command was killed after 2s"
    child = Path("/proc", (tmp_path / "child").read_text().strip(), "exe")
    wait_until(lambda: not child.exists())


def test_slack_gets_users_text_as_text(run, hook_receiver, monkeypatch):
    monkeypatch.setenv("SLACK", hook_receiver.url)
    replica = run({"type": "slack", "url_env": "SLACK"})
    replica.announce("stop", title="<@U1>", text="topic=<!channel> & co", observe_only=True)
    (request,) = hook_receiver.wait_for(1)
    assert request.json["text"] == "[observe only] &lt;@U1&gt;\ntopic=&lt;!channel&gt; &amp; co"
