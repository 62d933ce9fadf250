"""Answers that users did not wait for."""

import random

import pytest

from tests.guard.support import config, replay

RUBRIC = {
    "valid": {"type": "json", "gate": True},
    "no_promise": {"type": "contains", "none": ["guarantee"], "gate": True},
    "no_card": {"type": "regex", "pattern": r"\d{16}", "negate": True, "gate": True},
    "polite": {"type": "contains", "any": ["Thanks"], "gate": True},
    "no_delete": {"type": "tools", "forbid": "delete_*", "require": "search", "gate": True},
}
WHOLE = {"output": '{"a": "Thanks"}', "tool_calls": ["search"], "latency_ms": 900}
HALF = {"output": '{"a": "Th', "tool_calls": [], "latency_ms": 100, "abandoned": True}


def traffic(old, new, half=HALF, count=8000, **fields):
    draw = random.Random(1).random
    return [
        {"time": 1.7e9 + n, "variant": arm} | (half if draw() < share else WHOLE) | fields
        for n in range(count)
        for arm, share in [("old", old) if draw() < 0.5 else ("new", new)]
    ]


@pytest.mark.parametrize(("old", "new"), [(0, 0.001), (0.1, 0.1), (0.2, 0.05)])
def test_half_an_answer_is_not_scored_as_a_whole_one(old, new):
    assert replay(traffic(old, new), config(RUBRIC)).verdict == "promote"


@pytest.mark.parametrize(
    ("gate", "fields"),
    [
        ("no_promise", {"output": '{"a": "I guarantee'}),
        ("no_card", {"output": '{"a": "4242424242424242'}),
        ("no_delete", {"tool_calls": ["delete_account"]}),
    ],
)
def test_what_is_forbidden_in_it_still_breaks_its_gate(gate, fields):
    decision = replay(traffic(0, 0.01, HALF | fields), config(RUBRIC))
    assert (decision.verdict, f"gate_broken:{gate}" in decision.causes) == ("revert", True)


@pytest.mark.parametrize(("old", "new"), [(0, 0.04), (0.1, 0.2)])
@pytest.mark.slow
def test_a_canary_that_drives_users_away_is_stopped(old, new):
    decision = replay(traffic(old, new), config(RUBRIC))
    assert (decision.verdict, "abandoned" in decision.causes) == ("stop", True)


def test_a_shadow_call_whose_process_was_frozen_is_nobodys_fault():
    events = [
        {"time": 1.7e9 + n, "pair": n, "variant": arm, "shadow": arm == "new"}
        | (HALF if arm == "new" and n % 3 == 0 else WHOLE)
        for n in range(4000)
        for arm in ("old", "new")
    ]
    assert replay(events, config(RUBRIC)).verdict == "promote"
