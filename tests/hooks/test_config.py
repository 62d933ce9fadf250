import pytest
from pydantic import ValidationError

from antimode.backends.memory import MemoryStore
from antimode.errors import InputError
from tests.hooks.support import Replica, parse, webhook


@pytest.mark.parametrize(
    ("hook", "complaint"),
    [
        ({"type": "webhok"}, "did you mean 'webhook'"),
        ({"url": "x"}, "needs a type"),
        (webhook(secret="hunter2"), "did you mean 'secret_env'"),
        (webhook(secret_env="whsec_hunter2"), "not its value"),
        (webhook(events=["reverted"]), "did you mean 'revert'"),
        (webhook(events=[]), "expected a list of events"),
        (webhook("127.0.0.1/hunter2"), "starts with http"),
        (webhook("http://127.0.0.1:99999"), "starts with http"),
        (webhook("http://me:hunter2@127.0.0.1"), "url_env"),
        ({"type": "webhook"}, "either url or url_env"),
        ({"type": "slack", "url": "http://127.0.0.1/hunter2"}, "did you mean 'url_env'"),
        ({"type": "command", "command": "rollback hunter2"}, "no shell"),
        ({"type": "alertmanager", "url_env": "A", "events": ["resolved"]}, "can fire"),
    ],
)
def test_a_mistake_is_explained_without_quoting_a_secret(hook, complaint):
    with pytest.raises(ValidationError) as refusal:
        parse(hook)
    (error,) = refusal.value.errors()
    assert complaint in error["msg"]
    assert "hunter2" not in error["msg"]


def test_identity_survives_reordering_and_other_settings():
    one, two = parse(webhook("http://127.0.0.1/one"), webhook("http://127.0.0.1/two"))
    again = parse(webhook("http://127.0.0.1/two", events="stop"), webhook("http://127.0.0.1/one"))
    assert [hook.identity for hook in again] == [two.identity, one.identity]


def test_twins_need_names():
    with pytest.raises(ValidationError, match="name of its own"):
        parse(webhook(), webhook())
    assert parse(webhook(), webhook(name="second"))[1].identity == "second"


@pytest.mark.parametrize(
    ("hook", "value", "complaint"),
    [
        (webhook(secret_env="VALUE"), "", "VALUE is not set"),
        (webhook(secret_env="VALUE"), "hunter2xx", "must hold base64"),
        (webhook(secret_env="VALUE"), "whsec_", "must hold base64"),
        (webhook(token_env="VALUE"), "hunter2\nmore", "one line"),
        ({"type": "slack", "url_env": "VALUE"}, "hunter2", "does not hold an HTTP URL"),
        ({"type": "command", "command": ["./missing"]}, "", "missing or not executable"),
        ({"type": "command", "command": ["true"], "pass_env": ["VALUE"]}, "", "VALUE is not set"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_at_start(monkeypatch, hook, value, complaint):
    monkeypatch.setenv("VALUE", value)
    with pytest.raises(InputError, match=complaint) as refusal:
        Replica(MemoryStore(), hook)
    assert "hunter2" not in str(refusal.value)
