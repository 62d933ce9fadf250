"""What comes back from a backup, on a clock of the test's own."""

import io
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from antimode.backends.log import Cursor
from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.backups import file
from antimode.backups.file import Backup, backup_of
from antimode.backups.first_start import complete_restore
from antimode.backups.restore import NotEmptyError, restore
from antimode.errors import InputError, UnavailableError
from antimode.rollouts.store import Rollouts
from antimode.runtime.service import Service
from antimode.state.tables import POSITIONS, TRACES
from antimode_client.flags import Flags
from antimode_client.saved import SavedCopy
from tests.stage import UnkeyedLog
from tests.team.support import client_of, logged, staged, token_for

WHY = {"reason": "a test"}
QUICK = {"interval": 1, "min_duration": 0, "warmup": 0, "lateness": 1}


@pytest.fixture
def stage(hook_receiver):
    hook = {
        "type": "webhook",
        "url": hook_receiver.url,
        "events": ["stop", "promote", "revert", "resume"],
    }
    with staged({"hooks": [hook], "guard": QUICK}) as stage, ExitStack() as stage.later:
        yield stage


def backup(stage):
    return Backup(io.BytesIO(stage.api.post("/v1/backup").raise_for_status().content), "it")


def serve(stage, store, shards=3):
    stage.service = Service(stage.service.config, UnkeyedLog(shards, store.now), store)
    stage.later.enter_context(closing(stage.service))
    stage.api = client_of(stage.service)


def come_back(stage, taken, **options):
    report = restore(taken, store := MemoryStore(lambda: stage.now), "ana", **options)
    serve(stage, store)
    return report


def flag(stage):
    stage.service.flags.outdate()
    stage.service.flags.refresh({})
    return stage.service.flags.served.flags["r"]


def arms(stage, **attributes):
    served = flag(stage)
    return {served.arm_of(str(unit), attributes) for unit in range(200)}


def good_pairs(first, count=3000):
    return [
        {"id": n, "pair": n, "variant": variant, "scores": {"helpful": 1}}
        for n in range(first, first + count)
        for variant in ("old", "new")
    ]


def heard(hook_receiver):
    return [request.json.get("verdict") for request in hook_receiver.requests]


@pytest.mark.parametrize(
    "spec", [{"weight": 0.25}, {"steps": ["plan=staff", "50%"]}, {"steps": ["shadow", "50%"]}]
)
def test_a_running_rollout_serves_its_baseline_until_a_person_decides(stage, hook_receiver, spec):
    stage.start(**spec)
    before, taken = flag(stage), backup(stage)
    stage.api.post("/v1/rollouts/r/revert", json=WHY)
    stage.wait(60)
    assert come_back(stage, taken).running == ["r"]
    assert (arms(stage, plan="staff"), flag(stage).mirrors({})) == ({"old"}, False)

    stage.send(good_pairs(0))
    for seconds in (1, 5, 5, 600, 86400):
        stage.wait(seconds)
    assert (stage.rollout.verdict, stage.rollout.weight, arms(stage)) == ("stop", 0, {"old"})
    assert heard(hook_receiver) == ["revert", "revert", "stop"]
    assert [alert.metric for alert in stage.service.alerts.all() if alert.kind == "service"] == [
        "loss"
    ]

    stage.api.post("/v1/rollouts/r/restart").raise_for_status()
    after = flag(stage)
    assert (after.weight, after.mirror, after.audiences, after.unguarded) == (
        (before.weight, before.mirror, before.audiences, False)
    )


@pytest.mark.parametrize(("decision", "verdict"), [("resume", "stop"), ("restart", "promote")])
def test_only_a_new_attempt_is_promoted(stage, decision, verdict):
    stage.start(weight=0.5)
    come_back(stage, backup(stage))
    stage.wait(1)
    stage.api.post(f"/v1/rollouts/r/{decision}", json=WHY).raise_for_status()
    assert arms(stage) == {"old", "new"}
    stage.wait(1)
    stage.send(good_pairs(0))
    for _ in range(8):
        stage.wait(1)
    assert stage.rollout.verdict == verdict, stage.rollout.reason


@pytest.mark.parametrize(("decision", "undo"), [("resume", "revert"), ("promote", "rollback")])
def test_a_client_that_saw_a_later_revert_follows_a_persons_decision(
    stage, tmp_path, decision, undo
):
    client = Flags(300, SavedCopy("url", tmp_path))

    def served_after(action=None, listing=None):
        if action:
            stage.api.post(f"/v1/rollouts/r/{action}", json=WHY).raise_for_status()
        flag(stage)
        reply = listing or stage.api.get("/v1/flags")
        client.refresh(SimpleNamespace(call=lambda *_: reply))
        return {client.choose("r", str(unit), {}, "old", None).variant for unit in range(50)}

    stage.start(weight=0.5)
    taken = backup(stage)
    assert served_after("revert") == {"old"}
    for _ in range(2):
        stage.wait(60)
        come_back(stage, taken)
        assert served_after() == {"old"}
        assert "new" in served_after(decision)
        older = stage.api.get("/v1/flags")
        assert served_after(undo) == served_after(listing=older) == {"old"}


def test_the_stop_is_no_repeat_of_a_message_that_came_after_the_backup(stage, hook_receiver):
    stage.start(weight=0.5)
    taken = backup(stage)
    stage.api.post("/v1/rollouts/r/stop", json=WHY)
    for _ in range(2):
        stage.wait(1)
        come_back(stage, taken)
        stage.wait(1)
    stage.wait(1)
    assert heard(hook_receiver) == ["stop", "revert", "stop", "revert", "stop"]
    assert len({request.json["id"] for request in hook_receiver.requests}) == 5


def test_a_router_that_hooks_move_is_sent_a_revert_before_any_restart(stage, hook_receiver):
    stage.start(weight=0.5, auto_revert=False)
    come_back(stage, backup(stage))
    early = stage.api.post("/v1/rollouts/r/restart")
    assert (early.status_code, "has not reached the hook" in early.text) == (409, True)
    for _ in range(2):
        stage.wait(1)
    revert = hook_receiver.requests[0].json
    assert (revert["type"], revert["verdict"]) == ("rollout.revert", "revert")
    assert (revert["data"]["verdict"], revert["data"]["weight"]) == ("revert", 0)
    assert (revert["data"]["action"], stage.rollout.verdict) == ("withdraw", "stop")
    assert stage.api.post("/v1/rollouts/r/restart").json()["weight"] == 0.5
    stage.wait(1)
    resume = hook_receiver.requests[-1].json
    assert (resume["type"], resume["data"]["weight"]) == ("rollout.resume", 0.5)
    assert (resume["title"], resume["data"]["action"]) == (
        "shop: restart new (rollout r)",
        "restart",
    )


@pytest.mark.parametrize(
    ("decision", "kind", "weight"),
    [("resume", "resume", 0.25), ("restart", "resume", 0.25), ("promote", "promote", 1)],
)
def test_a_default_webhook_hears_that_the_traffic_is_back(hook_receiver, decision, kind, weight):
    hooks = [{"type": "webhook", "url": hook_receiver.url}]
    with staged({"hooks": hooks, "guard": QUICK}) as stage, ExitStack() as stage.later:
        stage.start(weight=0.25)
        for action in ("stop", "resume"):
            stage.api.post(f"/v1/rollouts/r/{action}", json=WHY).raise_for_status()
        assert "resume" not in [each.event for each in stage.service.outbox.deliveries()]
        come_back(stage, backup(stage))
        for _ in range(2):
            stage.wait(1)
        stage.api.post(f"/v1/rollouts/r/{decision}", json=WHY).raise_for_status()
        stage.wait(1)
        told = hook_receiver.requests[-1].json
        assert (told["type"], told["data"]["weight"]) == (f"rollout.{kind}", weight)


@contextmanager
def withdrawn_by(hook):
    """A rollout after a restore, of which that hook has been told."""
    with staged({"hooks": [hook], "guard": QUICK}) as stage, ExitStack() as stage.later:
        stage.start(weight=0.5)
        come_back(stage, backup(stage))
        for _ in range(2):
            stage.wait(1)
        yield stage


def sent(stage):
    return [delivery.event for delivery in reversed(stage.service.outbox.deliveries())]


UNDO = {"type": "command", "command": ["true"], "name": "undo"}


@pytest.mark.parametrize("decision", ["resume", "promote"])
@pytest.mark.parametrize("kind", ["command", "webhook"])
def test_no_traffic_is_claimed_that_a_hook_was_not_told_to_give(hook_receiver, kind, decision):
    webhook = {"type": "webhook", "url": hook_receiver.url, "name": "undo", "events": ["revert"]}
    with withdrawn_by(UNDO if kind == "command" else webhook) as stage:
        for path in (f"/v1/rollouts/r/{decision}", f"/rollouts/r/{decision}?attempt=1&stops=1"):
            reply = stage.api.post(path, json=WHY)
            assert (reply.status_code, "rollout restart r" in reply.text) == (409, True)
        assert (stage.rollout.verdict, stage.rollout.weight, sent(stage)) == ("stop", 0, ["revert"])
        page = stage.api.get("/rollouts/r").text
        assert (f"rollouts/r/{decision}?" in page, "rollouts/r/restart?" in page) == (False, True)


@pytest.mark.parametrize("decision", ["resume", "promote"])
def test_a_command_that_listens_for_it_gives_the_traffic_back(decision):
    with withdrawn_by(UNDO | {"events": ["revert", decision]}) as stage:
        stage.api.post(f"/v1/rollouts/r/{decision}", json=WHY).raise_for_status()
        ending = "revert" if decision == "resume" else "rollback"
        stage.api.post(f"/v1/rollouts/r/{ending}", json=WHY).raise_for_status()
        assert sent(stage) == ["revert", decision, "revert"]


def test_a_restart_awaits_the_deploy_that_a_command_undid():
    with withdrawn_by(UNDO) as stage:
        assert "Deploy new again" in stage.api.post("/v1/rollouts/r/restart").text
        for minute in range(10):
            stage.wait(60)
            alone = {"variant": "old", "scores": {"helpful": 1}}
            stage.send(alone | {"id": f"{minute}-{n}"} for n in range(100))
        assert (stage.rollout.verdict, sent(stage)) == ("wait", ["revert"]), stage.rollout.reason
        stage.api.post("/v1/rollouts/r/revert", json=WHY).raise_for_status()
        assert sent(stage) == ["revert", "revert"]


def test_a_persons_revert_does_not_run_an_undo_a_second_time():
    with withdrawn_by(UNDO) as stage:
        stage.api.post("/v1/rollouts/r/revert", json=WHY).raise_for_status()
        assert (stage.rollout.verdict, sent(stage)) == ("revert", ["revert"])


def test_a_persons_revert_goes_to_a_hook_that_the_withdrawal_never_reached():
    with withdrawn_by(UNDO | {"command": ["false"]}) as stage:
        stage.wait(2 * 86400)
        assert [delivery.state for delivery in stage.service.outbox.deliveries()] == ["failed"]
        stage.api.post("/v1/rollouts/r/revert", json=WHY).raise_for_status()
        assert sent(stage) == ["revert", "revert"]


def test_a_hook_that_heard_the_stop_hears_the_revert_that_ends_it(hook_receiver):
    with withdrawn_by({"type": "webhook", "url": hook_receiver.url}) as stage:
        stage.api.post("/v1/rollouts/r/revert", json=WHY).raise_for_status()
        assert sent(stage) == ["revert", "stop", "revert"]


def test_the_advice_to_restart_works_after_a_resume(stage):
    stage.start(weight=0.5)
    come_back(stage, backup(stage))
    stage.wait(1)
    stage.api.post("/v1/rollouts/r/resume", json=WHY).raise_for_status()
    for _ in range(2):
        stage.wait(1)
    assert (stage.rollout.verdict, stage.rollout.causes) == ("wait", ["loss"])
    assert "rollout restart r" in stage.rollout.reason
    restarted = stage.api.post("/v1/rollouts/r/restart").raise_for_status().json()
    assert (restarted["attempt"], restarted["weight"]) == (2, 0.5)
    stage.wait(1)
    assert stage.api.post("/v1/rollouts/r/restart").status_code == 409


def test_a_weight_is_refused_while_the_canary_is_withdrawn(stage):
    stage.start(weight=0.25)
    come_back(stage, backup(stage))
    assert stage.api.post("/v1/rollouts/r/weight", json={"weight": 0.4}).status_code == 409
    assert stage.api.post("/v1/rollouts/r/resume", json=WHY).json()["weight"] == 0.25
    assert stage.api.post("/v1/rollouts/r/weight", json={"weight": 0.4}).json()["weight"] == 0.4


def argo(stage, at, field="verdict"):
    deploy = {"namespace": "shop", "name": "bot", "revision": "1", "step": 1, "weight": 25}
    asked = deploy | {"baseline": "old", "canary": "new", "stage": at}
    return stage.api.post("/v1/argo", json=asked).raise_for_status().json()[field]


def flagger(stage, hook):
    token = stage.api.headers["authorization"].split()[1]
    asked = {"namespace": "shop", "name": "bot", "checksum": "1", "metadata": {"token": token}}
    return stage.api.post(f"/v1/flagger/{hook}", json=asked).status_code


def deployed(stage):
    status = stage.api.get("/v1/rollouts/shop.bot").json()
    return status["attempt"], status["verdict"]


@pytest.mark.parametrize("at", ["watch", "step", "last"])
def test_argo_is_told_to_take_the_traffic_away(stage, hook_receiver, at):
    assert (argo(stage, "step"), argo(stage, at)) == ("wait", "wait")
    come_back(stage, backup(stage))
    stage.wait(1)
    assert deployed(stage) == (1, "stop")
    assert (argo(stage, at), argo(stage, at), deployed(stage)) == (
        "revert",
        "revert",
        (1, "revert"),
    )
    stage.wait(1)
    assert heard(hook_receiver) == ["stop", "revert"]
    assert stage.api.post("/v1/rollouts/shop.bot/resume", json=WHY).status_code == 409
    assert (argo(stage, "start"), argo(stage, "step")) == ("promote", "wait")
    assert deployed(stage) == (2, "wait")


@pytest.mark.parametrize("first", ["confirm-traffic-increase", "confirm-promotion", "rollback"])
def test_flagger_is_told_to_take_the_traffic_away(stage, first):
    flagger(stage, "confirm-rollout")
    assert (flagger(stage, "confirm-traffic-increase"), flagger(stage, "rollback")) == (200, 409)
    come_back(stage, backup(stage))
    assert flagger(stage, first) == (200 if first == "rollback" else 409)
    assert (flagger(stage, "rollback"), deployed(stage)) == (200, (1, "revert"))


@pytest.mark.parametrize("decision", ["resume", "restart"])
def test_a_person_who_decides_before_the_controller_asks_keeps_the_deploy(stage, decision):
    argo(stage, "step")
    come_back(stage, backup(stage))
    stage.wait(1)
    (stop,) = stage.service.rollouts.get("shop.bot").transitions[1:]
    assert (stop.action, stop.causes) == ("withdraw", ["loss"])
    stage.api.post(f"/v1/rollouts/shop.bot/{decision}", json=WHY).raise_for_status()
    assert argo(stage, "step") == "wait"
    assert stop.reason not in argo(stage, "step", "reason")


def test_a_deploy_that_is_only_observed_is_not_moved(stage, hook_receiver):
    argo(stage, "observe")
    come_back(stage, backup(stage))
    stage.wait(1)
    assert (argo(stage, "observe"), deployed(stage)) == ("wait", (1, "stop"))
    assert heard(hook_receiver) == []


@pytest.mark.parametrize("action", ["promote", "revert"])
def test_a_message_that_waited_is_not_sent_again(stage, hook_receiver, action):
    stage.start(weight=0.5)
    stage.api.post(f"/v1/rollouts/r/{action}", json=WHY)
    report = come_back(stage, backup(stage))
    stage.wait(60)
    assert [entry.event for entry in report.unsent] == [action]
    assert report.live == {"r": "new" if action == "promote" else "old"}
    assert [each.state for each in stage.service.outbox.deliveries()] == ["failed"]
    assert heard(hook_receiver) == []


@pytest.mark.parametrize("keep_tokens", [False, True])
def test_a_revoked_token_and_a_session_stay_ended(stage, keep_tokens):
    headers = token_for(stage.api, "bo", "viewer")
    stage.api.post("/sign-in", data={"token": stage.api.headers["authorization"].split()[1]})
    assert any(record.table.startswith("sessions") for record in stage.service.store.snapshot())
    assert come_back(stage, backup(stage), keep_tokens=keep_tokens).tokens == ["bo"]
    assert stage.api.get("/v1/status", headers=headers).is_success == keep_tokens
    assert not any(record.table.startswith("sessions") for record in stage.service.store.snapshot())


def test_both_are_in_the_audit_log(stage):
    taken = backup(stage)
    assert logged(stage.api)[-1] == ("ANTIMODE_TOKEN", "backup", "shop")
    come_back(stage, taken)
    assert logged(stage.api)[-1] == ("ana", "restore", "shop")


def test_counts_go_on_and_text_expires_when_it_would_have(stage):
    stage.send(event | {"input": "Hi"} for event in good_pairs(0, 5))
    stage.wait(1)
    taken = backup(stage)
    stage.now += 86400
    come_back(stage, taken)
    stage.send(good_pairs(5, 5))
    for _ in range(3):
        stage.wait(1)
    rows = stage.api.get("/v1/profile?window=2d&metric=helpful").json()["rows"]
    assert ([row["n"] for row in rows], stage.api.get("/v1/status").json()["counted"]) == (
        ([10, 10], 20)
    )
    come_back(stage, taken)
    assert len(stage.service.store.keys("examples")) == 10
    stage.now += 6 * 86400
    assert stage.service.store.keys("examples") == []


@pytest.mark.parametrize("shards", [1, 3, 5])
def test_a_resend_counts_once_through_moves_to_any_number_of_shards(stage, shards):
    for moves in (1, 2):
        stage.send(good_pairs(0, 20 * moves))
        for _ in range(3):
            stage.wait(1)
        restore(backup(stage), store := MemoryStore(lambda: stage.now), "ana")
        serve(stage, store, shards + moves - 1)
    stage.send(good_pairs(0, 60))
    for _ in range(3):
        stage.wait(1)
    rows = stage.api.get("/v1/profile?metric=helpful").json()["rows"]
    assert [row["n"] for row in rows] == [60, 60]


def test_only_the_users_own_topics_of_spans_are_read_on_from_the_backup(stage):
    floors = dict.fromkeys(["spans/0", "antimode.shop.spans/0", "log-1"], Cursor(7))
    TRACES.update(stage.service.store, lambda state, _: state.floors.update(floors))
    restore(backup(stage), store := MemoryStore(lambda: stage.now), "ana")
    rollouts = Rollouts(store, stage.service.config, stage.service.outbox, lambda: None)
    complete_restore(rollouts, stage.service.log, ["spans"])
    assert TRACES.read(store).floors == {"spans/0": Cursor(7)}


def test_any_cut_or_changed_byte_is_refused():
    store = MemoryStore()
    store.commit(Change(writes={("t", "a"): b"1"}))
    whole = b"".join(backup_of(store, "shop"))
    assert [*Backup(io.BytesIO(whole), "it").batches()] == [[("t", "a", b"1", None)]]
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            with pytest.raises(InputError):
                Backup(io.BytesIO(damaged), "it")
    with pytest.raises(InputError, match="cut off or damaged"):
        Backup(io.BytesIO(whole + whole), "it")


@pytest.mark.parametrize(("name", "later"), [("FORMAT_VERSION", 99), ("_LAYOUT", b"2\n")])
def test_a_backup_of_a_later_release_is_refused(monkeypatch, name, later):
    with monkeypatch.context() as patch:
        patch.setattr(file, name, later)
        made = b"".join(backup_of(MemoryStore(), "shop"))
    with pytest.raises(InputError, match="later release"):
        Backup(io.BytesIO(made), "it")


def test_a_store_in_use_is_left_as_it_is(stage):
    taken, store = backup(stage), stage.service.store
    before = [*store.snapshot()]
    with pytest.raises(NotEmptyError):
        restore(taken, store, "ana")
    assert [*store.snapshot()] == before


def test_an_interrupted_restore_is_never_served_and_can_be_run_again(stage, monkeypatch):
    monkeypatch.setattr(file, "_BATCH_RECORDS", 2)
    stage.start(weight=0.5)
    taken, store = backup(stage), MemoryStore(lambda: stage.now)
    other, commits = backup(stage), [store.commit] * 4

    def commit(change):
        if not commits:
            raise UnavailableError("the disk is full")
        return commits.pop()(change)

    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(store, "commit", commit)
        restore(taken, store, "ana")
    with pytest.raises(InputError, match="has not finished"):
        serve(stage, store)
    with pytest.raises(NotEmptyError):
        restore(other, store, "ana")
    restore(taken, store, "ana")
    serve(stage, store)
    assert (stage.rollout.verdict, len(store.keys(POSITIONS.name))) == ("stop", 3)
