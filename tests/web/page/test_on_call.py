"""What the person on call relies on: true figures, the right pointers, and any screen."""

import json
import re

import pytest
from playwright.sync_api import expect

from antimode.runtime.reports import profile_of
from tests.servers.prometheus import Alertmanager
from tests.servers.server import wait_until
from tests.web.page.support import CONFIG, TOKEN, confirm, pairs, play

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 740}


def test_figures_are_what_was_sent(on_stage, page):
    stage = on_stage({"limits": {"slice_values": 1}})
    timed = [{"latency_ms": 1000, "language": "en"}] * 5
    play(stage, timed + [{"helpful": 0.0017, "language": "de"}] * 95, 4 * 3600 + 1800)
    view = f"{stage.url}/distributions?window=6h"
    page.goto(f"{view}&metric=latency_ms")
    expect(page.locator("#chosen")).to_contain_text("median≈ 1,000 ms")
    expect(page.locator("#span")).to_contain_text(re.compile(r"from .*:00 UTC to now"))
    expect(page.locator("#view")).to_contain_text("This covers 6.5h, where 6h was asked for")

    page.goto(f"{view}&slice=language=de")
    expect(page.locator("#overflow")).to_contain_text("further values")
    page.get_by_role("link", name="See language=(other)").click()
    expect(page.locator("#chosen")).to_contain_text("median≈ 0.0017")
    expect(page.locator("#chosen figcaption").first).to_contain_text("one mode")
    page.goto(view)
    expect(page.locator("#unscored")).to_contain_text("5% of events")
    notes = profile_of(stage.service, 3600, slice="language=de").notes
    assert "counted under language=(other)" in notes[0]


def test_a_rollout_is_started_and_shows_its_steps_and_time_left(on_stage, page):
    stage = on_stage({"guard": CONFIG["guard"] | {"min_duration": "30m"}})
    page.goto(stage.url)
    page.get_by_role("link", name="Start a rollout").click()
    fields = {"Name": "r", "Baseline": "old", "Canary": " ", "Deadline": "12h"}
    for label, value in (fields | {"Steps": "shadow, 5 %, 100%"}).items():
        page.locator("#start").get_by_label(label, exact=True).fill(value)
    page.expected = ["400"]
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#not-started")).to_have_text("Not done: canary: this is needed.")
    page.get_by_label("Canary", exact=True).fill("new ")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".steps strong")).to_have_text(["shadow", "5%", "100%"])
    assert stage.rollout.canary == "new"

    play(stage, pairs(20), 599)
    play(stage, pairs(20), 599)
    page.reload()
    expect(page.locator("[aria-current=step]")).to_contain_text("shadow")
    # At two pairs a minute, 100,000 units take 35 days in the shadow and 694 at 5%.
    figures = ["in about 730d", "40", "10m", "11.7h left"]
    expect(page.locator("#progress .figure")).to_have_text(figures)
    assert "`" not in page.locator("#view").inner_text()


def test_an_override_is_never_evidence_and_never_passes_an_unseen_stop(on_stage, page):
    stage = on_stage()
    stage.start()
    stage.service.rollouts.override("r", "stop", "first", "ann")
    page.goto(f"{stage.url}/rollouts/r")
    confirm(page, "Promote", "   ")
    expect(page.locator("#refusal")).to_contain_text("Give a reason")
    for action in ("resume", "stop"):
        stage.service.rollouts.override("r", action, "meanwhile", "ann")
    page.expected = ["409"]
    page.get_by_label("Your name").fill("guard")
    page.get_by_label("Reason", exact=True).fill("looks fine")
    page.locator("#proceed").click()
    expect(page.locator("#refusal")).to_contain_text("stopped since you chose to promote")

    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".reason")).to_contain_text("meanwhile")
    confirm(page, "Promote", "read it")
    expect(page.locator("#verdict .figure").nth(0)).to_have_text("An override")
    expect(page.locator("#verdict .figure").nth(2)).to_have_text("Not established")
    assert stage.service.rollouts.audit("r").by != "guard"


@pytest.mark.parametrize("name", ["עברית", "مصر", "en\u202e"])
def test_a_phone_shows_a_slices_errors_with_its_name_in_order(on_stage, page, name):
    stage = on_stage()
    stage.start()
    events = pairs(300, languages=["en", name])
    for event in [e for e in events if (e["variant"], e["language"]) == ("new", name)][::2]:
        event["error"] = "timeout"
    play(stage, events)
    page.set_viewport_size(PHONE)
    page.goto(f"{stage.url}/rollouts/r")
    expect(page.locator("h1")).to_contain_text("revert")
    worst = page.locator("#slices tbody tr").first
    expect(worst).to_contain_text(name.replace("\u202e", "[U+202E]"))
    expect(worst).to_contain_text("error rate")
    fit = "(tables) => tables.every((table) => table.scrollWidth <= table.clientWidth)"
    assert page.locator(".scroll").evaluate_all(fit)
    assert "\u202e" not in page.locator("#view").inner_text()
    if not name.startswith("en"):
        expect(worst.locator("bdi")).to_have_text(name)


def test_rejections_come_with_their_reasons_and_quote_nothing(on_stage, page):
    stage = on_stage()
    stage.send([{"variant": "x" * 300}] * 2)
    stage.service.ingest.accept([b'{"secret', b'{"a": "secret"', json.dumps("secret").encode()])
    page.goto(stage.url)
    expect(page.locator("#rejections")).to_contain_text("2 eventsfield 'variant': is longer")
    expect(page.locator("#rejections")).to_contain_text("not valid JSON")
    assert "secret" not in page.content()


def test_slack_and_alertmanager_are_shown_as_they_stand(
    serve, page, hook_receiver, start_server, monkeypatch
):
    monkeypatch.setenv("SLACK_URL", hook_receiver.url)
    manager = {"type": "alertmanager", "urls": [start_server(Alertmanager).url], "resend": "200ms"}
    site = serve({"hooks": [{"type": "slack", "url_env": "SLACK_URL"}, manager]})
    site.start()

    def after(action, until):
        site.post(f"/v1/rollouts/r1/{action}", {"reason": "x"})
        wait_until(lambda: until(site.service.outbox.deliveries()[:2]))
        page.goto(f"{site.url}/rollouts/r1")
        return page.locator(".answers")

    hook_receiver.gate.clear()
    slow = after("stop", lambda latest: any(d.delivered_at for d in latest))
    expect(slow).to_contain_text("On its way to 1 hook. Delivered to 1 hook.")
    expect(page.locator("#view strong.bad, #deliveries .bad")).to_have_count(0)

    hook_receiver.status = 500
    hook_receiver.gate.set()
    failing = after("resume", lambda latest: any(d.last_error for d in latest))
    expect(failing).to_contain_text("Not delivered to 1 hook")
    expect(page.locator("#deliveries .badge.bad")).to_contain_text("failing")
    page.goto(site.url)
    expect(page.locator("main .notice")).to_contain_text("has not taken 1 message: resume")

    hook_receiver.status = 200
    healed = after("stop", lambda latest: all(d.delivered_at for d in latest))
    expect(healed).to_contain_text("Delivered to 2 hooks")


def test_a_promotion_behind_a_failing_message_is_not_delivered(
    serve, page, hook_receiver, monkeypatch
):
    monkeypatch.setenv("HOOK_SECRET", "whsec_c2VjcmV0LWZvci10ZXN0cy1vbmx5LTEyMzQ=")
    hook_receiver.status = 500
    hook = {"type": "webhook", "url": hook_receiver.url, "secret_env": "HOOK_SECRET"}
    site = serve({"hooks": [hook | {"events": ["stop", "resume", "promote"]}]})
    site.start()
    page.goto(f"{site.url}/rollouts/r1")
    for action in ("Stop", "Resume", "Promote"):
        confirm(page, action, "trying it")
        expect(page.locator("#trail tbody tr").first).to_contain_text(f"{action} by")
    wait_until(lambda: site.service.outbox.deliveries()[1].last_error)
    page.reload()
    assert "Not delivered to 1 hook" in page.locator(".answers").inner_text()
    states = page.locator("#deliveries .badge")
    expect(states).to_contain_text(["held up", "failing", "superseded"])
    page.goto(site.url)
    warning = page.locator("main .notice").inner_text()
    assert re.search(r"has not taken 2 messages: resume, promote \(.*500", warning)

    hook_receiver.status = 200
    expect(page.locator("main .notice")).to_have_count(0)
    page.goto(f"{site.url}/rollouts/r1")
    expect(page.locator(".answers")).to_contain_text("Delivered to 1 hook")


@pytest.mark.parametrize(
    ("rubric", "totals"),
    [
        ({}, "Received 21 Counted 21 Rejected 0"),
        (CONFIG["rubric"], "Received 21 Counted 21 Unscored on arrival 21 Rejected 0"),
    ],
)
def test_the_overview_calls_nothing_scored_that_the_judge_has_not(
    serve, page, judge, rubric, totals
):
    prices = {"judge": {"input": 0, "output": 1}}
    site = serve({"rubric": rubric | {"good": judge.criterion()}, "prices": prices})
    site.send([{"id": number, "variant": "old"} for number in range(21)])
    page.goto(site.url)
    expect(page.locator("#judge")).to_contain_text("unscored 21")
    assert totals in " ".join(page.locator("#flow").inner_text().split())


def test_signing_out_in_a_second_tab_leads_to_the_form(serve, page):
    page.goto(serve(token=TOKEN).url)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_label("Live").uncheck()
    page.context.clear_cookies()
    page.expected = ["401"]
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
