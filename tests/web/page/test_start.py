"""The form that starts a rollout."""

import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from antimode.web.page.start import StartForm
from tests.web.page.support import CONFIG, MARKUP, pairs, play

pytestmark = pytest.mark.slow

NAMES = {"name": "r", "baseline": "old", "canary": "new"}
HALF_HOURS = {"guard": CONFIG["guard"] | {"min_duration": "30m", "min_units": 200}}


def fill(page, fields):
    for label, value in fields.items():
        page.locator("#start").get_by_label(label, exact=True).fill(value)


def previewed(stage, **fields):
    address = f"{stage.url}/rollouts/preview"
    reply = httpx.post(address, json=NAMES | fields, trust_env=False, timeout=60)
    return reply.raise_for_status().json()["lines"]


def test_names_alone_start_the_readmes_steps_after_a_forecast(on_stage, page):
    stage = on_stage(HALF_HOURS)
    play(stage, [event for event in pairs(300) if event["variant"] == "old"], 3600)
    page.goto(f"{stage.url}/rollouts")
    fill(page, {"Name": "r", "Baseline": "old", "Canary": "new"})
    preview = page.locator("#preview")
    expect(preview).to_contain_text("new against old: shadow, then 50%, then 95%, then 100%")
    expect(preview).to_contain_text("mirror=True")
    forecast = re.search(r"the promotion is expected in about [\d.]+\w", preview.inner_text())[0]

    fill(page, {"Deadline": "12"})
    expect(preview).to_have_text("deadline: 12 needs its unit, as in 12m, 12h or 12d.")
    fill(page, {"Deadline": "12h"})
    expect(preview.locator(".notice")).to_contain_text("in 12h, cannot be met")
    fill(page, {"Deadline": ""})
    page.get_by_role("button", name="Start").click()

    expect(page.locator("#verdict")).to_contain_text("Check that new is deployed")
    expect(page.locator("#trail")).to_contain_text(forecast)
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    steps = ",".join(s if isinstance(s, str) else f"{s:.0%}" for s in stage.rollout.steps)
    assert f"--steps {steps}\n" in readme
    assert stage.rollout.mirroring == 1


def test_audiences_and_payloads_are_started_and_stay_text(on_stage, page):
    stage = on_stage()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{stage.url}/rollouts")
    page.get_by_text("Payloads, in JSON or YAML").click()
    key, staff, big = f"k{MARKUP}", f"team={MARKUP}", f"plan={MARKUP}"
    fill(page, {"Name": "r", "Baseline": "old", "Canary": "new", "Steps": f"{staff}:2h, 50%, 100%"})
    fill(page, {"Except, until the promotion": big})
    page.get_by_label("The baseline's payload").fill('{"model": "m", "prompt": "Be brief."}')
    page.get_by_label("The canary's payload").fill(f"model: m\nprompt: Be kind.\n{key}: {key}")
    expect(page.locator("#preview")).to_contain_text(f"On old until the promotion: {big}")
    expect(page.locator("img, a[href^='//']")).to_have_count(0)
    page.get_by_role("button", name="Start").click()

    expect(page.locator(".steps strong")).to_have_text([staff, "50%", "100%"])
    expect(page.locator("[aria-current=step]")).to_contain_text("now, at least 2h")
    expect(page.locator("#excepted")).to_contain_text(big)
    expect(page.locator("#payloads h3")).to_have_text(["prompt", key])
    expect(page.locator("#payloads del")).to_have_text(["brief"])
    expect(page.locator("#payloads ins")).to_have_text(["kind", key])
    expect(page.locator("#payloads")).to_contain_text("The same in both: model")
    for view in ("rollouts/r", "rollouts"):
        page.goto(f"{stage.url}/{view}")
        expect(page.locator("#view")).to_contain_text(staff)
        expect(page.locator("img, a[href^='//']")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_baseline_is_the_live_variant_and_force_follows_only_its_refusal(on_stage, page):
    stage = on_stage()
    stage.start(steps=[0.5, 1])
    page.goto(f"{stage.url}/rollouts")
    start, force = (
        page.get_by_role("button", name=n, exact=True) for n in ("Start", "Start anyway")
    )
    refusal, page.expected = page.locator("#not-started"), ["409"]
    fill(page, {"Name": "r", "Baseline": "old", "Canary": "newer"})
    start.click()
    expect(refusal).to_contain_text("still running")
    expect(force).to_be_hidden()

    stage.service.rollouts.override("r", "promote", "fine", "ann")
    start.click()
    expect(refusal).to_contain_text("everyone would leave it for old at once.")
    expect(refusal).not_to_contain_text("--force")
    expect(force).to_be_visible()
    fill(page, {"Baseline": ""})
    expect(force).to_be_hidden()
    expect(page.locator("#preview")).to_contain_text("newer against new")
    start.click()
    expect(page.locator("h1")).to_contain_text("newer against new")

    stage.service.rollouts.override("r", "revert", "again", "ann")
    page.goto(f"{stage.url}/rollouts")
    fill(page, {"Name": "r", "Baseline": "old", "Canary": "newer"})
    start.click()
    force.click()
    expect(page.locator("h1")).to_contain_text("newer against old")


def test_a_preview_warns_of_what_would_surprise_and_stores_nothing(on_stage, monkeypatch):
    stage = on_stage(HALF_HOURS)
    play(stage, [event for event in pairs(60) if event["variant"] == "old"], 3600)
    commits = []
    monkeypatch.setattr(stage.service.store, "commit", commits.append)
    for fields, warning in [
        ({}, "Antimode never serves new"),
        ({"weight": "0"}, "Antimode never serves new"),
        ({"weight": "10"}, "weight: 10 needs its unit, as in 10%"),
        ({"steps": "10, 50, 100"}, "steps: 10 needs its unit, as in 10%"),
        ({"steps": "50%:12, 100%"}, "steps: 12 needs its unit, as in 12m"),
        ({"steps": "50%", "weight": "10%"}, "steps or one weight"),
        ({"steps": "5%, 50%", "deadline": "1h"}, "cannot be met: the steps take at least 1h"),
        ({"steps": "5%, 50%", "deadline": "2h"}, "will probably stop it"),
        ({"weight": "10%", "baseline": ""}, "'r' has no live variant"),
        ({"weight": "10%", "excepted": "staff"}, "ATTRIBUTE=VALUE"),
        ({"weight": "10%", "canary_payload": "a: ["}, "the canary's payload: line 1"),
        ({"weight": "10%", "canary_payload": "Be kind."}, "expected keys and values"),
        ({"weight": "10%", "baseline_payload": "a: 1"}, "new would get none"),
    ]:
        warnings = [text for text, warns in previewed(stage, **fields) if warns]
        assert [warning in text for text in warnings] == [True], (fields, warnings)
    assert not any(warns for _, warns in previewed(stage, weight="0.1", deadline="300d"))
    assert previewed(stage, canary="") == commits == []


@pytest.mark.parametrize(
    ("typed", "steps"),
    [
        ("shadow 5% 25 % 100%", ["shadow", "5%", "25 %", "100%"]),
        (" plan=big customer , 50%:1h 30m,", ["plan=big customer", "50%:1h 30m"]),
    ],
)
def test_steps_are_read_as_people_type_them(typed, steps):
    assert StartForm(steps=typed).given()["steps"] == steps
