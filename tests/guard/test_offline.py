import re

import numpy as np
import pytest
from scipy import stats

import antimode
from antimode.guard.report.markdown import report
from tests.guard.support import GOOD, OTHER_CHECKS_OFF, check, compare, config, pairs, split


def lost_and_won(count, lost, won):
    return pairs(
        count,
        lambda n: {"good": int(not lost <= n < lost + won)},
        lambda n: {"good": int(n >= lost)},
    )


def test_20_lost_and_32_won_of_400_is_no_established_improvement():
    decision = compare(lost_and_won(400, 20, 32))
    found = check(decision, "good")
    assert (found.lost, found.won, found.improved, found.state) == (20, 32, False, "pass")
    assert found.difference == pytest.approx(0.03)
    assert found.interval == pytest.approx((0.03 - 0.035, 0.03 + 0.035), abs=0.0005)
    assert {case.pair for case in decision.cases} == {str(n) for n in range(20)}


def test_the_interval_is_that_of_a_paired_t_test_on_items_averaged_over_their_runs():
    scores = np.random.default_rng(1).random((2, 50, 3))
    events = [
        {"variant": ("old", "new")[arm], "pair": item, "good": scores[arm, item, run]}
        for arm, item, run in np.ndindex(scores.shape)
    ]
    expected = stats.ttest_rel(*scores.mean(axis=2)[::-1]).confidence_interval()
    assert check(compare(events), "good").interval == pytest.approx(tuple(expected))


def test_a_few_equal_items_prove_nothing():
    decision = compare(pairs(20), config(min_units=1))
    assert (decision.verdict, check(decision, "good").state) == ("wait", "open")


@pytest.mark.slow
def test_equal_variants_are_rarely_halted_across_many_slices_and_a_worse_one_rarely_ships():
    rng = np.random.default_rng(2)
    strict = config(slices=["task"], slice_tolerance=0, tolerances=OTHER_CHECKS_OFF | {"good": 0})

    def verdict(drop, settings):
        good = rng.random((2, 600)) < [[0.8], [0.8 - drop]]
        arms = (lambda n, arm=arm: {"good": int(arm[n]), "task": n % 20} for arm in good)
        return compare(pairs(600, *arms), settings).verdict

    assert sum(verdict(0, strict) in ("stop", "revert") for _ in range(60)) <= 3
    assert sum(verdict(0.035, config()) == "promote" for _ in range(60)) <= 3


def test_skipped_items_stop_and_a_set_without_pairs_is_refused():
    decision = compare(pairs(900, new=lambda n: {} if n % 10 else None))
    assert (decision.verdict, decision.causes) == ("stop", ["unanswered"])
    assert re.search(r"\bnew has .* 90 of the 900\b", decision.reason)
    with pytest.raises(antimode.InputError, match="no `pair` is shared"):
        compare(split(100, 0.5))
    with pytest.raises(antimode.InputError, match="did you mean 'new'"):
        antimode.compare(pairs(5), config(), baseline="old", canary="neww")


def test_weights_give_a_summary_that_never_offsets_a_gate():
    rubric = {
        "good": {"type": "provided", "weight": 3},
        "style": {"type": "provided", "range": [1, 5]},
        "safe": {"type": "provided", "gate": True},
    }
    events = pairs(
        400,
        lambda _: {"good": 0, "style": 5, "safe": 1},
        lambda n: {"good": 1, "style": 5, "safe": int(n > 0)},
    )
    decision = compare(events, config(rubric))
    assert (decision.summary.baseline, decision.summary.canary) == (0.25, 1)
    assert decision.verdict == "revert"


def test_the_report_sorts_the_checks_and_keeps_users_text_as_text():
    nasty = "a|b <img src=x> [x](http://e.example) @all"
    events = pairs(
        900,
        lambda n: {"good": n % 2, "topic": nasty if n % 2 else "plain", "safe": 1},
        lambda n: {"good": 1 - n % 2, "safe": 1},
    )
    settings = config(GOOD | {"safe": {"type": "provided", "gate": True}}, ["topic"])
    notes = {"new": {"prompt": "v7"}}
    decision = antimode.compare(events, settings, baseline="old", canary="new", variants=notes)
    sections = dict(part.split("\n", 1) for part in report(decision).split("\n## ")[1:])
    assert r"topic=a\|b \<img src=x\> \[x\](http\://e.example) \@all" in sections["What got worse"]
    assert "| good | topic=plain | pass |" in sections["What improved"]
    assert "| good | all | open |" in sections["Not established"]
    assert "| cost | neither arm has reported it |" in sections["Not covered"]
    assert "| safe | 0 of 900 | 0 of 900 | under 0.33% |" in sections["Hard gates"]
    for value in (settings.criteria.fingerprint, decision.manifest.data_hash, "| new: prompt | v7"):
        assert value in sections["Manifest"]
    assert compare(events[::-1], settings).manifest.data_hash == decision.manifest.data_hash
    assert compare(events[2:], settings).manifest.data_hash != decision.manifest.data_hash


def test_runs_that_share_an_id_are_averaged_and_resends_are_not():
    runs = [
        event | {"good": int(event["variant"] == "old" or run == 0)}
        for run in range(3)
        for event in pairs(300, both=lambda n: {"id": n})
    ]
    assert check(compare(runs), "good").canary == pytest.approx(1 / 3)
    distinct = [event | {"id": number} for number, event in enumerate(runs)]
    assert check(compare(distinct + distinct[:600]), "good").canary == pytest.approx(1 / 3)
