"""The outbox's rules, step by step, on a clock that the test turns."""

import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.cli import hooks as commands
from antimode.errors import ConflictError, NotFoundError
from antimode.hooks import outbox, records
from antimode.hooks.outbox import DeliveryList
from antimode.hooks.queue import HookQueue
from antimode.hooks.receiver import DeliveryError
from tests.hooks.support import Replica, message, webhook

DOWN = DeliveryError("down")
GONE = DeliveryError("gone", final=True)


class Bench(Replica):
    def __init__(self, **hook):
        self.now = time.time() + 600
        super().__init__(MemoryStore(lambda: self.now), webhook(**hook))
        self.queue = self.new_queue()

    def new_queue(self):
        return HookQueue(self.store, self.hooks[0])

    def attempt(self, error=None):
        if claim := self.queue.claim():
            self.queue.settle(claim, error)
        return claim and claim.message.event

    def drain(self):
        return list(iter(self.attempt, None))


@pytest.fixture
def bench():
    return Bench()


def test_nothing_is_sent_unless_the_callers_change_commits(bench):
    change = Change(expected={("rollouts", "v2"): b"something else"})
    bench.outbox.enqueue(change, message("revert"))
    assert not bench.store.commit(change)
    assert bench.drain() == []


def test_one_change_carries_several_messages_and_each_counts_once(bench):
    change, resume = Change(), message("resume")
    for each in (message("stop"), resume, resume, message("step")):
        bench.outbox.enqueue(change, each)
    assert bench.store.commit(change)
    assert bench.drain() == ["resume", "step"]
    bench.announce("resume", id=resume.id)
    assert bench.drain() == []


@pytest.mark.parametrize(
    ("announced", "sent"),
    [
        ("stop revert", "revert"),
        ("stop resume stop", "stop"),
        ("step step promote", "promote"),
        ("stop resume promote", "resume promote"),
        ("promote revert", "revert"),
        ("alert resolved", "resolved"),
    ],
)
def test_stale_messages_are_dropped_and_the_rest_keep_their_order(bench, announced, sent):
    for event in announced.split():
        bench.announce(event)
    assert bench.drain() == sent.split()


def test_a_stop_is_stale_even_for_a_hook_that_does_not_hear_reverts():
    bench = Bench(events=["stop"])
    bench.announce("stop")
    bench.announce("revert")
    assert bench.drain() == []
    assert bench.states() == [("stop", "superseded")]


def test_a_revert_goes_before_waiting_alerts(bench):
    bench.announce("alert", "alert/1")
    bench.announce("revert")
    assert bench.drain() == ["revert", "alert"]
    assert [delivery.event for delivery in bench.outbox.deliveries("alert/1")] == ["alert"]


def test_a_revert_between_reading_and_claiming_a_stop_wins(bench, monkeypatch):
    bench.announce("stop")

    def commit_after_a_revert(change):
        monkeypatch.undo()
        bench.announce("revert")
        return bench.store.commit(change)

    monkeypatch.setattr(bench.store, "commit", commit_after_a_revert)
    assert bench.drain() == ["revert"]


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            ["stop", "resume", "revert", "claim", "claim", "retry", 4, None, DOWN, GONE]
        ),
        min_size=10,
        max_size=40,
    )
)
def test_attempts_never_overtake_or_overlap_those_of_another_message(actions):
    bench, order, running, started = Bench(), [], [], []
    for action in ["stop", *actions]:
        if action == "claim":
            if claim := bench.queue.claim():
                alive = {other.message.id for other in running if other.deadline > bench.now}
                assert alive <= {claim.message.id}
                running.append(claim)
                started.append(order.index(claim.message.id))
        elif action == "retry":
            for delivery in bench.outbox.deliveries():
                with suppress(ConflictError):
                    bench.outbox.retry(delivery.id)
        elif isinstance(action, str):
            order.append(bench.announce(action).id)
        elif isinstance(action, int):
            bench.now += action
        elif running:
            bench.queue.settle(running.pop(), action)
    assert started == sorted(started)


def test_a_dead_replicas_message_is_taken_over_but_its_attempt_holds_up_the_next(bench):
    bench.announce("stop")
    abandoned = bench.queue.claim()
    assert bench.drain() == []
    bench.now += 4
    assert bench.drain() == ["stop"]
    bench.announce("revert")
    assert bench.drain() == []
    bench.now = abandoned.deadline + 1
    assert bench.drain() == ["revert"]
    bench.queue.settle(abandoned, DOWN)
    assert bench.states() == [("stop", "delivered"), ("revert", "delivered")]


def test_pauses_grow_to_a_limit_and_a_restart_ends_them(bench):
    bench.announce("revert")
    for longest in (0.25, 0.5, 1, 2, 4, 8, 16, 30, 30):
        bench.now += 30
        assert bench.attempt(DOWN)
        pause = bench.outbox.deliveries()[0].next_attempt_at.timestamp() - bench.now
        assert longest / 2 - 1e-3 < pause < longest + 1e-3
    bench.now += 1
    assert bench.drain() == []
    bench.queue = bench.new_queue()
    assert bench.drain() == ["revert"]


def test_retry_after_outlasts_a_restart(bench):
    bench.announce("revert")
    bench.attempt(DeliveryError("busy", retry_after=100))
    bench.now += 99
    bench.queue = bench.new_queue()
    assert bench.drain() == []
    bench.now += 1
    assert bench.drain() == ["revert"]


def test_a_delivery_that_ran_out_of_time_can_be_retried_once(bench):
    bench.announce("revert")
    bench.attempt(DOWN)
    bench.outbox.prune(bench.now + records.GIVE_UP_SECONDS)
    (failed,) = bench.outbox.deliveries()
    assert (failed.state, failed.last_error) == ("failed", "out of time; down")
    assert bench.outbox.retry(failed.id).state == "pending"
    assert bench.drain() == ["revert"]
    with pytest.raises(ConflictError, match="delivered"):
        bench.outbox.retry(failed.id)
    with pytest.raises(NotFoundError):
        bench.outbox.retry("unknown")


@pytest.mark.parametrize(
    ("first", "then", "obstacle"),
    [("stop", "revert", "stale"), ("resume", "step", "later message")],
)
def test_a_retry_cannot_go_back_in_time(bench, first, then, obstacle):
    bench.announce(first)
    bench.attempt(GONE)
    bench.announce(then)
    bench.drain()
    bench.outbox.prune(bench.now)
    with pytest.raises(ConflictError, match=obstacle):
        bench.outbox.retry(bench.outbox.deliveries()[-1].id)


def test_the_outbox_is_bounded_keeps_reverts_longest_and_ends_empty(bench, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_OPEN_PER_HOOK", 3)
    monkeypatch.setattr(outbox, "MAX_CLOSED", 4)
    bench.announce("revert")
    for number in range(20):
        bench.announce("alert", f"alert/{number}")
    bench.outbox.prune(bench.now)
    assert len(bench.outbox.deliveries()) == len(bench.store.keys(records.SUBJECTS)) == 7
    assert bench.drain() == ["revert", "alert", "alert"]
    bench.outbox.prune(bench.now + records.RETENTION_SECONDS)
    tables = (records.OPEN, records.CLOSED, records.MESSAGES, records.SUBJECTS)
    assert not any(map(bench.store.keys, tables))


def test_the_command_line_lists_a_delivery_in_the_pages_words(bench, monkeypatch, capsys):
    bench.announce("revert")
    bench.attempt(DOWN)
    listing = DeliveryList(deliveries=bench.outbox.deliveries())
    monkeypatch.setattr(commands, "call", lambda *_: listing)
    commands.list_deliveries()
    assert "failing" in capsys.readouterr().out
