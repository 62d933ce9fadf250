"""What each button says beforehand, what it does, and what the page advises afterwards."""

import pytest
from playwright.sync_api import expect

from antimode.config import Config
from antimode.guard.spec import RolloutSpec
from antimode.schema import moment
from antimode.watchdog.unguarded import Blindness, follow_trouble
from tests.alerts.test_alert_deploys import serve
from tests.web.page.support import CONFIG, MARKUP, confirm, pairs, play

pytestmark = pytest.mark.slow

LOOSE = {"helpful": 0.3, "helpful.low": None, "helpful.missing": None}
LOOSE |= dict.fromkeys(
    ("errors", "escalation", "cost", "latency_p50", "latency_p95", "latency_p99")
)
QUICK = {"guard": CONFIG["guard"] | {"min_units": 50, "tolerances": LOOSE}}


def what_to_do(page):
    return page.locator(".answers > div").last


def promote(stage, name="r", baseline="old", canary="new"):
    stage.service.starts.start(RolloutSpec(name=name, baseline=baseline, canary=canary))
    stage.service.rollouts.override(name, "promote", "fine", "ann")


@pytest.mark.parametrize(
    ("steps", "follows", "action"),
    [([], "new is promoted", "promote"), (["shadow", 0.5, 1], "new goes to 50%", "step")],
)
def test_a_resume_says_that_it_will_move_on_at_once(on_stage, page, steps, follows, action):
    stage = on_stage(QUICK)
    stage.start(steps=steps)
    stage.service.rollouts.override("r", "stop", "lunch", "ann")
    page.goto(f"{stage.url}/rollouts/r")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#consequence")).to_contain_text("does not pass this step yet")

    play(stage, pairs(400))
    page.expected = ["409"]
    page.keyboard.type("back")
    page.locator("#proceed").press("Enter")
    expect(page.locator("#refusal")).to_contain_text("has passed this step since")
    expect(page.locator("#proceed")).to_be_focused()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#verdict .figure").nth(2)).to_have_text("This step has passed")

    confirm(page, "Resume", "back")
    expect(page.locator("#consequence")).to_contain_text(f"so at once: {follows}")
    expect(page.locator("h1")).to_contain_text("wait")
    stage.wait(1)
    assert stage.rollout.transitions[-1].action == action


def test_an_alert_that_suggests_a_rollback_has_its_button(on_stage, page):
    stage = on_stage({"rubric": {"good": {"type": "provided"}}, "slices": [], "guard": {}})
    serve(stage, "old", 180)
    promote(stage)
    [alert] = serve(stage, "new", 30, fails=0.6)
    page.goto(f"{stage.url}/alerts/{alert.id}")
    expect(what_to_do(page)).to_contain_text("Consider a rollback")
    confirm(page, "Roll back to old", "It fails")
    expect(page.get_by_role("button", name="Roll back to old")).to_have_count(0)
    assert (stage.rollout.rolled_back, stage.rollout.live.variant) == (True, "old")


def test_a_rubric_change_offers_a_restart_and_the_old_attempt_asks_for_nothing(on_stage, page):
    stage = on_stage()
    stage.start(weight=0.5)
    # Another replica has the new rubric, and takes the next events.
    viewer = stage.service
    stage.restart(Config.parse(CONFIG | {"rubric": {"kind": {"type": "provided"}}}))
    play(stage, pairs(20))
    stage.service = viewer
    page.goto(f"{stage.url}/rollouts/r")
    expect(what_to_do(page)).to_contain_text("Restart or revert")
    expect(page.locator("#view button")).to_have_text(["Restart", "Revert", "Promote"])
    page.get_by_role("button", name="Restart").click()
    page.get_by_label("Reason", exact=True).fill("A new rubric")
    page.locator("#proceed").click()
    expect(page).to_have_url(f"{stage.url}/rollouts/r?attempt=2")
    assert (stage.rollout.verdict, stage.rollout.weight) == ("wait", 0.5)
    assert "A new rubric" in stage.rollout.transitions[0].reason

    stage.service.rollouts.override("r", "revert", "bad", "ann")
    promote(stage, canary="newer")
    for attempt in (1, 2):
        page.goto(f"{stage.url}/rollouts/r?attempt={attempt}")
        expect(what_to_do(page)).to_contain_text("Nothing here Attempt 3 has taken its place")
        expect(page.locator("#view button")).to_have_count(0)


def test_a_revert_in_a_shadow_step_says_that_no_user_saw_it(on_stage, page):
    stage = on_stage()
    stage.start(steps=["shadow", 0.5, 1])
    play(stage, pairs(200, broken="de"))
    page.goto(f"{stage.url}/rollouts/r")
    expect(page.locator("h1")).to_contain_text("revert")
    expect(what_to_do(page)).to_contain_text("Fix new No user saw it")


def test_a_failed_rollout_that_never_reverts_is_left_to_a_person(on_stage, page):
    stage = on_stage()
    stage.start(auto_revert=False)
    play(stage, pairs(200, broken="de"))
    page.goto(f"{stage.url}/rollouts/r")
    confirm(page, "Resume", "known")
    expect(page.locator("#consequence")).to_contain_text("until a person reverts or promotes")
    expect(page.locator("h1")).to_contain_text("wait")
    stage.wait(60)
    page.reload()
    expect(what_to_do(page)).to_contain_text("will neither promote nor revert it")


def test_an_observed_verdict_is_not_shown_as_one_that_was_acted_on(on_stage, page):
    stage = on_stage()
    stage.start(observe_only=True)
    play(stage, pairs(200, broken="de"))
    for view in ("", "rollouts"):
        page.goto(f"{stage.url}/{view}")
        expect(page.locator("#rollouts .badge")).to_contain_text("would revert")
        expect(page.locator("#rollouts")).to_contain_text("nothing acts on this")
        expect(page.locator("#rollouts .bad")).to_have_count(0)
    page.get_by_role("link", name="r", exact=True).click()
    expect(page).to_have_title("Would revert: r · shop")
    expect(what_to_do(page)).to_contain_text("Decide for yourself")


def test_the_focus_stays_among_the_buttons_after_each_action(on_stage, page):
    stage = on_stage()
    stage.start()
    page.goto(f"{stage.url}/rollouts/r")
    for action, then in [
        ("Stop", "Resume"),
        ("Resume", "Stop"),
        ("Promote", "Roll back to old"),
        ("Roll back to old", "Forget"),
        ("Forget", "attempt 1"),
    ]:
        page.locator("#view").get_by_role("button", name=action).press("Enter")
        page.keyboard.type("why")
        page.locator("#proceed").press("Enter")
        expect(page.locator("#view :focus")).to_have_text(then)

    promote(stage)
    page.goto(f"{stage.url}/rollouts")
    page.get_by_role("button", name="Roll back").press("Enter")
    stage.service.rollbacks.roll_back("r", "elsewhere", "ann")
    expect(page.locator("#rollouts .badge")).to_contain_text("rolled back")
    page.keyboard.press("Escape")
    expect(page.locator("#view :focus")).to_have_text("Forget")


def test_a_rollback_is_one_button_and_undoes_only_the_promotion_in_view(on_stage, page):
    stage = on_stage()
    promote(stage)
    page.goto(f"{stage.url}/rollouts/r")
    page.get_by_role("button", name="Roll back to old").click()
    promote(stage, baseline="new", canary=MARKUP)
    page.expected = ["409"]
    page.keyboard.type("complaints")
    page.locator("#proceed").click()
    expect(page.locator("#refusal")).to_contain_text("attempt 2 has since promoted")

    page.goto(f"{stage.url}/rollouts/r")
    expect(page.locator("#live-r strong")).to_have_text(MARKUP)
    confirm(page, "Roll back to new", "complaints")
    expect(page.locator("h1")).to_contain_text("rolled back")
    expect(page.locator("#verdict .figure").first).to_have_text("A rollback")
    expect(what_to_do(page)).to_contain_text("Go back to new")
    expect(page.locator("#trail tbody tr").first).to_contain_text("Rollback by user: complaints")
    expect(page.locator("#view button")).to_have_text(["Forget"])
    assert stage.rollout.live.variant == "new"


def test_the_list_keeps_a_live_variant_whose_attempts_are_gone(on_stage, page):
    stage = on_stage()
    for name in ("first", "second"):
        promote(stage, name)
    stage.now += 500 * 86400
    promote(stage)
    page.goto(f"{stage.url}/rollouts")
    expect(page.locator("#rollout-r")).to_contain_text("Live: new")
    for name, button in (("first", "Roll back to old"), ("second", "Forget")):
        entry = page.locator(f"#rollout-{name}")
        expect(entry).to_contain_text("no longer kept. Live: new")
        entry.get_by_role("button", name=button).click()
        page.keyboard.type("tidying")
        page.locator("#proceed").click()
        expect(entry.get_by_role("button", name=button)).to_have_count(0)
    live = stage.service.rollouts.live()
    assert {name: live[name].variant for name in live} == {"first": "old", "r": "new"}


def test_a_stop_that_lifts_by_itself_asks_for_nothing(on_stage, page):
    stage = on_stage()
    stage.start(weight=0.5)
    rollouts = stage.service.rollouts
    trouble = Blindness("backlog", "A backlog.", moment(stage.now))
    follow_trouble(rollouts, rollouts.latest("r"), trouble, stage.now)
    page.goto(f"{stage.url}/rollouts/r")
    expect(page.locator("h1")).to_contain_text("paused")
    expect(what_to_do(page)).to_contain_text("The stop lifts by itself")
    for _ in range(3):
        stage.wait(10)
    expect(page.locator("#trail tbody tr").first).to_contain_text("caught up")
    expect(page.locator("#view")).not_to_contain_text("An override")


def test_the_wait_for_a_first_event_and_fallbacks_are_shown(on_stage, page):
    stage = on_stage()
    stage.start(weight=0.5)
    play(stage, [{"variant": "old", "rollout": {"name": "r", "fallback": True}}] * 30)
    page.goto(f"{stage.url}/rollouts/r")
    expect(what_to_do(page)).to_contain_text("waiting for the first event of new")
    expect(page.locator("#fallbacks")).to_contain_text("30 fallbacks")
    play(stage, [{"variant": "new", "helpful": 1}])
    expect(what_to_do(page)).to_contain_text("The guard decides by itself")
