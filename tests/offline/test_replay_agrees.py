"""`replay` and the service reach the same results from the same events."""

import random

import pytest

import antimode
from antimode.runtime.reports import status_of
from tests.guard.support import GOOD, check, compare, config, pairs, replay
from tests.stage import START, Stage

pytestmark = pytest.mark.slow

LOOK, END = 120, 6000
CONFIG = antimode.Config.parse(
    {
        "rubric": GOOD,
        "slices": ["language"],
        "guard": {"interval": LOOK, "min_units": 1000},
        "drift": {"window": "10m", "reference": "1h"},
    }
)


def traffic(draw, paired, turns, breaks_at):
    """A request a second, some of them sent twice. German answers of both arms collapse late."""
    events = []
    for second in range(END):
        unit = random.Random(second // turns)
        language, arm = unit.choice(["en", "en", "de"]), unit.choice(["old", "new"])
        for variant in ("old", "new") if paired else (arm,):
            broken = (variant == "new" and second > breaks_at) or (
                language == "de" and second > 4500
            )
            event = {
                "id": second,
                "time": START + second,
                "variant": variant,
                "pair": second if paired else None,
                "unit": second // turns if turns > 1 else None,
                "language": language,
                "good": int(draw.random() < (0.2 if broken else 0.98)),
                "cost_usd": draw.uniform(1, 2),
            }
            events += [event] * (2 if draw.random() < 0.02 else 1)
    return events


def served(draw, events, shards):
    """Each look's events reach the log in a few batches of random sizes."""
    stage = Stage(CONFIG, shards)
    stage.start()
    for look in range(LOOK, END + 1, LOOK):
        for until in sorted({*draw.sample(range(look - LOOK + 1, look), 2), look}):
            batch = [e for e in events if stage.now <= e["time"] < START + until]
            stage.now = START + until
            stage.send(batch)
            stage.wait(0)
    return stage


@pytest.mark.parametrize(
    ("paired", "turns", "breaks_at", "shards", "verdict"),
    [
        (True, 1, END, 1, "promote"),
        (True, 3, 900, 2, "revert"),
        (False, 1, 600, 5, "revert"),
        (False, 2, 1500, 3, "revert"),
    ],
)
def test_batches_and_shards_change_nothing(paired, turns, breaks_at, shards, verdict):
    draw = random.Random(shards)
    events = traffic(draw, paired, turns, breaks_at)
    replayed, stage = replay(events, CONFIG), served(draw, events, shards)
    status, live = status_of(stage.service), stage.rollout
    assert (status.counted, status.resends) == (replayed.events, replayed.resends)
    assert live.verdict == replayed.verdict == verdict
    assert [(t.action, t.time, t.reason) for t in live.transitions[1:]] == [
        (t.action, t.time, t.reason) for t in replayed.transitions
    ]
    assert live.checks == replayed.checks

    def told(alerts):
        # Nothing acts on a replayed revert, so only the service can miss its effect.
        return {(a.kind, a.variant, a.slice, a.metric) for a in alerts if a.kind != "still_serving"}

    assert told(stage.service.alerts.all()) == told(replayed.alerts) != set()


def test_on_thin_traffic_a_resend_in_the_next_batch_counts_once():
    events = [{"id": n, "time": START + 10 * n, "good": 1} for n in range(4096)]
    result = antimode.replay([*events, events[-1]], config())
    assert (result.events, result.resends) == (4096, 1)


@pytest.mark.parametrize("stray", [START + 365 * 86400, START + 3 * 86400, 0])
def test_a_misdated_row_raises_no_alert(stray):
    events = [{"time": START + 5 * n, "good": 1} for n in range(5000)]
    result = antimode.replay([*events, {"time": stray, "good": 1}], config())
    assert (result.events, result.alerts, result.redated) == (5001, [], 1)


@pytest.mark.parametrize("decide", [replay, compare])
def test_scores_that_an_evaluator_owes_stop_and_never_revert(decide):
    settings = config({"good": {"type": "provided", "wait": "10s"}})
    result = decide(pairs(900, new=lambda n: {} if n % 2 else {"good": None}), settings)
    assert (result.verdict, check(result, "good.missing").state) == ("stop", "worse")


def test_a_check_that_fails_late_has_an_interval_that_fails():
    events = pairs(4300, new=lambda n: {"good": 0} if n >= 4000 else {})
    failed = [c for c in replay(events, config(min_units=10**6)).checks if c.state == "fail"]
    assert failed
    for found in failed:
        assert found.interval[0] <= found.difference <= found.interval[1]
        assert min(map(abs, found.interval)) >= abs(found.tolerance)
        assert found.interval[0] * found.interval[1] > 0
